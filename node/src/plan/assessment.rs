//! Works out the status of one addon.

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Instance, InstanceState, PersistentMap, Role, Snapshot};

use super::{AddonStatus, Graph, serves};

pub struct Assessment<'a> {
    pub snapshot: &'a Snapshot,
    pub graph: &'a Graph,
    /// Must be current for the addons that come earlier in load order.
    pub statuses: &'a PersistentMap<AddonId, AddonStatus>,
    pub addon: &'a AddonId,
}

impl Assessment<'_> {
    /// An addon has the status of its best instance.
    pub fn status(&self) -> AddonStatus {
        let instances = self.snapshot.instances_of(self.addon);
        let Some((node, best)) = instances.min_by_key(|(_, instance)| rank(&instance.state)) else {
            return self.without_instance();
        };
        match &best.state {
            InstanceState::Ready => {
                match best.dependencies.iter().find(|dependency| self.is_lost(dependency)) {
                    Some(dependency) => AddonStatus::DependencyLost(dependency.clone()),
                    None => AddonStatus::Ready,
                }
            }
            InstanceState::Degraded(why) => AddonStatus::Degraded(node.clone(), why.clone()),
            InstanceState::Starting => AddonStatus::Starting(node.clone()),
            InstanceState::Waiting => self.waiting(best),
            InstanceState::Down(why) | InstanceState::Invalid(why) => {
                AddonStatus::Failed(node.clone(), why.clone())
            }
            InstanceState::Stopping => AddonStatus::Failed(node.clone(), "it is being stopped".to_owned()),
        }
    }

    /// A dependency that comes later is part of a cycle or of an edit, and its status does not count.
    fn status_of_earlier(&self, dependency: &AddonId) -> Option<&AddonStatus> {
        if self.graph.place(dependency)? >= self.graph.place(self.addon)? {
            return None;
        }
        self.statuses.get(dependency)
    }

    fn is_lost(&self, dependency: &AddonId) -> bool {
        !serves(self.snapshot, dependency)
            || matches!(self.status_of_earlier(dependency), Some(AddonStatus::DependencyLost(_)))
    }

    fn waiting(&self, instance: &Instance) -> AddonStatus {
        let unmet: Vec<_> =
            instance.dependencies.iter().filter(|dependency| !serves(self.snapshot, dependency)).collect();
        let is_pending = |dependency| self.status_of_earlier(dependency).is_some_and(AddonStatus::is_pending);
        let cycle_through = |dependency| self.graph.cycle_of_instance(self.snapshot, self.addon, dependency);
        if let Some(cycle) = instance.dependencies.iter().find_map(cycle_through) {
            AddonStatus::Cycle(cycle)
        } else if let Some(&dependency) = unmet.iter().find(|dependency| !is_pending(dependency)) {
            AddonStatus::BlockedBy(dependency.clone())
        } else if let Some(&dependency) = unmet.first() {
            AddonStatus::WaitingFor(dependency.clone())
        } else if self.snapshot.nodes.values().any(|node| node.roles.contains(&Role::Coordinator)) {
            AddonStatus::AboutToStart
        } else {
            AddonStatus::NoCoordinator
        }
    }

    fn without_instance(&self) -> AddonStatus {
        for origin in &self.snapshot.records[self.addon].origins {
            for (name, node) in &self.snapshot.nodes {
                if node.group == origin.group && node.unreadable.holds(self.addon, &origin.file) {
                    return AddonStatus::Unreadable(name.clone(), origin.file.clone());
                }
            }
        }
        AddonStatus::NotOffered
    }
}

/// The best comes first.
fn rank(state: &InstanceState) -> u8 {
    match state {
        InstanceState::Ready => 0,
        InstanceState::Degraded(_) => 1,
        InstanceState::Starting => 2,
        InstanceState::Down(_) => 3,
        InstanceState::Waiting => 4,
        InstanceState::Invalid(_) => 5,
        InstanceState::Stopping => 6,
    }
}
