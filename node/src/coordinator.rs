//! The elected node writes the plan's grants, and removes what the registry no longer needs.

use std::time::Duration;

use hivemesh_registry::{Decision, Link, NodeName, Registry, Stamp, Term};
use tokio::time::{Instant, sleep_until};

use crate::plan::Plan;
use crate::plan::sweep::{self, abandoned};
use crate::wait::{Patience, when};

/// Definitions are written before what names them.
const UNUSED_DELAY: Duration = Duration::from_secs(10);

/// Stands for election, and coordinates for as long as this node holds the office. It never returns.
pub async fn run(registry: &Registry, node: &NodeName, boot: Stamp) {
    loop {
        let term = registry.campaign(node, boot).await;
        tracing::debug!("this node is now the coordinator");
        serve(registry, &term).await;
        tracing::info!("this node is no longer the coordinator");
    }
}

async fn serve(registry: &Registry, term: &Term) {
    let mut snapshots = registry.snapshots();
    let mut unused = Patience::new(UNUSED_DELAY);
    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        if !term.holds_in(&snapshot) {
            return;
        }
        let wake = match snapshot.link {
            // After an outage, every node gets one lease to say what it is still running.
            Link::Live { recovered: Some(at) } if at.elapsed() < registry.lease_ttl() => {
                Some(at + registry.lease_ttl())
            }
            Link::Live { .. } => {
                let decision = Decision {
                    grants: Plan::new(&snapshot).grants,
                    removals: abandoned(&snapshot).cloned().collect(),
                    unused: unused.overdue(sweep::unused(&snapshot)),
                };
                let next = unused.next();
                if let Ok(true) = registry.decide(term, &snapshot, &decision).await {
                    decision
                        .removals
                        .iter()
                        .for_each(|id| tracing::info!("{id} is removed: its manifest is gone"));
                    next
                } else {
                    Some(Instant::now())
                }
            }
            Link::Opening | Link::Lost(_) => None,
        };
        tokio::select! {
            Ok(()) = snapshots.changed() => {}
            () = when(wake.map(sleep_until)) => {}
        }
    }
}
