//! The whole registry at one revision, typed.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_core::AddonId;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::key::Key;
use crate::salvage::{blank_instance, blank_record, salvage};
use crate::store::{Batch, Change, Entry, LeaseId, Revision};
use crate::{
    Blob, Delta, Digest, Grant, History, Instance, Instances, Leader, Mesh, Node, NodeName, PersistentMap,
    Published, Record, Stamp,
};

/// A backup that is older than this may bring back an addon that has been removed.
pub(crate) const REMOVAL_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// A value with the text that it was read from, which later writes can be made conditional on.
pub struct Stored<T>(Arc<Decoded<T>>);

struct Decoded<T> {
    value: T,
    entry: Entry,
    is_understood: bool,
}

impl<T> Stored<T> {
    /// If not, the value holds only the parts of the text that this version can read.
    pub fn is_understood(&self) -> bool {
        self.0.is_understood
    }

    pub(crate) fn text(&self) -> Arc<str> {
        self.0.entry.value.clone()
    }

    pub(crate) fn lease(&self) -> Option<LeaseId> {
        self.0.entry.lease
    }
}

impl<T> Clone for Stored<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: Serialize> From<T> for Stored<T> {
    fn from(value: T) -> Self {
        let entry = Entry { value: encode(&value), lease: None };
        Self(Arc::new(Decoded { value, entry, is_understood: true }))
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Arc<str> {
    serde_json::to_string(value).expect("records have a JSON form").into()
}

/// How this node's copy relates to the store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Link {
    /// The store has not been read yet.
    #[default]
    Opening,
    /// Changes are arriving. `recovered` is when the last outage ended, if there has been one.
    Live { recovered: Option<Instant> },
    /// The store is away, for this reason, and the snapshot is the last one seen.
    Lost(String),
}

/// Cloning one is cheap: clones share all that has not changed.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub link: Link,
    pub revision: Revision,
    pub mesh: Option<Stored<Mesh>>,
    pub leader: Option<Stored<Leader>>,
    pub records: PersistentMap<AddonId, Stored<Record>>,
    /// When records were removed. That tells a removal from a record that the store has lost.
    pub removals: PersistentMap<AddonId, Stored<Stamp>>,
    pub definitions: PersistentMap<Digest, Arc<Blob>>,
    pub nodes: BTreeMap<NodeName, Stored<Node>>,
    /// Leftovers of dead nodes included. [`Snapshot::instances_of`] leaves those out.
    pub instances: Instances,
    pub grants: PersistentMap<AddonId, Stored<Grant>>,
    /// For [`Snapshot::delta_since`].
    pub history: History,
}

impl Snapshot {
    pub fn is_live(&self) -> bool {
        matches!(self.link, Link::Live { .. })
    }

    /// What has changed since `earlier`, which is an earlier snapshot of the same mirror.
    pub fn delta_since(&self, earlier: &Self) -> Delta {
        self.history.since(&earlier.history)
    }

    /// The addon's instances on live nodes, by node name.
    pub fn instances_of<'a>(
        &'a self,
        addon: &AddonId,
    ) -> impl Iterator<Item = (&'a NodeName, &'a Instance)> + Clone + use<'a> {
        self.instances
            .of(addon)
            .filter(|(name, instance)| self.nodes.get(*name).is_some_and(|node| node.boot == instance.boot))
            .map(|(name, instance)| (name, &**instance))
    }

    /// A stamp that comes after every write so far.
    pub fn next_stamp(&self) -> Stamp {
        let writes = self.records.values().map(|record| record.stamp());
        let removals = self.removals.values().map(|stamp| **stamp);
        writes.chain(removals).map(Stamp::or_zero).max().unwrap_or_default().next()
    }

    /// The addons whose removal is too old to be remembered.
    pub fn expired_removals(&self) -> impl Iterator<Item = &AddonId> {
        self.removals.iter().filter(|(_, stamp)| stamp.age() > REMOVAL_LIFETIME).map(|(addon, _)| addon)
    }

    /// Stamps definitions that an instance is about to publish.
    pub fn stamp_definitions(&self, addon: &AddonId, digest: &Digest) -> Published {
        Published::among(
            self.instances_of(addon).filter_map(|(_, instance)| instance.published.as_ref()),
            digest,
        )
    }

    /// The leases that hold its entries.
    pub(crate) fn leases(&self) -> HashSet<LeaseId> {
        let of_nodes = self.nodes.values().map(Stored::lease);
        let of_instances = self.instances.iter().map(|(_, _, instance)| instance.lease());
        of_nodes.chain(of_instances).flatten().collect()
    }

    /// Makes this the next snapshot. Keys that this version does not know are ignored.
    pub fn apply(&mut self, batches: impl IntoIterator<Item = Batch>) {
        let mut delta = Delta::default();
        for batch in batches {
            self.revision = batch.revision;
            for change in batch.changes {
                if let Some(key) = Key::parse(&change.key) {
                    delta.add(&key);
                    self.apply_change(key, change);
                }
            }
        }
        self.history.push(delta);
    }

    /// This state as the snapshot after `previous`, with any changes between them.
    pub(crate) fn following(mut self, previous: &Self) -> Self {
        self.history = previous.history.clone();
        self.history.push(Delta::Everything);
        self
    }

    fn apply_change(&mut self, key: Key, Change { key: name, entry }: Change) {
        match key {
            Key::Mesh => self.mesh = decode(&name, entry),
            Key::Leader => self.leader = entry.map(|entry| decode_or_salvage(&name, entry, Leader::default)),
            Key::Record(addon) => {
                let record = entry.map(|entry| decode_record(&name, entry, &addon, self.records.get(&addon)));
                update(&mut self.records, addon, record);
            }
            Key::Removal(addon) => update(&mut self.removals, addon, decode(&name, entry)),
            Key::Node(node) => {
                match entry {
                    Some(entry) => self.nodes.insert(node, decode_or_salvage(&name, entry, Node::default)),
                    None => self.nodes.remove(&node),
                };
            }
            Key::Instance(addon, node) => match entry {
                Some(entry) => {
                    self.instances.insert(addon, node, decode_or_salvage(&name, entry, blank_instance))
                }
                None => self.instances.remove(&addon, &node),
            },
            Key::Grant(addon) => update(&mut self.grants, addon, decode(&name, entry)),
            Key::Definitions { digest, index, count } => {
                let mut parts =
                    self.definitions.get(&digest).map(|blob| blob.parts.clone()).unwrap_or_default();
                parts.resize(count, None);
                parts[index] = entry.map(|entry| entry.value);
                let blob = Blob { digest: digest.clone(), parts };
                let blob = blob.parts.iter().any(Option::is_some).then(|| Arc::new(blob));
                update(&mut self.definitions, digest, blob);
            }
        }
    }
}

fn decode<T: DeserializeOwned>(key: &str, entry: Option<Entry>) -> Option<Stored<T>> {
    let entry = entry?;
    let value = serde_json::from_str(&entry.value).inspect_err(|error| {
        tracing::error!("the registry's value at {key:?} is damaged, and is ignored: {error}")
    });
    Some(Stored(Arc::new(Decoded { value: value.ok()?, entry, is_understood: true })))
}

fn decode_or_salvage<T: Serialize + DeserializeOwned>(
    key: &str,
    entry: Entry,
    blank: impl FnOnce() -> T,
) -> Stored<T> {
    let decoded = match serde_json::from_str(&entry.value) {
        Ok(value) => Decoded { value, entry, is_understood: true },
        Err(error) => {
            tracing::warn!("the registry's value at {key:?} is damaged or from a later version: {error}");
            Decoded { value: salvage(blank(), &entry.value), entry, is_understood: false }
        }
    };
    Stored(Arc::new(decoded))
}

/// What cannot be read stays as in `previous`. A record that has been copied to another key is a record of the addon that the key names.
fn decode_record(
    key: &str,
    entry: Entry,
    addon: &AddonId,
    previous: Option<&Stored<Record>>,
) -> Stored<Record> {
    let blank = || previous.map_or_else(|| blank_record(addon), |previous| Record::clone(previous));
    let stored = decode_or_salvage(key, entry, blank);
    if stored.identity.id == *addon {
        return stored;
    }
    let mut value = Record::clone(&stored);
    value.identity.id = addon.clone();
    Stored(Arc::new(Decoded { value, entry: stored.0.entry.clone(), is_understood: false }))
}

fn update<K: Eq + Hash, V>(map: &mut PersistentMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert_mut(key, value),
        None => {
            map.remove_mut(&key);
        }
    }
}
