//! The instances of one addon, and the choice among them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hivemesh_addon_sdk::{Client, ClientId};
use hivemesh_registry::{Digest, NodeName};

use super::Peer;
use crate::mcp::ClientKey;

pub struct Route {
    pub replicas: Vec<Arc<Replica>>,
    /// Instances that take no new calls. One that waits to start an edit still takes the next round of a parked call.
    pub starting: Vec<Arc<Replica>>,
    /// The longest that any instance allows a call.
    pub timeout: Duration,
    /// The coordinator can start it on another node.
    pub has_standby: bool,
    /// Its manifest has gone, so its names are about to fall to the addons that it shadows.
    pub is_departing: bool,
    /// Its instances keep state for their callers.
    pub is_stateful: bool,
}

pub struct Replica {
    pub node: NodeName,
    /// `None` on this node.
    pub peer: Option<Arc<Peer>>,
    pub digest: Option<Digest>,
    pub grade: Grade,
    /// This node's calls in flight there. It is carried from view to view.
    pub load: Arc<AtomicUsize>,
}

/// Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Ready,
    Degraded,
    /// Its node is draining, or has lost its lease.
    Leaving,
    Starting,
    /// It did not serve when last heard of, but the registry has been away since.
    Unknown,
}

impl Route {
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

    /// The healthiest of the `allowed`, then the least loaded, then the local one, then any.
    /// With an `affinity`, the same one for as long as that serves.
    pub fn pick(&self, affinity: Option<u64>, allowed: impl Fn(&Replica) -> bool) -> Option<&Arc<Replica>> {
        self.replicas.iter().filter(|replica| allowed(replica)).min_by_key(|it| match affinity {
            Some(affinity) => {
                (it.is_silent(), it.grade.max(Grade::Degraded), 0, false, hash((affinity, &it.node)))
            }
            None => (it.is_silent(), it.grade, it.load.load(Relaxed), it.peer.is_some(), fastrand::u64(..)),
        })
    }

    /// Whether calls are about to go elsewhere: to the next owner, or to a standby once the leases of silent
    /// nodes have run out.
    pub fn awaits_handover(&self) -> bool {
        let is_lost = || !self.replicas.is_empty() && self.replicas.iter().all(|it| it.is_silent());
        self.is_departing || (self.has_standby && is_lost())
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl Replica {
    pub fn is_silent(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.is_silent())
    }
}

/// Counts a call towards a replica's load until it is dropped.
pub struct InFlight(pub Arc<Replica>);

impl InFlight {
    pub fn new(replica: &Arc<Replica>) -> Self {
        replica.load.fetch_add(1, Relaxed);
        Self(replica.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.load.fetch_sub(1, Relaxed);
    }
}
