//! Which instances of an addon may run: all whose dependencies are ready or, under a cap, the best few.

use std::collections::HashMap;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Grant, Instance, InstanceState, NodeName, Snapshot};

pub struct Placement<'a> {
    snapshot: &'a Snapshot,
    /// Capped instances on each node. New ones go where there are fewest.
    load: HashMap<&'a NodeName, usize>,
}

impl<'a> Placement<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut load = HashMap::new();
        for ((_, node), instance) in &snapshot.instances {
            *load.entry(node).or_default() +=
                usize::from(instance.cap.is_some() && instance.state.is_placed());
        }
        Self { snapshot, load }
    }

    pub fn grant(&mut self, addon: &AddonId, may_start: impl Fn(&Instance) -> bool) -> Grant {
        let snapshot = self.snapshot;
        let is_eligible = |(node, instance): &(&NodeName, &Instance)| {
            let is_free = instance.state == InstanceState::Waiting && !snapshot.nodes[*node].draining;
            instance.state.is_placed() || (is_free && may_start(instance))
        };
        let mut candidates: Vec<_> = snapshot.instances_of(addon).filter(is_eligible).collect();
        let cap =
            candidates.iter().max_by_key(|(_, instance)| instance.generation).and_then(|(_, it)| it.cap);

        // What runs stays, then what was promised, so that planning again changes nothing.
        // An instance that keeps failing gives way to a standby.
        let promised = snapshot.grants.get(addon);
        let was_promised = |node| promised.is_some_and(|grant| grant.start.iter().any(|(it, _)| it == node));
        candidates.sort_by_key(|&(node, instance)| {
            let load = if instance.state.is_placed() { 0 } else { self.load[node] };
            let is_down = matches!(instance.state, InstanceState::Down(_));
            (is_down, !instance.state.is_placed(), !instance.state.serves(), !was_promised(node), load)
        });

        let mut grant = Grant::default();
        for (place, (node, instance)) in candidates.into_iter().enumerate() {
            if cap.is_some_and(|cap| place >= cap.get() as usize) {
                grant.standby.insert((node.clone(), instance.generation));
            } else if may_start(instance) {
                grant.start.insert((node.clone(), instance.generation));
                *self.load.entry(node).or_default() +=
                    usize::from(cap.is_some() && !instance.state.is_placed());
            }
        }
        grant
    }
}
