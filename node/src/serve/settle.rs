//! The moment when a new node's lists can be trusted. Many clients list only once.

use std::time::Duration;

use hivemesh_registry::{InstanceState, Stamp};

use crate::cluster::{Cluster, View};

const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Waits until this run of the node is in its own view and its addons have nothing more to do by themselves.
pub async fn wait(cluster: &Cluster, boot: Stamp) {
    let mut changes = cluster.changes();
    let settle =
        async { while !is_settled(&cluster.view(), cluster, boot) && changes.changed().await.is_ok() {} };
    if tokio::time::timeout(LONGEST_WAIT, settle).await.is_err() {
        tracing::warn!("some addons are still starting, and will be listed once they are ready");
    }
}

fn is_settled(view: &View, cluster: &Cluster, boot: Stamp) -> bool {
    let (snapshot, name) = (&view.snapshot, &cluster.node);
    let Some(node) = snapshot.nodes.get(name).filter(|node| node.boot == boot) else { return false };
    snapshot.records.iter().all(|(id, record)| {
        let is_granted = || view.plan.grants.get(id).is_some_and(|grant| grant.starts_on(name));
        match snapshot.instances_of(id).find(|(it, _)| *it == name).map(|(_, instance)| &instance.state) {
            Some(InstanceState::Starting) => false,
            Some(InstanceState::Waiting) => !view.plan.statuses[id].is_pending() && !is_granted(),
            Some(_) => true,
            // Its manifest has gone since the last run, and its record is about to.
            None => {
                let was_ours = record
                    .origins
                    .iter()
                    .any(|it| it.group == node.group && !node.unreadable.files.contains(&it.file));
                !was_ours || snapshot.instances_of(id).next().is_some()
            }
        }
    })
}
