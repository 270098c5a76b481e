//! Nodes with different PATHs may share an embedded registry. Each leaves the others' addons out of its view, and
//! deletes none of their records. Addons with the same id share a record, and so their place in load order.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Delta, Digest, Instance, NodeName, Origin, Record, Snapshot, Stored};

#[derive(Default)]
pub struct ForeignAddons {
    addons: HashSet<AddonId>,
    /// For each addon that this node offers, the last record that matched its manifest.
    own_records: HashMap<AddonId, Stored<Record>>,
    /// The addons whose record another node has replaced or removed, until this node has written it again.
    overwritten: HashSet<AddonId>,
}

impl ForeignAddons {
    /// `snapshot` without the records that are foreign to `node`. `delta` leads to it from that of the last call.
    pub fn hide(&mut self, snapshot: Arc<Snapshot>, delta: &Delta, node: &NodeName) -> Arc<Snapshot> {
        let changed: HashSet<_> = match delta {
            Delta::Partial { addons, .. } => addons.iter().cloned().collect(),
            Delta::Everything => {
                self.addons.clear();
                snapshot.records.keys().chain(self.own_records.keys()).cloned().collect()
            }
        };
        for addon in &changed {
            self.track_own_record(&snapshot, addon, node);
            if is_foreign(&snapshot, addon, node) {
                self.addons.insert(addon.clone());
            } else {
                self.addons.remove(addon);
            }
        }
        if self.addons.is_empty() && self.overwritten.is_empty() {
            return snapshot;
        }
        let mut own = Arc::unwrap_or_clone(snapshot);
        for addon in &self.addons {
            own.records.remove_mut(addon);
        }
        for addon in &self.overwritten {
            own.records.insert_mut(addon.clone(), self.own_records[addon].clone());
        }
        Arc::new(own)
    }

    fn track_own_record(&mut self, snapshot: &Snapshot, addon: &AddonId, node: &NodeName) {
        self.overwritten.remove(addon);
        let Some(instance) = snapshot.instances.get(addon, node) else {
            self.own_records.remove(addon);
            return;
        };
        if let Some(record) = snapshot.records.get(addon)
            && has_identity_of(record, instance)
        {
            self.own_records.insert(addon.clone(), record.clone());
        } else if self.own_records.contains_key(addon) {
            self.overwritten.insert(addon.clone());
        }
    }
}

fn has_identity_of(record: &Record, instance: &Instance) -> bool {
    instance
        .identity
        .as_ref()
        .is_some_and(|rank| rank.published.digest == Digest::of_identity(&record.identity))
}

/// A group's name changes with the host's, so a file that the node has but cannot read counts in any group.
fn is_foreign(snapshot: &Snapshot, addon: &AddonId, node: &NodeName) -> bool {
    let Some(record) = snapshot.records.get(addon) else { return false };
    // Until the node is registered, no origin is known to be its own.
    let node = snapshot.nodes.get(node);
    let has_joined_by_itself = record.origins.is_empty();
    let is_own = |origin: &Origin| {
        node.is_some_and(|node| origin.group == node.group || node.unreadable.holds(addon, &origin.file))
    };
    !has_joined_by_itself
        && !record.origins.iter().any(is_own)
        && snapshot.instances.of(addon).next().is_none()
}
