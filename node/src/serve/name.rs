//! Keeps a new node from taking the name of one that runs, which would take that one's addons out of the mesh.

use std::sync::Arc;
use std::time::Duration;

use hivemesh_registry::{NodeName, Registry, Snapshot};
use tokio::time::timeout;

use crate::cluster::{Dialing, Peer, Ping};

#[derive(Debug, thiserror::Error)]
#[error("a node named {0} is running: give each its own --name")]
pub struct NameTaken(NodeName);

/// Returns once no other running node has `name`. One that has crashed is replaced at once. One that is stopping,
/// or cannot be asked, has the name until its lease ends.
pub async fn wait_until_free(
    registry: &Registry,
    name: &NodeName,
    dialing: Dialing,
) -> Result<(), NameTaken> {
    let Some(other) = registry.snapshot().nodes.get(name).cloned() else { return Ok(()) };
    let peer =
        other.address.as_ref().and_then(|address| Peer::new(name.clone(), other.boot, address, dialing).ok());
    let ping = match peer {
        Some(peer) => peer.ping().await,
        None => Ping::Unanswered,
    };
    let limit = match ping {
        Ping::Gone => return Ok(()),
        _ if other.draining => Duration::MAX,
        Ping::Answered => return Err(NameTaken(name.clone())),
        // etcd starts every lease again when it elects a leader.
        Ping::Unanswered => 3 * registry.lease_ttl(),
    };
    tracing::info!("waiting for the earlier node named {name} to leave the registry");
    let has_left =
        |snapshot: &Arc<Snapshot>| snapshot.nodes.get(name).is_none_or(|node| node.boot != other.boot);
    match timeout(limit, registry.snapshots().wait_for(has_left)).await {
        Ok(_) => Ok(()),
        Err(_) => Err(NameTaken(name.clone())),
    }
}
