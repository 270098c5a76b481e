//! When a new node's lists can be trusted, and when it can take the place of another node.

use std::time::Duration;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{InstanceState, NodeName, Origin, Role, Stamp};
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, View};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A test may take a pass over all addons, and views come quickly while those start.
const MIN_TEST_INTERVAL: Duration = Duration::from_millis(2);

/// Waits until this run of the node is in its own view and its addons have nothing more to do by themselves, for a
/// limited time. Many clients list only once.
pub async fn settled(cluster: &Cluster, boot: Stamp) {
    if timeout(SETTLE_TIMEOUT, wait_for(cluster, |view| is_settled(view, &cluster.node, boot))).await.is_err()
    {
        tracing::warn!("some addons are still starting, and will be listed once they are ready");
    }
}

/// Waits until the node is registered, and serves each of its addons that another node serves. A rollout that went
/// on before then could stop the last working instance.
pub async fn ready(cluster: &Cluster, boot: Stamp) {
    let name = &cluster.node;
    let mut is_logged = false;
    wait_for(cluster, |view| {
        if !is_registered(view, name, boot) {
            return false;
        }
        let Some(addon) = view.plan.order.iter().find(|addon| serves_only_elsewhere(view, name, addon))
        else {
            return true;
        };
        if !std::mem::replace(&mut is_logged, true) {
            tracing::warn!("this node is not ready: {addon} serves on another node, and not yet on this one");
        }
        false
    })
    .await;
}

async fn wait_for(cluster: &Cluster, mut test: impl FnMut(&View) -> bool) {
    let mut changes = cluster.changes();
    while !test(&cluster.view()) {
        sleep(MIN_TEST_INTERVAL).await;
        changes.changed().await.ok();
    }
}

fn is_registered(view: &View, name: &NodeName, boot: Stamp) -> bool {
    view.snapshot.nodes.get(name).is_some_and(|node| node.boot == boot)
}

fn serves_only_elsewhere(view: &View, name: &NodeName, addon: &AddonId) -> bool {
    let mut instances = view.snapshot.instances_of(addon);
    let is_missing_here = match instances.clone().find(|(node, _)| *node == name) {
        Some((_, own)) => {
            let stands_by = own.state == InstanceState::Waiting
                && view.plan.grants.get(addon).is_some_and(|grant| grant.stands_by_on(name));
            !own.state.serves() && !stands_by
        }
        None => may_have_unreadable_manifest(view, name, addon),
    };
    is_missing_here && instances.any(|(_, other)| other.state.serves())
}

/// An unreadable manifest that shows no id is recognized by the file that its group has recorded.
fn may_have_unreadable_manifest(view: &View, name: &NodeName, addon: &AddonId) -> bool {
    let node = &view.snapshot.nodes[name];
    let Some(record) = view.snapshot.records.get(addon) else { return false };
    let may_hold =
        |origin: &Origin| origin.group == node.group && node.unreadable.may_hold(addon, &origin.file);
    node.unreadable.addons.contains(addon)
        || (node.roles.contains(&Role::Host) && record.origins.iter().any(may_hold))
}

fn is_settled(view: &View, name: &NodeName, boot: Stamp) -> bool {
    if !is_registered(view, name, boot) {
        return false;
    }
    let snapshot = &view.snapshot;
    let node = &snapshot.nodes[name];
    snapshot.records.iter().all(|(id, record)| {
        let is_granted = || view.plan.grants.get(id).is_some_and(|grant| grant.starts_on(name));
        match snapshot.instances_of(id).find(|(host, _)| *host == name).map(|(_, instance)| &instance.state) {
            Some(InstanceState::Starting) => false,
            Some(InstanceState::Waiting) => !view.plan.statuses[id].is_pending() && !is_granted(),
            Some(_) => true,
            // If its manifest was deleted since the last run, wait until its record is removed.
            None => {
                let was_ours = record
                    .origins
                    .iter()
                    .any(|origin| origin.group == node.group && !node.unreadable.holds(id, &origin.file));
                !was_ours || snapshot.instances_of(id).next().is_some()
            }
        }
    })
}
