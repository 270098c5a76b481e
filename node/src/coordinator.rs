//! The elected node writes the plan's grants, and removes what the registry no longer needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::store::Result;
use hivemesh_registry::{Decision, Delta, Digest, NodeName, Registry, Snapshot, Stamp, Term};
use tokio::time::{Instant, sleep, sleep_until};

use crate::plan::{Planner, sweep};
use crate::wait::{GracePeriod, backoff, short_backoff, when};

/// Definitions are written before what names them. Looking for unused ones takes a pass over the whole snapshot,
/// so this is also the least time between two passes.
const UNUSED_DELAY: Duration = Duration::from_secs(10);

/// Stands for election, and coordinates whenever this node is elected. It never returns.
pub async fn run(registry: Arc<Registry>, node: NodeName, boot: Stamp) {
    loop {
        let term = registry.campaign(&node, boot).await;
        tracing::debug!("this node is now the coordinator");
        Coordinator::new(&registry, term).run().await;
        tracing::info!("this node is no longer the coordinator");
    }
}

struct Coordinator<'a> {
    registry: &'a Registry,
    term: Term,
    planner: Planner,
    planned: Option<Arc<Snapshot>>,
    /// The addons whose grant in the registry may differ from the plan's.
    unwritten: BTreeSet<AddonId>,
    abandoned: BTreeSet<AddonId>,
    unused: GracePeriod<Digest>,
    /// `None` if nothing has changed since the last sweep.
    next_sweep: Option<Instant>,
}

impl<'a> Coordinator<'a> {
    fn new(registry: &'a Registry, term: Term) -> Self {
        Self {
            registry,
            term,
            planner: Planner::default(),
            planned: None,
            unwritten: BTreeSet::new(),
            abandoned: BTreeSet::new(),
            unused: GracePeriod::new(UNUSED_DELAY),
            next_sweep: None,
        }
    }

    /// Returns when the term has ended.
    async fn run(mut self) {
        let mut snapshots = self.registry.snapshots();
        let mut failures = 0;
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            if !self.term.holds_in(&snapshot) {
                return;
            }
            let mut next_round = self.registry.recovery_end(&snapshot);
            if snapshot.is_live() && next_round.is_none() {
                self.plan(&snapshot);
                match self.write_grants(&snapshot).await {
                    Ok(true) => {}
                    Ok(false) => continue,
                    Err(error) => {
                        failures += 1;
                        if failures == 1 {
                            tracing::warn!("cannot write which addons may start: {error}");
                        }
                        sleep(short_backoff(failures)).await;
                        continue;
                    }
                }
                // On a full disk only this fails, and the grants must not wait for it.
                next_round = match self.remove_unneeded(&snapshot).await {
                    Ok(true) => {
                        failures = 0;
                        self.next_sweep
                    }
                    Ok(false) => continue,
                    Err(error) => {
                        failures += 1;
                        if failures == 1 {
                            tracing::warn!("cannot remove what the registry no longer needs: {error}");
                        }
                        Some(Instant::now() + backoff(failures))
                    }
                };
            }
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                () = when(next_round.map(sleep_until)) => {}
            }
        }
    }

    fn plan(&mut self, snapshot: &Arc<Snapshot>) {
        let delta = match self.planned.replace(snapshot.clone()) {
            Some(planned) if Arc::ptr_eq(&planned, snapshot) => return,
            Some(planned) => snapshot.delta_since(&planned),
            None => Delta::Everything,
        };
        if delta == Delta::Everything {
            self.unwritten.extend(snapshot.grants.keys().cloned());
        }
        for addon in self.planner.update(snapshot, &delta) {
            if sweep::is_abandoned(snapshot, &addon) {
                self.abandoned.insert(addon.clone());
            } else {
                self.abandoned.remove(&addon);
            }
            self.unwritten.insert(addon);
        }
        self.next_sweep.get_or_insert_with(|| Instant::now() + UNUSED_DELAY);
    }

    /// Returns `false` if the term has changed meanwhile.
    async fn write_grants(&mut self, snapshot: &Snapshot) -> Result<bool> {
        let planned = &self.planner.plan().grants;
        let grants = self.unwritten.iter().map(|addon| (addon, planned.get(addon))).collect();
        let is_written =
            self.registry.decide(&self.term, snapshot, &Decision { grants, ..Decision::default() }).await?;
        if is_written {
            self.unwritten.clear();
        }
        Ok(is_written)
    }

    /// Returns `false` if the term or a record has changed meanwhile.
    async fn remove_unneeded(&mut self, snapshot: &Snapshot) -> Result<bool> {
        let mut decision = Decision { removals: self.abandoned.clone(), ..Decision::default() };
        let is_sweep_due = self.next_sweep.is_some_and(|due| due <= Instant::now());
        if is_sweep_due {
            decision.unused = self.unused.expired(sweep::unused(snapshot));
            decision.expired_removals = snapshot.expired_removals().cloned().collect();
        }
        if !self.registry.decide(&self.term, snapshot, &decision).await? {
            return Ok(false);
        }
        if is_sweep_due {
            self.next_sweep = self.unused.next_expiry();
        }
        for addon in std::mem::take(&mut self.abandoned) {
            tracing::info!("{addon} is removed: its manifest is gone");
        }
        Ok(true)
    }
}
