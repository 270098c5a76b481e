//! The elected node writes the plan's grants, and removes what the registry no longer needs.

use std::sync::Arc;
use std::time::Duration;

use hivemesh_registry::{Decision, Delta, Link, NodeName, Registry, Snapshot, Stamp, Term};
use tokio::time::{Instant, sleep_until};

use crate::plan::{Planner, sweep};
use crate::wait::{GracePeriod, when};

/// Definitions are written before what names them.
const UNUSED_DELAY: Duration = Duration::from_secs(10);

/// Stands for election, and coordinates whenever this node is elected. It never returns.
pub async fn run(registry: Arc<Registry>, node: NodeName, boot: Stamp) {
    loop {
        let term = registry.campaign(&node, boot).await;
        tracing::debug!("this node is now the coordinator");
        coordinate(&registry, &term).await;
        tracing::info!("this node is no longer the coordinator");
    }
}

async fn coordinate(registry: &Registry, term: &Term) {
    let mut snapshots = registry.snapshots();
    let mut planner = Planner::default();
    let mut planned: Option<Arc<Snapshot>> = None;
    let mut unused = GracePeriod::new(UNUSED_DELAY);
    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        if !term.holds_in(&snapshot) {
            return;
        }
        let next_round = match snapshot.link {
            // After an outage, every node gets one lease to say what it is still running.
            Link::Live { recovered: Some(at) } if at.elapsed() < registry.lease_ttl() => {
                Some(at + registry.lease_ttl())
            }
            Link::Live { .. } => {
                let delta = planned.map_or(Delta::Everything, |planned| snapshot.delta_since(&planned));
                planner.update(&snapshot, &delta);
                planned = Some(snapshot.clone());
                let decision = Decision {
                    grants: planner.plan().grants.iter().collect(),
                    removals: sweep::abandoned(&snapshot).cloned().collect(),
                    unused: unused.expired(sweep::unused(&snapshot)),
                };
                if let Ok(true) = registry.decide(term, &snapshot, &decision).await {
                    for id in &decision.removals {
                        tracing::info!("{id} is removed: its manifest is gone");
                    }
                    unused.next_expiry()
                } else {
                    Some(Instant::now())
                }
            }
            Link::Opening | Link::Lost(_) => None,
        };
        tokio::select! {
            Ok(()) = snapshots.changed() => {}
            () = when(next_round.map(sleep_until)) => {}
        }
    }
}
