//! The metrics that are read off the host and the view when someone asks.

use std::sync::Arc;
use std::time::Instant;

use hivemesh_addon_sdk::AddonId;
use parking_lot::Mutex;

use super::metrics::Points::{Counter, Gauge};
use super::metrics::{Labelled, Metric};
use crate::cluster::Cluster;
use crate::host::{Host, Load};
use crate::plan::State;

const STATES: [State; 5] = [State::Waiting, State::Starting, State::Ready, State::Degraded, State::Down];

pub struct Gauges {
    cluster: Arc<Cluster>,
    host: Arc<Host>,
    /// Since when the view has not followed the registry.
    stale_since: Mutex<Option<Instant>>,
}

fn about(addon: &AddonId) -> (&'static str, String) {
    ("hivemesh.addon", addon.to_string())
}

impl Gauges {
    pub fn new(cluster: Arc<Cluster>, host: Arc<Host>) -> Self {
        Self { cluster, host, stale_since: Mutex::new(Some(Instant::now())) }
    }

    pub async fn follow_registry(&self) {
        let mut changes = self.cluster.changes();
        loop {
            let since = self.stale_since.lock().unwrap_or_else(Instant::now);
            *self.stale_since.lock() = (!self.cluster.view().snapshot.is_live()).then_some(since);
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn read(&self) -> [Metric; 7] {
        let (view, loads) = (self.cluster.view(), self.host.loads());
        let each = |number: fn(&Load) -> usize| -> Labelled<f64> {
            loads.iter().map(|(addon, load)| (vec![about(addon)], number(load) as f64)).collect()
        };
        let states = view.plan.standings.iter().flat_map(|(addon, standing)| {
            STATES
                .map(|it| (vec![about(addon), ("state", it.to_string())], f64::from(it == standing.state())))
        });
        let peers =
            view.peers.iter().map(|(name, it)| (vec![("peer", name.to_string())], f64::from(it.answers())));
        let lag = self.stale_since.lock().map_or(0.0, |since| since.elapsed().as_secs_f64());
        let one = |number| Gauge(vec![(Vec::new(), number)]);
        [
            Metric::new(
                "hivemesh.addon.state",
                "1 for the state that the addon is in.",
                Gauge(states.collect()),
            ),
            Metric::new(
                "hivemesh.addon.running",
                "Calls that run on this node's instance.",
                Gauge(each(|it| it.running)),
            ),
            Metric::new(
                "hivemesh.addon.queued",
                "Calls that wait for a turn there.",
                Gauge(each(|it| it.queued)),
            ),
            Metric::new(
                "hivemesh.addon.restarts",
                "Runs of the instance after its first.",
                Counter(each(|it| it.restarts)),
            ),
            Metric::new("hivemesh.peer.up", "1 if the other node answers this one.", Gauge(peers.collect())),
            Metric::new("hivemesh.registry.lag", "How long the registry has been out of reach.", one(lag))
                .in_seconds(),
            Metric::new(
                "hivemesh.registry.revision",
                "The last change that this node has seen.",
                one(view.snapshot.revision.0 as f64),
            ),
        ]
    }
}
