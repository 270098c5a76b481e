//! Elects one coordinator, and fences its writes: once another node is elected, none of them is committed.

use std::collections::HashMap;
use std::sync::Arc;

use hivemesh_addon_core::AddonId;

use crate::key::Key;
use crate::registry::Write;
use crate::snapshot::encode;
use crate::store::{Change, Guard, LeaseId, Result};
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
    /// Every grant. One that is left out is deleted.
    pub grants: HashMap<&'a AddonId, &'a Grant>,
    /// Records to delete.
    pub removals: Vec<AddonId>,
    /// Definitions to delete.
    pub unused: Vec<Digest>,
}

impl Registry {
    /// Waits until this run of the node is the coordinator.
    pub async fn campaign(&self, node: &NodeName, boot: Stamp) -> Term {
        let mut snapshots = self.snapshots();
        let mut leases = self.lease.clone();
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let lease = *leases.borrow_and_update();
            if let Some(lease) = lease {
                let leader = snapshot.leader.as_ref();
                if let Some(leader) = leader
                    && leader.node == *node
                    && leader.boot == boot
                    && leader.lease() == Some(lease)
                {
                    return Term { value: leader.text(), lease };
                }
                // An earlier run of this node is dead, so there is no need to wait for its lease to end.
                let is_vacant = leader.is_none_or(|leader| leader.node == *node && leader.boot < boot);
                if is_vacant && snapshot.is_live() {
                    let candidate = Leader { node: node.clone(), boot, elected: Stamp::now() };
                    let claim = Change::put(Key::Leader, encode(&candidate), Some(lease));
                    // The next snapshot shows whether the claim succeeded.
                    self.write(&snapshot, None, vec![Write::swap(&Key::Leader, leader, claim)]).await.ok();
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
        for (&id, &grant) in &decision.grants {
            writes.extend(Write::leased(Key::Grant(id.clone()), basis.grants.get(id), grant, term.lease));
        }
        let withdrawn = basis.grants.keys().filter(|id| !decision.grants.contains_key(id));
        writes.extend(withdrawn.map(|id| Change::delete(Key::Grant(id.clone())).into()));
        for id in &decision.removals {
            let key = Key::Record(id.clone());
            writes.push(Write::swap(&key, basis.records.get(id), Change::delete(&key)));
        }
        let unused = decision.unused.iter().filter_map(|digest| basis.definitions.get(digest));
        writes.extend(unused.flat_map(|blob| blob.entries()).map(|(key, _)| Change::delete(key).into()));
        let fence = Guard::new(Key::Leader, Some(term.value.clone()));
        self.write(basis, Some(fence), writes).await
    }
}
