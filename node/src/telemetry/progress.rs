//! Says what a node is waiting for while its addons start, so that a slow start does not look like a hang.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Cluster;

const NAMED: usize = 3;

/// Ends once nothing is starting. It speaks less and less often.
pub async fn log(cluster: Arc<Cluster>) {
    for doubling in 0.. {
        tokio::time::sleep(Duration::from_secs(2 << doubling.min(5))).await;
        let view = cluster.view();
        if !view.snapshot.nodes.contains_key(&cluster.node) {
            continue;
        }
        let all = &view.plan.standings;
        let starting = all.iter().filter(|(_, it)| it.is_pending() && it.cause().is_none());
        let names: Vec<_> = starting.map(|(id, _)| id.as_str()).collect();
        if names.is_empty() {
            return;
        }
        let more =
            if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
        let (ready, names) =
            (all.values().filter(|it| it.serves()).count(), names[..names.len().min(NAMED)].join(", "));
        tracing::info!("{ready} of {} addons are ready; waiting for {names}{more}", all.len());
    }
}
