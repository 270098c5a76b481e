//! Elects one coordinator, and fences its writes: once another node is elected, none of them is committed.

use std::collections::BTreeSet;
use std::sync::Arc;

use hivemesh_addon_core::AddonId;

use crate::backoff::short_backoff;
use crate::key::Key;
use crate::snapshot::encode;
use crate::store::{Change, Guard, LeaseId, Result};
use crate::write::Write;
use crate::{Digest, Grant, Leader, NodeName, Registry, Snapshot, Stamp};

/// The period for which one node is the coordinator.
pub struct Term {
    /// The value of the coordinator key. Each write is conditional on it.
    value: Arc<str>,
    lease: LeaseId,
}

impl Term {
    pub fn holds_in(&self, snapshot: &Snapshot) -> bool {
        snapshot.leader.as_ref().is_some_and(|leader| leader.text() == self.value)
    }
}

/// What the coordinator wants written.
#[derive(Debug, Default)]
pub struct Decision<'a> {
    /// Those that may have changed. `None` deletes one.
    pub grants: Vec<(&'a AddonId, Option<&'a Grant>)>,
    /// Records to delete.
    pub removals: BTreeSet<AddonId>,
    /// Notes of earlier removals to delete.
    pub expired_removals: Vec<AddonId>,
    /// Definitions to delete.
    pub unused: Vec<Digest>,
}

impl Registry {
    /// Waits until this run of the node is the coordinator.
    pub async fn campaign(&self, node: &NodeName, boot: Stamp) -> Term {
        let mut snapshots = self.snapshots();
        let mut leases = self.lease.clone();
        let mut failures = 0;
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let lease = leases.borrow_and_update().id();
            if let Some(lease) = lease {
                let leader = snapshot.leader.as_ref();
                if let Some(leader) = leader
                    && leader.node == *node
                    && leader.boot == boot
                    && leader.lease() == Some(lease)
                {
                    return Term { value: leader.text(), lease };
                }
                let is_vacant = leader.is_none_or(|leader| {
                    // An earlier run of this node is dead, so there is no need to wait for its lease to end.
                    let is_earlier_run = leader.node == *node && leader.boot < boot;
                    // Someone has overwritten the key, and no other node's lease will delete it.
                    let is_damaged = leader.lease().is_none_or(|holder| holder == lease);
                    is_earlier_run || is_damaged
                });
                if is_vacant && snapshot.is_live() {
                    let candidate = Leader { node: node.clone(), boot, elected: Stamp::now() };
                    let claim = Change::put(Key::Leader, encode(&candidate), Some(lease));
                    // The next snapshot shows whether the claim succeeded.
                    if self
                        .write(&snapshot, None, vec![Write::swap(&Key::Leader, leader, claim)])
                        .await
                        .is_err()
                    {
                        failures += 1;
                        tokio::time::sleep(short_backoff(failures)).await;
                    }
                    continue;
                }
            }
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                Ok(()) = leases.changed() => {}
                else => std::future::pending().await,
            }
        }
    }

    /// Writes what `decision` changes in `basis`. Returns `false` if the term or a record had changed meanwhile.
    pub async fn decide(&self, term: &Term, basis: &Snapshot, decision: &Decision<'_>) -> Result<bool> {
        let mut writes = Vec::new();
        for &(id, grant) in &decision.grants {
            let key = Key::Grant(id.clone());
            match (grant, basis.grants.get(id)) {
                (Some(grant), stored) => writes.extend(Write::leased(key, stored, grant, term.lease)),
                (None, Some(_)) => writes.push(Change::delete(key).into()),
                (None, None) => {}
            }
        }
        for id in &decision.removals {
            writes.extend(basis.records.get(id).map(|record| Write::removal(id, record)));
        }
        for id in decision.expired_removals.iter().filter(|id| !decision.removals.contains(*id)) {
            writes.push(Change::delete(Key::Removal(id.clone())).into());
        }
        let unused = decision.unused.iter().filter_map(|digest| basis.definitions.get(digest));
        writes.extend(unused.flat_map(|blob| blob.entries()).map(|(key, _)| Change::delete(key).into()));
        let fence = Guard::new(Key::Leader, Some(term.value.clone()));
        self.write(basis, Some(fence), writes).await
    }
}
