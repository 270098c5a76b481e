//! Nodes with different PATHs may share an embedded registry. Each leaves the others' addons out of its view, and
//! deletes none of their records.

use std::collections::HashSet;
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Delta, NodeName, Snapshot};

#[derive(Default)]
pub struct ForeignAddons {
    addons: HashSet<AddonId>,
}

impl ForeignAddons {
    /// `snapshot` without the records that are foreign to `node`. `delta` leads to it from that of the last call.
    pub fn hide(&mut self, snapshot: Arc<Snapshot>, delta: &Delta, node: &NodeName) -> Arc<Snapshot> {
        let changed: Vec<_> = match delta {
            Delta::Partial { addons, .. } => addons.iter().collect(),
            Delta::Everything => {
                self.addons.clear();
                snapshot.records.keys().collect()
            }
        };
        for addon in changed {
            if is_foreign(&snapshot, addon, node) {
                self.addons.insert(addon.clone());
            } else {
                self.addons.remove(addon);
            }
        }
        if self.addons.is_empty() {
            return snapshot;
        }
        let mut own = Arc::unwrap_or_clone(snapshot);
        for addon in &self.addons {
            own.records.remove_mut(addon);
        }
        Arc::new(own)
    }
}

/// A group's name changes with the host's, so a file that the node has but cannot read counts in any group.
fn is_foreign(snapshot: &Snapshot, addon: &AddonId, node: &NodeName) -> bool {
    let Some(record) = snapshot.records.get(addon) else { return false };
    let Some(node) = snapshot.nodes.get(node) else { return false };
    let has_joined_by_itself = record.origins.is_empty();
    let is_own = |origin: &hivemesh_registry::Origin| {
        origin.group == node.group || node.unreadable.files.contains(&origin.file)
    };
    !has_joined_by_itself
        && !record.origins.iter().any(is_own)
        && snapshot.instances.of(addon).next().is_none()
}
