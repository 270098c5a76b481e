//! Logs what a node is waiting for while its addons start, so that a slow start does not look like a hang.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Cluster;

const FIRST_INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_secs(64);
/// How many addons one line names.
const MAX_NAMES: usize = 3;

/// Logs at doubling intervals, and returns once nothing is starting.
pub async fn log(cluster: Arc<Cluster>) {
    let mut interval = FIRST_INTERVAL;
    loop {
        tokio::time::sleep(interval).await;
        interval = MAX_INTERVAL.min(interval * 2);
        let view = cluster.view();
        if !view.snapshot.nodes.contains_key(&cluster.node) {
            continue;
        }
        let statuses = &view.plan.statuses;
        let mut starting: Vec<_> = statuses
            .iter()
            .filter(|(_, status)| status.is_pending() && status.cause().is_none())
            .map(|(addon, _)| addon.as_str())
            .collect();
        if starting.is_empty() {
            return;
        }
        starting.sort_unstable();
        let ready = statuses.values().filter(|status| status.serves()).count();
        tracing::info!(
            "{ready} of {} addons are ready; waiting for {}",
            statuses.size(),
            summarize(&starting)
        );
    }
}

fn summarize(names: &[&str]) -> String {
    if names.len() <= MAX_NAMES {
        return names.join(", ");
    }
    format!("{} and {} more", names[..MAX_NAMES].join(", "), names.len() - MAX_NAMES)
}
