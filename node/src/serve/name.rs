//! Keeps a new node from taking the name of one that runs, which would take that one's addons out of the mesh.

use std::sync::Arc;
use std::time::Duration;

use hivemesh_registry::{NodeName, Registry, Snapshot, Stamp};
use tokio::time::timeout;

use crate::cluster::{Dialing, Peer, Ping};

/// How long a node that has just been told to stop may take to say so in the registry.
const DRAIN_NOTICE_TIMEOUT: Duration = Duration::from_secs(2);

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
    // During a wait, the other node may start to drain, or a third may take the name.
    while let Some(other) = registry.snapshot().nodes.get(name).cloned() {
        let limit = match ping(name, other.boot, other.address.as_deref(), dialing.clone()).await {
            Ping::Gone => break,
            _ if other.draining => Duration::MAX,
            Ping::Answered => DRAIN_NOTICE_TIMEOUT,
            // etcd starts every lease again when it elects a leader.
            Ping::Unanswered => 3 * registry.lease_ttl(),
        };
        tracing::info!("waiting for the earlier node named {name} to leave the registry");
        let has_changed = |snapshot: &Arc<Snapshot>| {
            snapshot
                .nodes
                .get(name)
                .is_none_or(|node| node.boot != other.boot || node.draining != other.draining)
        };
        if timeout(limit, registry.snapshots().wait_for(has_changed)).await.is_err() {
            return Err(NameTaken(name.clone()));
        }
    }
    // A node that has lost only the registry is not in it.
    let snapshot = registry.snapshot();
    if let Some(other) = snapshot.nodes.values().find_map(|node| node.lapsed.get(name))
        && matches!(ping(name, other.boot, other.address.as_deref(), dialing).await, Ping::Answered)
    {
        return Err(NameTaken(name.clone()));
    }
    Ok(())
}

async fn ping(name: &NodeName, boot: Stamp, address: Option<&str>, dialing: Dialing) -> Ping {
    let Some(address) = address else { return Ping::Unanswered };
    match Peer::new(name.clone(), boot, address, dialing) {
        Ok(peer) => peer.ping().await,
        Err(_) => Ping::Unanswered,
    }
}
