//! All that a node knows of the mesh at one moment. A call reads one view, and takes no lock to get it.

use std::collections::HashMap;
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{NodeName, Role, Snapshot};

use super::Peer;
use super::route::Route;
use crate::catalog::Catalog;
use crate::plan::Plan;
use hivemesh_registry::PersistentMap;

pub struct View {
    /// Counts up with each view.
    pub serial: u64,
    /// The registry, with the nodes whose leases have lapsed but which still answer.
    pub snapshot: Arc<Snapshot>,
    pub plan: Plan,
    pub catalog: Arc<Catalog>,
    pub peers: HashMap<NodeName, Arc<Peer>>,
    pub routes: PersistentMap<AddonId, Route>,
}

impl View {
    pub(super) fn empty() -> Self {
        let catalog = Arc::new(Catalog::empty());
        Self {
            serial: 0,
            snapshot: Arc::default(),
            plan: Plan::default(),
            catalog,
            peers: HashMap::new(),
            routes: PersistentMap::default(),
        }
    }

    /// The other fronts that answer.
    pub fn fronts(&self) -> impl Iterator<Item = &Arc<Peer>> {
        let is_front =
            |name| self.snapshot.nodes.get(name).is_some_and(|node| node.roles.contains(&Role::Front));
        self.peers.values().filter(move |peer| peer.answers() && is_front(&peer.name))
    }
}
