//! The instances in a snapshot, by addon and node.

use std::collections::BTreeMap;

use hivemesh_addon_core::AddonId;

use crate::{Instance, NodeName, PersistentMap, Stored};

#[derive(Clone, Default)]
pub struct Instances {
    /// No inner map is empty.
    by_addon: PersistentMap<AddonId, BTreeMap<NodeName, Stored<Instance>>>,
}

impl Instances {
    pub fn get(&self, addon: &AddonId, node: &NodeName) -> Option<&Stored<Instance>> {
        self.by_addon.get(addon)?.get(node)
    }

    /// By node name.
    pub fn of<'a>(
        &'a self,
        addon: &AddonId,
    ) -> impl Iterator<Item = (&'a NodeName, &'a Stored<Instance>)> + Clone + use<'a> {
        self.by_addon.get(addon).into_iter().flatten()
    }

    /// The addons that have any, in no order.
    pub fn addons(&self) -> impl Iterator<Item = &AddonId> {
        self.by_addon.keys()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&AddonId, &NodeName, &Stored<Instance>)> {
        let all = self.by_addon.iter();
        all.flat_map(|(addon, nodes)| nodes.iter().map(move |(node, instance)| (addon, node, instance)))
    }

    pub fn insert(&mut self, addon: AddonId, node: NodeName, instance: Stored<Instance>) {
        let mut nodes = self.by_addon.get(&addon).cloned().unwrap_or_default();
        nodes.insert(node, instance);
        self.by_addon.insert_mut(addon, nodes);
    }

    pub fn remove(&mut self, addon: &AddonId, node: &NodeName) {
        let Some(nodes) = self.by_addon.get_mut(addon) else { return };
        nodes.remove(node);
        if nodes.is_empty() {
            self.by_addon.remove_mut(addon);
        }
    }
}
