//! The metrics that are read from the host and the view at each scrape or export.

use std::sync::Arc;
use std::time::Instant;

use hivemesh_addon_sdk::AddonId;
use parking_lot::Mutex;

use crate::cluster::{Cluster, View};
use crate::host::Host;
use crate::plan::State;
use crate::telemetry::metrics::{Label, Metric, Point};

const STATES: [State; 5] = [State::Waiting, State::Starting, State::Ready, State::Degraded, State::Down];

pub struct Gauges {
    cluster: Arc<Cluster>,
    host: Arc<Host>,
    /// When the view stopped following the registry. `None` while it follows.
    stale_since: Mutex<Option<Instant>>,
}

impl Gauges {
    pub fn new(cluster: Arc<Cluster>, host: Arc<Host>) -> Self {
        Self { cluster, host, stale_since: Mutex::new(Some(Instant::now())) }
    }

    pub async fn track_registry_lag(self: Arc<Self>) {
        let mut changes = self.cluster.changes();
        loop {
            if self.cluster.view().snapshot.is_live() {
                *self.stale_since.lock() = None;
            } else {
                self.stale_since.lock().get_or_insert_with(Instant::now);
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn read(&self) -> Vec<Metric> {
        let view = self.cluster.view();
        let mut metrics = vec![addon_states(&view), peers(&view)];
        metrics.extend(self.instance_loads());
        metrics.extend(self.registry(&view));
        metrics
    }

    fn instance_loads(&self) -> [Metric; 3] {
        let mut running = Vec::new();
        let mut queued = Vec::new();
        let mut restarts = Vec::new();
        for (addon, load) in &self.host.loads() {
            let point = |count: usize| Point { labels: vec![addon_label(addon)], value: count as f64 };
            running.push(point(load.running));
            queued.push(point(load.queued));
            restarts.push(point(load.restarts));
        }
        [
            Metric::gauge("hivemesh.addon.running", "Calls that run on this node's instance.", running),
            Metric::gauge("hivemesh.addon.queued", "Calls that are queued for this node's instance.", queued),
            Metric::counter("hivemesh.addon.restarts", "Restarts of this node's instance.", restarts),
        ]
    }

    fn registry(&self, view: &View) -> [Metric; 2] {
        let unlabelled = |value| vec![Point { labels: Vec::new(), value }];
        let lag = self.stale_since.lock().map_or(0.0, |since| since.elapsed().as_secs_f64());
        let revision = view.snapshot.revision.0 as f64;
        [
            Metric::gauge(
                "hivemesh.registry.lag",
                "How long the registry has been out of reach.",
                unlabelled(lag),
            )
            .in_seconds(),
            Metric::gauge(
                "hivemesh.registry.revision",
                "The last change that this node has seen.",
                unlabelled(revision),
            ),
        ]
    }
}

fn addon_states(view: &View) -> Metric {
    let mut points = Vec::new();
    for addon in view.plan.order.iter() {
        let status = &view.plan.statuses[addon];

        for state in STATES {
            let labels = vec![addon_label(addon), ("state", state.to_string())];
            points.push(Point { labels, value: f64::from(state == status.state()) });
        }
    }
    Metric::gauge("hivemesh.addon.state", "1 for the state that the addon is in.", points)
}

fn peers(view: &View) -> Metric {
    let mut points = Vec::new();
    for (name, peer) in view.peers.iter() {
        points.push(Point { labels: vec![("peer", name.to_string())], value: f64::from(peer.answers()) });
    }
    Metric::gauge("hivemesh.peer.up", "1 if the other node answers this one.", points)
}

fn addon_label(addon: &AddonId) -> Label {
    ("hivemesh.addon", addon.to_string())
}
