//! What the registry no longer needs: records whose manifests are gone, and definitions that nothing names.

use std::collections::BTreeSet;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Digest, Node, Record, Role, Snapshot};

/// Addons that no live node offers, while a node of a group that did offer them runs without their manifest.
pub fn abandoned(snapshot: &Snapshot) -> impl Iterator<Item = &AddonId> {
    let runs_without = |record: &Record, node: &Node| {
        let is_witness = node.roles.contains(&Role::Host) && !node.draining;
        is_witness && record.origins.iter().any(|it| it.group == node.group && !node.unreadable.may_hold(it))
    };
    let unoffered = snapshot.records.iter().filter(|(id, _)| snapshot.instances_of(id).next().is_none());
    unoffered
        .filter(move |(_, record)| snapshot.nodes.values().any(|it| runs_without(record, it)))
        .map(|(id, _)| id)
}

pub fn unused(snapshot: &Snapshot) -> impl Iterator<Item = &Digest> {
    let recorded = snapshot.records.values().filter_map(|record| record.definitions.as_ref());
    let served =
        snapshot.instances.values().filter_map(|instance| Some(&instance.published.as_ref()?.digest));
    let used: BTreeSet<_> = recorded.chain(served).collect();
    snapshot.definitions.keys().filter(move |digest| !used.contains(digest))
}
