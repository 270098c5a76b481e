//! The instances of one addon, and the choice among them.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hivemesh_addon_sdk::{AddonId, Client, ClientId};
use hivemesh_registry::{Digest, InstanceState, NodeName, Snapshot};

use super::{Peer, Peers};
use crate::manifest::Limits;
use crate::mcp::ClientKey;
use crate::plan::is_departing;

pub struct Route {
    pub replicas: Vec<Arc<Replica>>,
    /// Instances that take no new calls. One that drains still takes the next round of a parked call.
    pub closed: Vec<Arc<Replica>>,
    /// The longest that any instance allows a call.
    pub timeout: Duration,
    /// The coordinator can start it on another node.
    pub has_standby: bool,
    /// Its manifest has gone, so its names are about to fall to the addons that it shadows.
    pub is_departing: bool,
    /// Its instances keep state for their callers.
    pub is_stateful: bool,
}

/// An instance, as a front sees it.
pub struct Replica {
    pub node: NodeName,
    /// `None` on this node.
    pub peer: Option<Arc<Peer>>,
    pub digest: Option<Digest>,
    pub readiness: Readiness,
    /// This node's calls in flight there. It is carried from view to view.
    load: Arc<AtomicUsize>,
}

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Ready,
    Degraded,
    /// Its node is draining, or has lost its lease.
    Leaving,
    /// It is starting or stopping.
    Closed,
    /// It did not serve when the registry last showed it, but it may have started since.
    Unknown,
}

/// A call goes to the replica with the least. Each field breaks the ties of the one before.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    is_silent: bool,
    readiness: Readiness,
    load: usize,
    is_remote: bool,
    tie_break: u64,
}

impl Route {
    pub(super) fn new(
        addon: &AddonId,
        snapshot: &Snapshot,
        peers: &Peers,
        lapsed: &BTreeSet<NodeName>,
        before: Option<&Self>,
    ) -> Self {
        let instances = snapshot.instances_of(addon);
        let max_timeout = instances.clone().map(|(_, instance)| instance.timeout_ms).max().unwrap_or(0);
        let has_waiting = instances.clone().any(|(_, instance)| instance.state == InstanceState::Waiting);
        let mut route = Self {
            replicas: Vec::new(),
            closed: Vec::new(),
            timeout: if max_timeout > 0 {
                Duration::from_millis(max_timeout)
            } else {
                Limits::default().timeout
            },
            has_standby: snapshot.is_live() && has_waiting,
            is_departing: snapshot.is_live() && is_departing(snapshot, addon),
            is_stateful: false,
        };
        for (node, instance) in instances {
            let is_lapsed = lapsed.contains(node);
            let is_leaving = is_lapsed || snapshot.nodes[node].draining;
            let readiness = match instance.state {
                InstanceState::Ready | InstanceState::Degraded(_) if is_leaving => Readiness::Leaving,
                InstanceState::Ready => Readiness::Ready,
                InstanceState::Degraded(_) => Readiness::Degraded,
                _ if is_lapsed || !snapshot.is_live() => Readiness::Unknown,
                InstanceState::Starting | InstanceState::Stopping => Readiness::Closed,
                _ => continue,
            };
            let peer = peers.get(node).cloned();
            if peer.is_none() && *node != peers.own_name {
                continue;
            }
            let earlier =
                before.and_then(|route| route.replicas.iter().find(|replica| replica.node == *node));
            let replica = Arc::new(Replica {
                node: node.clone(),
                peer,
                digest: instance.published.as_ref().map(|published| published.digest.clone()),
                readiness,
                load: earlier.map(|replica| replica.load.clone()).unwrap_or_default(),
            });
            if readiness == Readiness::Closed {
                route.closed.push(replica);
            } else {
                route.replicas.push(replica);
            }
        }
        route
    }

    /// What keeps a client with one replica, on every front.
    pub fn affinity(&self, client: &Client) -> Option<u64> {
        if !self.is_stateful || self.replicas.len() < 2 {
            return None;
        }
        Some(match ClientKey::of(client) {
            ClientKey::Caller(caller) => hash(caller),
            ClientKey::Session(ClientId(number)) | ClientKey::Named(number) => number,
        })
    }

    /// The best of the `allowed`. With an `affinity`, the same one for as long as that serves.
    pub fn pick(&self, affinity: Option<u64>, allowed: impl Fn(&Replica) -> bool) -> Option<&Arc<Replica>> {
        self.replicas
            .iter()
            .filter(|replica| allowed(replica))
            .min_by_key(|replica| replica.preference(affinity))
    }

    /// Whether calls are about to go elsewhere: to the next owner, or to a standby once the leases of silent
    /// nodes have run out.
    pub fn awaits_handover(&self) -> bool {
        let all_are_silent =
            || !self.replicas.is_empty() && self.replicas.iter().all(|replica| replica.is_silent());
        self.is_departing || (self.has_standby && all_are_silent())
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Replica {
    pub fn is_silent(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.is_silent())
    }

    fn preference(&self, affinity: Option<u64>) -> Preference {
        match affinity {
            // Only what every front sees alike may count, and a degraded replica still has its callers' state.
            Some(affinity) => Preference {
                is_silent: self.is_silent(),
                readiness: self.readiness.max(Readiness::Degraded),
                load: 0,
                is_remote: false,
                tie_break: hash((affinity, &self.node)),
            },
            None => Preference {
                is_silent: self.is_silent(),
                readiness: self.readiness,
                load: self.load.load(Relaxed),
                is_remote: self.peer.is_some(),
                tie_break: fastrand::u64(..),
            },
        }
    }
}

/// Counts a call towards a replica's load until it is dropped.
pub struct InFlight {
    pub replica: Arc<Replica>,
}

impl InFlight {
    pub fn new(replica: &Arc<Replica>) -> Self {
        replica.load.fetch_add(1, Relaxed);
        Self { replica: replica.clone() }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.replica.load.fetch_sub(1, Relaxed);
    }
}
