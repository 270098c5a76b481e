//! The instances of one addon, and the choice among them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hivemesh_registry::{Digest, NodeName};

use super::Peer;

pub struct Route {
    pub replicas: Vec<Arc<Replica>>,
    /// The longest that any instance allows a call.
    pub timeout: Duration,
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
    /// It did not serve when last heard of, but the registry has been away since.
    Unknown,
}

impl Route {
    /// The healthiest of the `allowed`, then the least loaded, then the local one, then any.
    pub fn pick(&self, allowed: impl Fn(&Replica) -> bool) -> Option<&Arc<Replica>> {
        self.replicas.iter().filter(|replica| allowed(replica)).min_by_key(|replica| {
            let is_silent = replica.peer.as_ref().is_some_and(|peer| !peer.answers());
            (is_silent, replica.grade, replica.load.load(Relaxed), replica.peer.is_some(), fastrand::u16(..))
        })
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
