//! All that a node knows of the mesh at one moment. A call reads one view, and takes no lock to get it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{NodeName, PersistentMap, Role, Snapshot};

use super::Peer;
use super::route::Route;
use crate::catalog::Catalog;
use crate::plan::Plan;

pub struct View {
    /// Counts up with each view.
    pub serial: u64,
    /// The registry, with the nodes whose leases have lapsed but which still answer.
    pub snapshot: Arc<Snapshot>,
    /// The names of those nodes.
    pub lapsed: BTreeSet<NodeName>,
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
            lapsed: BTreeSet::new(),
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
