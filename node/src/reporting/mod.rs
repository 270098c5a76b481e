//! Reports the state of the mesh through [`crate::telemetry`], which itself knows nothing about the mesh.

mod activity;
mod gauges;
mod progress;
mod startup;

use std::sync::Arc;
use std::time::Duration;

pub use self::activity::Activity;
use self::gauges::Gauges;
use crate::cluster::Cluster;
use crate::host::Host;
use crate::net::http_client;
use crate::telemetry::{self, StartError, Telemetry};

/// Starts telemetry, and the tasks that feed it from this node's view of the cluster.
pub fn start(cluster: &Arc<Cluster>, host: &Arc<Host>, slow_call: Duration) -> Result<Telemetry, StartError> {
    let gauges = Arc::new(Gauges::new(cluster.clone(), host.clone()));
    tokio::spawn(gauges.clone().track_registry_lag());
    let telemetry = Telemetry::start(telemetry::Config {
        node: cluster.node.to_string(),
        slow_call,
        mesh_metrics: Box::new(move || gauges.read()),
        http_client: http_client::builder,
    })?;
    tokio::spawn(progress::log(cluster.clone()));
    if telemetry::exports_traces() {
        tokio::spawn(startup::trace(cluster.clone()));
    }
    Ok(telemetry)
}
