//! The values in the registry. Each is stored as JSON, in the format that [`Mesh::format`] numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use hivemesh_addon_core::{AddonId, Identity};
use serde::{Deserialize, Serialize};

use crate::{Digest, Stamp};

/// A node's name. It is unique among live nodes.
pub type NodeName = Arc<str>;

/// One per cluster, durable. Every write is conditional on it, so none lands unnoticed in an emptied store.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mesh {
    /// The version of every value in this key space.
    pub format: u32,
    /// When this key space was created.
    pub epoch: Stamp,
    /// Seals the state that fronts hand to clients.
    pub seal_key: String,
}

impl Mesh {
    pub const FORMAT: u32 = 1;
}

/// An addon, whether or not it runs. Durable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub identity: Identity,
    pub registered: Stamp,
    pub promoted: Option<Stamp>,
    /// What it last published.
    pub definitions: Option<Digest>,
    /// The groups that have had its manifest, most recent last. Empty for an addon that joined by itself.
    pub origins: Vec<Origin>,
    /// The last few manifests that have run, by their identities. The one that is in effect comes last.
    #[serde(default)]
    pub history: Vec<Published>,
    /// Grows with each change of the record, which shows when a store has gone back to a backup.
    pub written: Option<Stamp>,
    /// The members that a later version has added.
    #[serde(flatten)]
    pub unknown: serde_json::Map<String, serde_json::Value>,
}

impl Record {
    pub fn new(identity: Identity, registered: Stamp) -> Self {
        Self {
            identity,
            registered,
            promoted: None,
            definitions: None,
            origins: Vec::new(),
            history: Vec::new(),
            written: None,
            unknown: serde_json::Map::new(),
        }
    }

    /// Its last write, which decides its place in load order.
    pub fn stamp(&self) -> Stamp {
        self.promoted.unwrap_or(self.registered)
    }
}

/// Where a manifest was found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub group: String,
    /// The file's name, without the folder that it was found in.
    pub file: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Front,
    Host,
    Coordinator,
}

/// A live node. Leased, and written after its instances, so that its presence means they are all there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Tells this run of the node from an earlier one with the same name.
    pub boot: Stamp,
    /// Of hivemesh. `None` for 0.1.
    pub version: Option<String>,
    /// Its mesh port.
    pub address: Option<String>,
    pub roles: BTreeSet<Role>,
    pub group: String,
    /// It is shutting down, so what it no longer offers is not missing.
    pub draining: bool,
    pub unreadable: Unreadable,
    /// Name patterns, each with an addon that may own them. They hold on every front while this node lives.
    pub protected: BTreeSet<(String, AddonId)>,
    /// The other nodes that have lost their lease and still answer this one. A new node has no other way to know them.
    #[serde(default)]
    pub lapsed: BTreeMap<NodeName, LapsedNode>,
}

/// What it takes to ask a node whether it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LapsedNode {
    pub boot: Stamp,
    pub address: Option<String>,
}

/// Manifests that a node has but cannot read. They are not missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreadable {
    /// By [`Origin::file`].
    pub files: BTreeSet<String>,
    /// The ids that can be made out in those files, which may have been renamed.
    #[serde(default)]
    pub addons: BTreeSet<AddonId>,
    /// Any manifest may yet turn up: the node has only just started, or a folder cannot be listed.
    pub any: bool,
}

impl Unreadable {
    /// Whether the manifest of `addon`, which was last seen in `file`, is among them.
    pub fn holds(&self, addon: &AddonId, file: &str) -> bool {
        self.files.contains(file) || self.addons.contains(addon)
    }

    pub fn may_hold(&self, addon: &AddonId, file: &str) -> bool {
        self.any || self.holds(addon, file)
    }
}

/// One node's offer to run an addon, and how that is going. Leased.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// The run of the node that wrote it.
    pub boot: Stamp,
    /// Changes with each edit of the manifest. A [`Grant`] names it.
    pub generation: Stamp,
    pub version: Option<String>,
    pub dependencies: Vec<AddonId>,
    /// The manifest's `instances`.
    pub cap: Option<NonZeroU32>,
    pub timeout_ms: u64,
    #[serde(flatten)]
    pub state: InstanceState,
    pub published: Option<Published>,
    /// `None` for 0.1.
    pub identity: Option<IdentityRank>,
}

impl Instance {
    /// One with no dependencies, cap or definitions.
    pub fn new(boot: Stamp, generation: Stamp, state: InstanceState) -> Self {
        Self {
            boot,
            generation,
            version: None,
            dependencies: Vec::new(),
            cap: None,
            timeout_ms: 0,
            state,
            published: None,
            identity: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", content = "reason", rename_all = "lowercase")]
pub enum InstanceState {
    /// Its manifest cannot run on this node.
    Invalid(String),
    /// It has no grant yet.
    Waiting,
    Starting,
    Ready,
    /// It takes calls, but something is wrong.
    Degraded(String),
    /// It failed, and will be started again.
    Down(String),
    /// It finishes its calls and takes no more.
    Stopping,
}

impl InstanceState {
    /// Whether it takes calls, and so lets dependents start.
    pub fn serves(&self) -> bool {
        matches!(self, Self::Ready | Self::Degraded(_))
    }

    /// Whether it counts towards the cap.
    pub fn is_placed(&self) -> bool {
        !matches!(self, Self::Waiting | Self::Invalid(_))
    }
}

/// Of the public part of an instance's manifest. The addon's record follows the greatest among its live instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IdentityRank {
    /// On this node or on another.
    pub has_run: bool,
    #[serde(flatten)]
    pub published: Published,
}

/// The definitions that an instance serves, or its identity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Published {
    /// When this content first appeared among the addon's live instances.
    pub appeared: Stamp,
    pub digest: Digest,
}

impl Published {
    /// Stamps content that an instance is about to publish. If one of the `live` has it, it keeps that stamp.
    pub fn among<'a>(mut live: impl Iterator<Item = &'a Self> + Clone, digest: &Digest) -> Self {
        let latest = live.clone().map(|other| other.appeared).max().unwrap_or_default();
        match live.find(|other| other.digest == *digest) {
            Some(same) => same.clone(),
            None => Self { appeared: latest.next(), digest: digest.clone() },
        }
    }
}

/// The plan for one addon, by [`Instance::generation`]. Leased to the coordinator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// These may start. An instance that has started does not stop when it leaves this list.
    pub start: BTreeSet<(NodeName, Stamp)>,
    /// These are over the cap, and stop if they run.
    pub standby: BTreeSet<(NodeName, Stamp)>,
}

impl Grant {
    pub fn starts_on(&self, node: &NodeName) -> bool {
        self.start.iter().any(|(name, _)| name == node)
    }

    pub fn stands_by_on(&self, node: &NodeName) -> bool {
        self.standby.iter().any(|(name, _)| name == node)
    }
}

/// The elected coordinator. Leased. Each of its writes is conditional on this value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leader {
    pub node: NodeName,
    pub boot: Stamp,
    pub elected: Stamp,
}
