//! Keeps one node's entries up to date: its addons' records and definitions, its instances, and the node itself.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_core::{AddonId, Identity};
use serde::Serialize;
use tokio::sync::watch;

use crate::key::Key;
use crate::registry::Write;
use crate::snapshot::encode;
use crate::store::{self, Change, LeaseId};
use crate::{Blob, Instance, Node, NodeName, Origin, Record, Registry, Snapshot, Stored};

/// Groups named after short-lived hosts would otherwise pile up in a record.
const MAX_ORIGINS: usize = 16;
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// What an addon's record takes from its manifest.
#[derive(PartialEq)]
struct ManifestInfo {
    identity: Arc<Identity>,
    file: Option<String>,
}

/// What this node last wrote to each addon's record.
type Recorded = HashMap<AddonId, ManifestInfo>;

#[derive(Debug, thiserror::Error)]
enum RegisterError {
    #[error("a newer node is also named {0}; give each its own --name")]
    NameTaken(NodeName),
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// What a node wants the registry to say about it.
#[derive(Clone, Debug)]
pub struct Presence {
    pub name: NodeName,
    pub node: Node,
    /// Addons that are new to the registry are written in this order.
    pub offers: Vec<Offer>,
}

/// An addon that the node can run.
#[derive(Clone, Debug)]
pub struct Offer {
    pub identity: Arc<Identity>,
    /// The manifest's file. `None` for an addon that joined by itself.
    pub file: Option<String>,
    pub instance: Instance,
    /// What `instance.published` names.
    pub definitions: Option<Arc<Blob>>,
}

impl Registry {
    /// Corrects the registry whenever it differs from `wanted`, until the sender is dropped.
    pub async fn announce(&self, mut wanted: watch::Receiver<Presence>) {
        let mut snapshots = self.snapshots();
        let mut leases = self.lease.clone();
        // Each manifest is written once, so that nodes with different versions of it do not take turns forever.
        let mut recorded = Recorded::new();
        let mut logged_error = None;
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let lease = *leases.borrow_and_update();
            let outcome = self.register(&mut wanted, &snapshot, lease, &mut recorded).await;
            match &outcome {
                Ok(true) => logged_error = None,
                Ok(false) => {}
                Err(error) => {
                    let message = error.to_string();
                    if logged_error.as_ref() != Some(&message) {
                        tracing::warn!("cannot register this node's addons: {message}");
                        logged_error = Some(message);
                    }
                }
            }
            let is_registered = matches!(outcome, Ok(true));
            tokio::select! {
                () = tokio::time::sleep(RETRY_DELAY), if !is_registered => {}
                Ok(()) = snapshots.changed() => {}
                Ok(()) = leases.changed() => {}
                changed = wanted.changed() => if changed.is_err() { return },
            }
        }
    }

    /// Makes one attempt. Returns `false` if there is no lease, the store is away, or `snapshot` was out of date.
    async fn register(
        &self,
        wanted: &mut watch::Receiver<Presence>,
        snapshot: &Snapshot,
        lease: Option<LeaseId>,
        recorded: &mut Recorded,
    ) -> Result<bool, RegisterError> {
        let (writes, manifests) = {
            let presence = wanted.borrow_and_update();
            let Some(lease) = lease else { return Ok(false) };
            if !snapshot.is_live() {
                return Ok(false);
            }
            (presence.corrections(snapshot, lease, recorded)?, presence.manifests())
        };
        if !writes.is_empty() && !self.write(snapshot, None, writes).await? {
            return Ok(false);
        }
        *recorded = manifests;
        Ok(true)
    }
}

impl Presence {
    fn manifests(&self) -> Recorded {
        self.offers.iter().map(|offer| (offer.identity.id.clone(), offer.manifest())).collect()
    }

    /// The writes that make `snapshot` agree with this, in the order in which they must be committed.
    fn corrections(
        &self,
        snapshot: &Snapshot,
        lease: LeaseId,
        recorded: &Recorded,
    ) -> Result<Vec<Write>, RegisterError> {
        let stored_node = snapshot.nodes.get(&self.name);
        if stored_node.is_some_and(|other| other.boot > self.node.boot) {
            return Err(RegisterError::NameTaken(self.name.clone()));
        }
        let mut writes = self.definition_writes(snapshot);
        writes.extend(self.record_writes(snapshot, recorded));
        writes.extend(self.instance_writes(snapshot, lease));
        // Before the withdrawals, so that a draining node is known as such when its instances go.
        writes.extend(Write::leased(Key::Node(self.name.clone()), stored_node, &self.node, lease));
        writes.extend(self.withdrawals(snapshot));
        Ok(writes)
    }

    fn definition_writes(&self, snapshot: &Snapshot) -> Vec<Write> {
        let mut writes = Vec::new();
        let mut digests = BTreeSet::new();
        for blob in self.offers.iter().filter_map(|offer| offer.definitions.as_ref()) {
            if digests.insert(&blob.digest) {
                writes.extend(Write::blob(blob, snapshot));
            }
        }
        writes
    }

    fn record_writes(&self, snapshot: &Snapshot, recorded: &Recorded) -> Vec<Write> {
        let mut writes = Vec::new();
        let mut stamp = snapshot.next_stamp();
        for offer in &self.offers {
            let old = snapshot.records.get(&offer.identity.id);
            let has_new_manifest =
                old.is_none() || recorded.get(&offer.identity.id) != Some(&offer.manifest());
            let old_digest = old.and_then(|old| old.definitions.as_ref());
            let new_definitions = offer
                .latest_definitions(&self.name, snapshot)
                .filter(|blob| old_digest != Some(&blob.digest));
            if !has_new_manifest && new_definitions.is_none() {
                continue;
            }
            stamp = stamp.next();
            let mut record = match old {
                Some(old) => Record::clone(old),
                None => Record::new(Identity::clone(&offer.identity), stamp),
            };
            if has_new_manifest {
                offer.copy_manifest_to(&mut record, &self.node.group);
            }
            if let Some(blob) = new_definitions {
                record.definitions = Some(blob.digest.clone());
            }
            writes.extend(Write::record(old, &record));
        }
        writes
    }

    fn instance_writes(&self, snapshot: &Snapshot, lease: LeaseId) -> Vec<Write> {
        let mut writes = Vec::new();
        for offer in &self.offers {
            let addon = &offer.identity.id;
            let old = snapshot.instances.get(&(addon.clone(), self.name.clone()));
            let key = Key::Instance(addon.clone(), self.name.clone());
            writes.extend(Write::leased(key, old, &offer.instance, lease));
        }
        writes
    }

    /// Deletes this node's instances of addons that it no longer offers.
    fn withdrawals(&self, snapshot: &Snapshot) -> Vec<Write> {
        let offered: HashSet<_> = self.offers.iter().map(|offer| &offer.identity.id).collect();
        let mut writes = Vec::new();
        for (addon, node) in snapshot.instances.keys() {
            if *node == self.name && !offered.contains(addon) {
                writes.push(Change::delete(Key::Instance(addon.clone(), node.clone())).into());
            }
        }
        writes
    }
}

impl Offer {
    fn manifest(&self) -> ManifestInfo {
        ManifestInfo { identity: self.identity.clone(), file: self.file.clone() }
    }

    /// This instance's definitions, if none that appeared later are live.
    fn latest_definitions(&self, node: &NodeName, snapshot: &Snapshot) -> Option<&Arc<Blob>> {
        let definitions = self.definitions.as_ref()?;
        let mut others = snapshot.instances_of(&self.identity.id).filter(|(name, _)| *name != node);
        if others.any(|(_, other)| other.published > self.instance.published) {
            return None;
        }
        Some(definitions)
    }

    fn copy_manifest_to(&self, record: &mut Record, group: &str) {
        record.identity = Identity::clone(&self.identity);
        let Some(file) = self.file.clone() else { return };
        let origin = Origin { group: group.to_owned(), file };
        if !record.origins.contains(&origin) {
            record.origins.retain(|other| other.group != group);
            record.origins.push(origin);
            let excess = record.origins.len().saturating_sub(MAX_ORIGINS);
            record.origins.drain(..excess);
        }
    }
}

impl Write {
    /// `None` if the value is already there, under this lease.
    pub fn leased<T: PartialEq + Serialize>(
        key: Key,
        old: Option<&Stored<T>>,
        new: &T,
        lease: LeaseId,
    ) -> Option<Self> {
        if old.is_some_and(|old| **old == *new && old.lease() == Some(lease)) {
            return None;
        }
        Some(Change::put(key, encode(new), Some(lease)).into())
    }
}
