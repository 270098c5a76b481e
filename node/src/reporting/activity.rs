//! What the cluster has been doing, for the dashboard. Nodes are asked on demand, so nothing crosses the network
//! while no dashboard is open.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use hivemesh_registry::NodeName;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::telemetry::activity::{self, Report};

#[derive(Serialize)]
pub struct Activity {
    /// The upper bounds of the buckets in each report, in seconds.
    bounds: Vec<f64>,
    /// `None` for a node that does not answer.
    nodes: BTreeMap<NodeName, Option<Report>>,
}

impl Activity {
    /// Collects every node's [`Report`]. `trace` is a trace id in hex, or empty.
    pub async fn gather(cluster: &Cluster, trace: &str) -> Self {
        let view = cluster.view();
        let mut requests = Vec::new();
        for (name, peer) in view.peers.iter() {
            requests.push(async move {
                let json = if peer.answers() { peer.activity(trace).await.ok() } else { None };
                (name.clone(), json.and_then(|json| json.parse().ok()))
            });
        }
        let mut nodes = BTreeMap::from_iter(join_all(requests).await);
        nodes.insert(cluster.node.clone(), Some(Report::new(trace)));
        Self { bounds: activity::bucket_bounds(), nodes }
    }
}
