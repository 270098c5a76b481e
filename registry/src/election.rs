//! Elects one coordinator, and fences its writes: once another holds the office, none of them is committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use hivemesh_addon_core::AddonId;

use crate::key::Key;
use crate::registry::Write;
use crate::snapshot::encode;
use crate::store::{Change, Guard, LeaseId, Result};
use crate::{Digest, Grant, Leader, NodeName, Registry, Snapshot, Stamp};

/// One node's time in office.
pub struct Term {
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
pub struct Decision {
    /// Every grant. One that is left out is deleted.
    pub grants: BTreeMap<AddonId, Grant>,
    /// Records to delete.
    pub removals: Vec<AddonId>,
    /// Definitions to delete.
    pub unused: Vec<Digest>,
}

impl Registry {
    /// Waits until this run of the node holds the office.
    pub async fn campaign(&self, node: &NodeName, boot: Stamp) -> Term {
        let (mut snapshots, mut leases) = (self.snapshots(), self.lease.clone());
        loop {
            let (snapshot, lease) = (snapshots.borrow_and_update().clone(), *leases.borrow_and_update());
            let holder = snapshot.leader.as_ref();
            match (holder, lease) {
                (Some(it), Some(lease))
                    if it.node == *node && it.boot == boot && it.lease() == Some(lease) =>
                {
                    return Term { value: it.text(), lease };
                }
                // An earlier run of this node is dead, so its lease need not be waited out.
                (_, Some(lease))
                    if snapshot.is_live() && holder.is_none_or(|it| it.node == *node && it.boot < boot) =>
                {
                    let leader = Leader { node: node.clone(), boot, elected: Stamp::now() };
                    let claim = Change::put(Key::Leader, encode(&leader), Some(lease));
                    self.write(&snapshot, None, vec![Write::swap(&Key::Leader, holder, claim)]).await.ok();
                }
                _ => tokio::select! {
                    Ok(()) = snapshots.changed() => {}
                    Ok(()) = leases.changed() => {}
                    else => std::future::pending().await,
                },
            }
        }
    }

    /// Writes what `decision` changes in `basis`. Returns `false` if the term or a record had changed meanwhile.
    pub async fn decide(&self, term: &Term, basis: &Snapshot, decision: &Decision) -> Result<bool> {
        let mut writes = Vec::new();
        for (id, grant) in &decision.grants {
            writes.extend(Write::leased(Key::Grant(id.clone()), basis.grants.get(id), grant, term.lease));
        }
        let withdrawn = basis.grants.keys().filter(|id| !decision.grants.contains_key(*id));
        writes.extend(withdrawn.map(|id| Change::delete(Key::Grant(id.clone())).into()));
        for id in &decision.removals {
            let key = Key::Record(id.clone());
            writes.push(Write::swap(&key, basis.records.get(id), Change::delete(&key)));
        }
        let unused = decision.unused.iter().filter_map(|digest| basis.definitions.get(digest));
        writes.extend(unused.flat_map(|blob| blob.entries()).map(|(key, _)| Change::delete(key).into()));
        self.write(basis, Some(Guard::new(Key::Leader, Some(term.value.clone()))), writes).await
    }
}
