//! Which instances of an addon may run: all whose dependencies are ready or, under a cap, the best few.
//! The cap is the manifest's `instances`.

use std::collections::{BTreeSet, HashMap};

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Grant, Instance, InstanceState, NodeName, Snapshot};

use super::{Graph, serves};

pub struct Placement<'a> {
    snapshot: &'a Snapshot,
    graph: &'a Graph,
    /// Capped instances on each node. New ones go where there are fewest.
    load: HashMap<&'a NodeName, usize>,
}

/// Instances under a cap are taken from the least. Each field breaks the ties of the one before.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    /// An instance that keeps failing gives way to a standby.
    is_down: bool,
    /// What has been started stays.
    is_not_placed: bool,
    is_not_serving: bool,
    /// So does what has been granted, so that planning again changes nothing.
    is_not_granted: bool,
    node_load: usize,
}

impl<'a> Placement<'a> {
    /// To place a capped addon, `addons` must include every capped one.
    pub fn new<'b>(
        snapshot: &'a Snapshot,
        graph: &'a Graph,
        addons: impl Iterator<Item = &'b AddonId>,
    ) -> Self {
        let mut load = HashMap::new();
        for addon in addons.collect::<BTreeSet<_>>() {
            for (node, instance) in snapshot.instances_of(addon) {
                if instance.cap.is_some() && instance.state.is_placed() {
                    *load.entry(node).or_default() += 1;
                }
            }
        }
        Self { snapshot, graph, load }
    }

    /// Capped addons must be placed in load order, as each adds to the load of its nodes.
    pub fn grant(&mut self, addon: &AddonId) -> Grant {
        let Self { snapshot, graph, .. } = *self;
        // An edit that closed a cycle would undo the order of the addons that run.
        let is_met =
            |id: &AddonId| serves(snapshot, id) && graph.cycle_of_instance(snapshot, addon, id).is_none();
        let may_start = |instance: &Instance| instance.dependencies.iter().all(is_met);
        let is_candidate = |(node, instance): &(&NodeName, &Instance)| {
            let is_free = instance.state == InstanceState::Waiting && !snapshot.nodes[*node].draining;
            instance.state.is_placed() || (is_free && may_start(instance))
        };
        let mut candidates: Vec<_> = snapshot.instances_of(addon).filter(is_candidate).collect();
        let newest = candidates.iter().max_by_key(|(_, instance)| instance.generation);
        let cap = newest.and_then(|(_, instance)| instance.cap);
        candidates.sort_by_key(|(node, instance)| self.preference(addon, node, instance));

        let mut grant = Grant::default();
        for (position, (node, instance)) in candidates.into_iter().enumerate() {
            if cap.is_some_and(|cap| position >= cap.get() as usize) {
                grant.standby.insert((node.clone(), instance.generation));
            } else if may_start(instance) {
                grant.start.insert((node.clone(), instance.generation));
                if cap.is_some() && !instance.state.is_placed() {
                    *self.load.entry(node).or_default() += 1;
                }
            }
        }
        grant
    }

    fn preference(&self, addon: &AddonId, node: &NodeName, instance: &Instance) -> Preference {
        let state = &instance.state;
        Preference {
            is_down: matches!(state, InstanceState::Down(_)),
            is_not_placed: !state.is_placed(),
            is_not_serving: !state.serves(),
            is_not_granted: !self.snapshot.grants.get(addon).is_some_and(|grant| grant.starts_on(node)),
            node_load: if state.is_placed() { 0 } else { self.load.get(node).copied().unwrap_or(0) },
        }
    }
}
