//! Keeps the registry true to one node: its addons' records and definitions, its instances, and the node itself.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use hivemesh_addon_core::{AddonId, Identity};
use serde::Serialize;
use tokio::sync::watch;

use crate::key::Key;
use crate::registry::Write;
use crate::snapshot::encode;
use crate::store::{Change, LeaseId};
use crate::{Blob, Instance, Node, NodeName, Origin, Record, Registry, Snapshot, Stored};

/// Groups named after short-lived hosts would otherwise pile up in a record.
const MOST_ORIGINS: usize = 16;

/// The identity and the file that each addon's record has been given.
type Recorded = HashMap<AddonId, (Arc<Identity>, Option<String>)>;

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
        let (mut snapshots, mut leases) = (self.snapshots(), self.lease.clone());
        // Each manifest is written once, so that nodes with different versions of it do not take turns forever.
        let mut recorded = Recorded::new();
        let mut complaint = None;
        loop {
            let (snapshot, lease) = (snapshots.borrow_and_update().clone(), *leases.borrow_and_update());
            let (writes, offered) = {
                let presence = wanted.borrow_and_update();
                let offered =
                    presence.offers.iter().map(|it| (it.identity.id.clone(), it.manifest())).collect();
                (lease.map(|lease| presence.corrections(&snapshot, lease, &recorded)), offered)
            };
            let outcome = match writes.filter(|_| snapshot.is_live()) {
                Some(Ok(writes)) if !writes.is_empty() => {
                    self.write(&snapshot, None, writes).await.map_err(|error| error.to_string())
                }
                Some(Ok(_)) => Ok(true),
                Some(Err(why)) => Err(why),
                None => Ok(false),
            };
            if outcome == Ok(true) {
                (recorded, complaint) = (offered, None);
            }
            if let Err(why) = &outcome
                && complaint.replace(why.clone()).as_ref() != Some(why)
            {
                tracing::warn!("cannot register this node's addons: {why}");
            }
            tokio::select! {
                () = tokio::time::sleep(std::time::Duration::from_millis(200)), if outcome != Ok(true) => {}
                Ok(()) = snapshots.changed() => {}
                Ok(()) = leases.changed() => {}
                open = wanted.changed() => if open.is_err() { return },
            }
        }
    }
}

impl Presence {
    fn corrections(
        &self,
        snapshot: &Snapshot,
        lease: LeaseId,
        recorded: &Recorded,
    ) -> Result<Vec<Write>, String> {
        let stored_node = snapshot.nodes.get(&self.name);
        if stored_node.is_some_and(|other| other.boot > self.node.boot) {
            return Err(format!("a newer node is also named {}; give each its own --name", self.name));
        }
        let mut writes = Vec::new();
        let mut digests = BTreeSet::new();
        for blob in self.offers.iter().filter_map(|offer| offer.definitions.as_ref()) {
            if digests.insert(&blob.digest) {
                writes.extend(Write::blob(blob, snapshot));
            }
        }
        let mut stamp = snapshot.next_stamp();
        for offer in &self.offers {
            let old = snapshot.records.get(&offer.identity.id);
            let is_news = old.is_none() || recorded.get(&offer.identity.id) != Some(&offer.manifest());
            let latest = offer.latest_definitions(&self.name, snapshot);
            if is_news
                || latest
                    .is_some_and(|blob| old.and_then(|old| old.definitions.as_ref()) != Some(&blob.digest))
            {
                stamp = stamp.next();
                let mut record = old
                    .map_or_else(|| Record::new((*offer.identity).clone(), stamp), |old| Record::clone(old));
                if is_news {
                    offer.describe(&mut record, &self.node.group);
                }
                record.definitions = latest.map(|blob| blob.digest.clone()).or(record.definitions);
                writes.extend(Write::record(old, &record));
            }
        }
        for offer in &self.offers {
            let key = (offer.identity.id.clone(), self.name.clone());
            let old = snapshot.instances.get(&key);
            writes.extend(Write::leased(Key::Instance(key.0, key.1), old, &offer.instance, lease));
        }
        // Before the withdrawals, so that a draining node is known as such when its instances go.
        writes.extend(Write::leased(Key::Node(self.name.clone()), stored_node, &self.node, lease));
        let offered: HashSet<_> = self.offers.iter().map(|offer| &offer.identity.id).collect();
        let withdrawn =
            snapshot.instances.keys().filter(|(id, node)| *node == self.name && !offered.contains(id));
        writes.extend(
            withdrawn.map(|(id, node)| Change::delete(Key::Instance(id.clone(), node.clone())).into()),
        );
        Ok(writes)
    }
}

impl Offer {
    fn manifest(&self) -> (Arc<Identity>, Option<String>) {
        (self.identity.clone(), self.file.clone())
    }

    /// This instance's definitions, if none that appeared later are live.
    fn latest_definitions(&self, node: &NodeName, snapshot: &Snapshot) -> Option<&Arc<Blob>> {
        let mut others = snapshot.instances_of(&self.identity.id).filter(|(name, _)| *name != node);
        self.definitions
            .as_ref()
            .filter(|_| others.all(|(_, other)| other.published <= self.instance.published))
    }

    fn describe(&self, record: &mut Record, group: &str) {
        record.identity = (*self.identity).clone();
        let origin = self.file.clone().map(|file| Origin { group: group.to_owned(), file });
        if let Some(origin) = origin.filter(|origin| !record.origins.contains(origin)) {
            record.origins.retain(|other| other.group != group);
            record.origins.push(origin);
            record.origins.drain(..record.origins.len().saturating_sub(MOST_ORIGINS));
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
        let is_current = old.is_some_and(|old| **old == *new && old.lease() == Some(lease));
        (!is_current).then(|| Change::put(key, encode(new), Some(lease)).into())
    }
}
