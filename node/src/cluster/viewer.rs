//! Turns each snapshot of the registry into a view.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::manifest::Limits;
use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{InstanceState, NodeName, Snapshot};
use tokio::sync::{Notify, watch};
use tokio::time::sleep_until;
use tokio_util::task::AbortOnDropHandle;

use super::route::{Grade, Replica, Route};
use super::{Cluster, Dialing, Peer, View, lapsed};
use crate::catalog::{Catalog, Publisher, Versions};
use crate::plan::{Plan, is_departing};
use crate::wait::{Patience, when};

/// How long the definitions of an addon that is down stay listed.
const LISTED_WHILE_DOWN: Duration = Duration::from_secs(30);

pub struct Viewer {
    cluster: Arc<Cluster>,
    built_in: Publisher,
    dialing: Dialing,
    versions: Versions,
    down: Patience<AddonId>,
    monitors: HashMap<NodeName, (Arc<Peer>, AbortOnDropHandle<()>)>,
    peer_changed: Arc<Notify>,
}

impl Viewer {
    pub fn new(cluster: Arc<Cluster>, built_in: Publisher, dialing: Dialing) -> Self {
        let (versions, down) = (Versions::default(), Patience::new(LISTED_WHILE_DOWN));
        Self {
            cluster,
            built_in,
            dialing,
            versions,
            down,
            monitors: HashMap::new(),
            peer_changed: Arc::default(),
        }
    }

    /// It never returns.
    pub async fn run(mut self, mut snapshots: watch::Receiver<Arc<Snapshot>>) {
        loop {
            let fresh = snapshots.borrow_and_update().clone();
            let view = self.view(&self.cluster.view(), fresh);
            self.cluster.publish(view);
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                () = self.peer_changed.notified() => {}
                () = when(self.down.next().map(sleep_until)) => {}
            }
        }
    }

    fn view(&mut self, before: &View, fresh: Arc<Snapshot>) -> View {
        let answers = |name: &NodeName| {
            *name == self.cluster.node || before.peers.get(name).is_some_and(|it| it.answers())
        };
        let (snapshot, lapsed) = lapsed::keep(&before.snapshot, fresh, answers);
        let (plan, peers) = (Plan::new(&snapshot), self.peers(&snapshot));
        let routes = plan
            .order
            .iter()
            .map(|id| (id.clone(), self.route(id, &snapshot, &lapsed, before.routes.get(id))));
        let mut routes: HashMap<_, _> = routes.collect();

        let out_of_service = plan.standings.iter().filter(|(_, it)| !it.serves() && !it.is_pending());
        let unlisted = self.down.overdue(out_of_service.map(|(id, _)| id));
        let mut publishers = self.versions.publishers(&snapshot, &plan.order, |id| !unlisted.contains(id));
        // A deleted addon gives up its names as it starts to drain, and does not take them back when it has.
        publishers.retain(|Publisher { id, .. }| {
            let is_listed = || before.catalog.publishers.iter().any(|it| it.id == *id);
            !routes[id].is_departing || (snapshot.instances_of(id).next().is_none() && is_listed())
        });
        for publisher in
            publishers.iter().filter(|it| it.versions.iter().any(|version| version.rest.stateful))
        {
            routes.entry(publisher.id.clone()).and_modify(|route| route.is_stateful = true);
        }
        publishers.insert(0, self.built_in.clone());
        let mut catalog = before.catalog.clone();
        if catalog.publishers != publishers {
            catalog = Arc::new(Catalog::new(publishers));
            catalog.log_news_since(&before.catalog);
        }
        View { serial: before.serial + 1, snapshot, plan, catalog, peers, routes }
    }

    fn peers(&mut self, snapshot: &Snapshot) -> HashMap<NodeName, Arc<Peer>> {
        self.monitors
            .retain(|name, (peer, _)| snapshot.nodes.get(name).is_some_and(|node| node.boot == peer.boot));
        for (name, node) in snapshot.nodes.iter().filter(|(name, _)| **name != self.cluster.node) {
            if !self.monitors.contains_key(name)
                && let Some(Ok(peer)) = node
                    .address
                    .as_deref()
                    .map(|at| Peer::new(name.clone(), node.boot, at, self.dialing.clone()))
            {
                let peer = Arc::new(peer);
                let monitor = tokio::spawn(peer.clone().monitor(self.peer_changed.clone()));
                self.monitors.insert(name.clone(), (peer, AbortOnDropHandle::new(monitor)));
            }
        }
        self.monitors.iter().map(|(name, (peer, _))| (name.clone(), peer.clone())).collect()
    }

    fn route(
        &self,
        addon: &AddonId,
        snapshot: &Snapshot,
        lapsed: &BTreeSet<NodeName>,
        before: Option<&Route>,
    ) -> Route {
        let replicas = snapshot.instances_of(addon).filter_map(|(node, instance)| {
            let grade = match instance.state {
                InstanceState::Starting if snapshot.is_live() && !lapsed.contains(node) => Grade::Starting,
                _ if !instance.state.serves() => {
                    (!snapshot.is_live() || lapsed.contains(node)).then_some(Grade::Unknown)?
                }
                _ if snapshot.nodes[node].draining || lapsed.contains(node) => Grade::Leaving,
                InstanceState::Ready => Grade::Ready,
                _ => Grade::Degraded,
            };
            let peer =
                if *node == self.cluster.node { None } else { Some(self.monitors.get(node)?.0.clone()) };
            let earlier =
                before.and_then(|route| route.replicas.iter().find(|replica| replica.node == *node));
            let load = earlier.map(|replica| replica.load.clone()).unwrap_or_default();
            let digest = instance.published.as_ref().map(|published| published.digest.clone());
            Some(Arc::new(Replica { node: node.clone(), peer, digest, grade, load }))
        });
        let (starting, replicas) = replicas.partition(|replica| replica.grade == Grade::Starting);
        let longest =
            snapshot.instances_of(addon).map(|(_, instance)| instance.timeout_ms).max().filter(|ms| *ms > 0);
        let has_standby = snapshot.is_live()
            && snapshot.instances_of(addon).any(|(_, instance)| instance.state == InstanceState::Waiting);
        Route {
            has_standby,
            is_stateful: false,
            is_departing: snapshot.is_live() && is_departing(snapshot, addon),
            replicas,
            starting,
            timeout: longest.map_or(Limits::default().timeout, Duration::from_millis),
        }
    }
}
