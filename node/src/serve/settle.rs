//! The moment when a new node's lists can be trusted. Many clients list only once.

use std::time::Duration;

use hivemesh_registry::{InstanceState, Stamp};

use crate::cluster::{Cluster, View};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Waits until this run of the node is in its own view and its addons have nothing more to do by themselves.
pub async fn wait(cluster: &Cluster, boot: Stamp) {
    let mut changes = cluster.changes();
    let settle =
        async { while !is_settled(&cluster.view(), cluster, boot) && changes.changed().await.is_ok() {} };
    if tokio::time::timeout(SETTLE_TIMEOUT, settle).await.is_err() {
        tracing::warn!("some addons are still starting, and will be listed once they are ready");
    }
}

fn is_settled(view: &View, cluster: &Cluster, boot: Stamp) -> bool {
    let snapshot = &view.snapshot;
    let name = &cluster.node;
    let Some(node) = snapshot.nodes.get(name).filter(|node| node.boot == boot) else { return false };
    snapshot.records.iter().all(|(id, record)| {
        let is_granted = || view.plan.grants.get(id).is_some_and(|grant| grant.starts_on(name));
        match snapshot.instances_of(id).find(|(host, _)| *host == name).map(|(_, instance)| &instance.state) {
            Some(InstanceState::Starting) => false,
            Some(InstanceState::Waiting) => !view.plan.statuses[id].is_pending() && !is_granted(),
            Some(_) => true,
            // If its manifest was deleted since the last run, wait until its record is removed.
            None => {
                let was_ours = record.origins.iter().any(|origin| {
                    origin.group == node.group && !node.unreadable.files.contains(&origin.file)
                });
                !was_ours || snapshot.instances_of(id).next().is_some()
            }
        }
    })
}
