//! Keeps a [`Peer`] for each other node in the registry, and pings it.

use std::collections::HashMap;
use std::sync::Arc;

use hivemesh_registry::{NodeName, Snapshot};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{Dialing, Peer};

pub struct Peers {
    pub(super) own_name: NodeName,
    dialing: Dialing,
    /// Where pings run. A thread that is busy with a large view would take its peers for silent.
    runtime: Handle,
    monitored: HashMap<NodeName, MonitoredPeer>,
    changed: Arc<Notify>,
}

struct MonitoredPeer {
    peer: Arc<Peer>,
    _monitor: AbortOnDropHandle<()>,
}

impl Peers {
    /// Pings run on the thread that calls this.
    pub fn new(own_name: NodeName, dialing: Dialing) -> Self {
        Self {
            own_name,
            dialing,
            runtime: Handle::current(),
            monitored: HashMap::new(),
            changed: Arc::default(),
        }
    }

    /// Its pings never run, so its peers answer until a test says otherwise.
    #[cfg(test)]
    pub fn unmonitored(own_name: NodeName, dialing: Dialing) -> Self {
        let idle = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let peers = Self { runtime: idle.handle().clone(), ..Self::new(own_name, dialing) };
        idle.shutdown_background();
        peers
    }

    /// Ready when a peer has started or stopped answering.
    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }

    pub(super) fn get(&self, name: &NodeName) -> Option<&Arc<Peer>> {
        self.monitored.get(name).map(|monitored| &monitored.peer)
    }

    pub(super) fn all(&self) -> HashMap<NodeName, Arc<Peer>> {
        self.monitored.iter().map(|(name, monitored)| (name.clone(), monitored.peer.clone())).collect()
    }

    pub(super) fn update(&mut self, snapshot: &Snapshot) {
        self.monitored.retain(|name, monitored| {
            snapshot.nodes.get(name).is_some_and(|node| node.boot == monitored.peer.boot)
        });
        for (name, node) in &snapshot.nodes {
            if *name != self.own_name
                && !self.monitored.contains_key(name)
                && let Some(address) = &node.address
                && let Ok(peer) = Peer::new(name.clone(), node.boot, address, self.dialing.clone())
            {
                let peer = Arc::new(peer);
                let monitor = self.runtime.spawn(peer.clone().monitor(self.changed.clone()));
                self.monitored
                    .insert(name.clone(), MonitoredPeer { peer, _monitor: AbortOnDropHandle::new(monitor) });
            }
        }
    }
}
