//! What the registry no longer needs: records whose manifests are gone, and definitions that nothing names.

use std::collections::HashSet;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Digest, InstanceState, Role, Snapshot};

/// Whether no node offers `addon`, while a node of a group that did offer it runs without its manifest.
pub fn is_abandoned(snapshot: &Snapshot, addon: &AddonId) -> bool {
    // Any instance counts: a node with many writes them in several steps, and only then its own entry.
    snapshot.records.contains_key(addon)
        && snapshot.instances.of(addon).next().is_none()
        && has_host_in_its_group(snapshot, addon)
}

/// Whether `addon` will be abandoned as soon as its last instances have stopped.
pub fn is_departing(snapshot: &Snapshot, addon: &AddonId) -> bool {
    snapshot.instances_of(addon).all(|(_, instance)| instance.state == InstanceState::Stopping)
        && has_host_in_its_group(snapshot, addon)
}

/// Whether some live host would offer the addon if its manifest still existed.
fn has_host_in_its_group(snapshot: &Snapshot, addon: &AddonId) -> bool {
    let origins = &snapshot.records[addon].origins;
    let mut hosts = snapshot.nodes.values().filter(|node| node.roles.contains(&Role::Host) && !node.draining);
    hosts.any(|node| {
        origins
            .iter()
            .any(|origin| origin.group == node.group && !node.unreadable.may_hold(addon, &origin.file))
    })
}

pub fn unused(snapshot: &Snapshot) -> impl Iterator<Item = &Digest> {
    let recorded = snapshot.records.values().filter_map(|record| record.definitions.as_ref());
    let served =
        snapshot.instances.iter().filter_map(|(_, _, instance)| Some(&instance.published.as_ref()?.digest));
    let used: HashSet<_> = recorded.chain(served).collect();
    snapshot.definitions.keys().filter(move |digest| !used.contains(digest))
}
