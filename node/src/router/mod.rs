//! Takes a call to an instance of its owner, here or on a peer. It waits while the owner is starting, and tries
//! again only when that cannot run a call twice, or when running it twice does no harm.

mod attempts;
mod nested;
mod parked;
mod target;
#[cfg(test)]
mod tests;
mod waiting;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::{Addon, AddonId, Call, Delivery, Error, InputRequired, Reply, Result};
use hivemesh_registry::NodeName;
use serde::{Deserialize, Serialize};
use tokio::time::timeout_at;

pub use self::attempts::Attempts;
use self::attempts::Transport;
pub use self::parked::Unanswered;
pub use self::target::{Among, Resolution, Target, resolve};
use self::waiting::WaitingCalls;
use crate::cluster::{Cluster, Peer, Replica};
use crate::host::Host;

/// A host enforces the deadline and explains it best. A front waits this much longer, for one that has gone silent.
const PEER_GRACE: Duration = Duration::from_secs(1);

pub struct Router {
    pub cluster: Arc<Cluster>,
    host: Arc<Host>,
    pub built_in: Arc<dyn Addon>,
    waiting: WaitingCalls,
}

/// What has become of a call.
pub enum Routed {
    /// It is over, with a result or an error.
    Finished(Result<Reply>),
    /// An instance has questions for the client.
    Asked(InputRequired, Continuation),
}

/// Where the next round of a call goes, and with what state.
#[derive(Clone, Serialize, Deserialize)]
pub struct Continuation {
    pub addon: AddonId,
    pub node: NodeName,
    /// The instance holds the call, so no other will do.
    pub parked: bool,
    pub state: Option<String>,
}

impl Router {
    pub fn new(cluster: Arc<Cluster>, host: Arc<Host>, built_in: Arc<dyn Addon>) -> Self {
        Self { cluster, host, built_in, waiting: WaitingCalls::default() }
    }

    /// Returns `None` if the name's owner or definition has changed before the call could run. Resolve it again
    /// then, and come back with the same `attempts`. A call with no deadline is given its target's.
    pub async fn route(&self, target: &Target, call: &mut Call, attempts: &mut Attempts) -> Option<Routed> {
        if matches!(target.among, Among::BuiltIn) {
            return Some(Routed::Finished(self.built_in.call(*target.checked(call)).await));
        }
        attempts.run(&self.cluster, self, &self.waiting, target, call).await
    }
}

impl Transport for Router {
    async fn send(&self, addon: &AddonId, replica: &Replica, call: Box<Call>) -> Result<Reply> {
        match &replica.peer {
            None => self.host.call(addon.as_str(), call).await,
            // Boxed, so that calls which stay on this node do not carry its size.
            Some(peer) => Box::pin(call_peer(peer, addon, call)).await,
        }
    }
}

async fn call_peer(peer: &Peer, addon: &AddonId, call: Box<Call>) -> Result<Reply> {
    let deadline = call.deadline;
    let work = pin!(peer.call(addon, call));
    let Some(deadline) = deadline else { return work.await };
    match timeout_at(deadline + PEER_GRACE, work).await {
        Ok(outcome) => outcome,
        Err(_) => Err(ended(format!("{addon} timed out: node {} does not answer", peer.name))),
    }
}

/// The error of a call that this node gives up on.
pub fn ended(reason: String) -> Error {
    Error::new(reason).with_delivery(Delivery::Ended)
}
