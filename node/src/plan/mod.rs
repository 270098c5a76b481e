//! The plan: a pure function from a snapshot to the load order, each addon's status, and who may start.
//! Any node can work it out to explain the mesh. Only the elected coordinator's grants are written.

mod assessment;
mod order;
mod placement;
mod planner;
mod status;
pub mod sweep;
#[cfg(test)]
pub mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Grant, Snapshot};

use self::assessment::Assessment;
pub use self::order::Graph;
use self::placement::Placement;
pub use self::planner::Planner;
pub use self::status::{AddonStatus, State};
pub use self::sweep::is_departing;
use hivemesh_registry::PersistentMap;

/// Cloning one is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub order: Arc<Vec<AddonId>>,
    pub statuses: PersistentMap<AddonId, AddonStatus>,
    /// An addon that has nothing to start or stop has none.
    pub grants: PersistentMap<AddonId, Grant>,
}

impl Plan {
    /// From scratch. A [`Planner`] gives the same plan, at the cost of what has changed.
    pub fn new(snapshot: &Snapshot) -> Self {
        let graph = Graph::new(snapshot);
        let order = graph.load_order();
        let mut placement = Placement::new(snapshot, &graph, snapshot.instances.addons());
        let mut plan = Self { order: order.clone(), ..Self::default() };
        for id in order.iter() {
            let status = Assessment { snapshot, graph: &graph, statuses: &plan.statuses, addon: id }.status();
            plan.statuses.insert_mut(id.clone(), status);
            plan.set_grant(id, placement.grant(id));
        }
        plan
    }

    /// Returns whether it has changed.
    fn set_grant(&mut self, addon: &AddonId, grant: Grant) -> bool {
        if grant == Grant::default() {
            return self.grants.remove_mut(addon);
        }
        let has_changed = self.grants.get(addon) != Some(&grant);
        if has_changed {
            self.grants.insert_mut(addon.clone(), grant);
        }
        has_changed
    }

    /// `addon`, then each dependency that explains the one before. The last is the root cause.
    pub fn chain<'a>(&'a self, addon: &'a AddonId) -> impl Iterator<Item = &'a AddonId> {
        let mut seen = HashSet::new();
        std::iter::successors(Some(addon), |id| self.statuses.get(*id)?.cause())
            .take_while(move |id| seen.insert(*id))
    }

    /// Why `addon` is not ready, down to the root cause.
    pub fn reason(&self, addon: &AddonId) -> Option<String> {
        let status = self.statuses.get(addon).filter(|status| status.state() != State::Ready)?;
        let Some(next) = status.cause() else { return Some(status.to_string()) };
        let root = self.chain(addon).last()?;
        let via = if root == next { String::new() } else { format!(", which depends on {root}") };
        Some(match self.statuses.get(root) {
            Some(cause) => format!("{status}{via}, which is {}: {cause}", cause.state()),
            None => format!("{status}{via}, which is not registered"),
        })
    }

    /// One sentence on `addon`, for operators and for callers.
    pub fn explain(&self, addon: &AddonId) -> String {
        match (self.statuses.get(addon), self.reason(addon)) {
            (Some(status), Some(reason)) => format!("{addon} is {}: {reason}", status.state()),
            (Some(_), None) => format!("{addon} is ready"),
            (None, _) => format!("{addon} is not registered"),
        }
    }
}

/// Whether the addon takes calls, and so lets its dependents start.
fn serves(snapshot: &Snapshot, addon: &AddonId) -> bool {
    snapshot.records.contains_key(addon)
        && snapshot.instances_of(addon).any(|(_, instance)| instance.state.serves())
}
