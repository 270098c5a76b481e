//! The planner: a pure function from a snapshot to the load order, each addon's standing, and who may start.
//! Any node can run it to explain the mesh. Only the elected coordinator's grants are written.

mod order;
mod placement;
mod standing;
pub mod sweep;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, HashSet};

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Grant, Instance, InstanceState, Role, Snapshot};

pub use self::order::Graph;
use self::placement::Placement;
pub use self::standing::{Standing, State};
pub use self::sweep::is_departing;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub order: Vec<AddonId>,
    pub standings: BTreeMap<AddonId, Standing>,
    pub grants: BTreeMap<AddonId, Grant>,
}

impl Plan {
    pub fn new(snapshot: &Snapshot) -> Self {
        let graph = Graph::new(snapshot);
        let serves = |id: &&AddonId| snapshot.instances_of(id).any(|(_, instance)| instance.state.serves());
        let serving: HashSet<&AddonId> = snapshot.records.keys().filter(serves).collect();
        let mut placement = Placement::new(snapshot);
        let mut plan = Self { order: graph.load_order(), ..Self::default() };
        // In load order, an addon's dependencies have their standing before it needs them.
        for id in &plan.order {
            let standing =
                Assessment { snapshot, graph: &graph, serving: &serving, earlier: &plan.standings }.of(id);
            plan.standings.insert(id.clone(), standing);
            let grant =
                placement.grant(id, |instance| instance.dependencies.iter().all(|it| serving.contains(it)));
            if grant != Grant::default() {
                plan.grants.insert(id.clone(), grant);
            }
        }
        plan
    }

    /// `addon`, then each dependency that explains the one before. The last is the root cause.
    pub fn chain<'a>(&'a self, addon: &'a AddonId) -> impl Iterator<Item = &'a AddonId> {
        let mut seen = HashSet::new();
        std::iter::successors(Some(addon), |id| self.standings.get(*id)?.cause())
            .take_while(move |id| seen.insert(*id))
    }

    /// Why `addon` is not ready, down to the root cause.
    pub fn reason(&self, addon: &AddonId) -> Option<String> {
        let standing = self.standings.get(addon).filter(|standing| standing.state() != State::Ready)?;
        let Some(next) = standing.cause() else { return Some(standing.to_string()) };
        let root = self.chain(addon).last()?;
        let via = if root == next { String::new() } else { format!(", which depends on {root}") };
        Some(match self.standings.get(root) {
            Some(cause) => format!("{standing}{via}, which is {}: {cause}", cause.state()),
            None => format!("{standing}{via}, which is not registered"),
        })
    }

    /// One sentence on `addon`, for operators and for callers.
    pub fn explain(&self, addon: &AddonId) -> String {
        match (self.standings.get(addon), self.reason(addon)) {
            (Some(standing), Some(reason)) => format!("{addon} is {}: {reason}", standing.state()),
            (Some(_), None) => format!("{addon} is ready"),
            (None, _) => format!("{addon} is not registered"),
        }
    }
}

struct Assessment<'a> {
    snapshot: &'a Snapshot,
    graph: &'a Graph<'a>,
    serving: &'a HashSet<&'a AddonId>,
    earlier: &'a BTreeMap<AddonId, Standing>,
}

impl Assessment<'_> {
    /// An addon stands as well as its best instance.
    fn of(&self, id: &AddonId) -> Standing {
        let instances = self.snapshot.instances_of(id);
        let rank = |instance: &Instance| match instance.state {
            InstanceState::Ready => 0,
            InstanceState::Degraded(_) => 1,
            InstanceState::Starting => 2,
            InstanceState::Down(_) => 3,
            InstanceState::Waiting => 4,
            InstanceState::Invalid(_) => 5,
            InstanceState::Stopping => 6,
        };
        let Some((node, best)) = instances.min_by_key(|(_, instance)| rank(instance)) else {
            return self.unoffered(id);
        };
        match &best.state {
            InstanceState::Ready => {
                let is_lost = |it: &&AddonId| {
                    !self.serving.contains(it) || matches!(self.earlier.get(*it), Some(Standing::Stranded(_)))
                };
                best.dependencies.iter().find(is_lost).cloned().map_or(Standing::Ready, Standing::Stranded)
            }
            InstanceState::Degraded(why) => Standing::Unwell(node.clone(), why.clone()),
            InstanceState::Starting => Standing::Starting(node.clone()),
            InstanceState::Waiting => self.waiting(id, best),
            InstanceState::Down(why) | InstanceState::Invalid(why) => {
                Standing::Failed(node.clone(), why.clone())
            }
            InstanceState::Stopping => Standing::Failed(node.clone(), "it is being stopped".to_owned()),
        }
    }

    fn waiting(&self, id: &AddonId, instance: &Instance) -> Standing {
        let mut unmet = instance.dependencies.iter().filter(|it| !self.serving.contains(it));
        let is_pending = |it: &&AddonId| self.earlier.get(*it).is_some_and(Standing::is_pending);
        if let Some(cycle) = unmet.clone().find_map(|dependency| self.graph.cycle(id, dependency)) {
            Standing::Cycle(cycle)
        } else if let Some(dependency) = unmet.clone().find(|it| !is_pending(it)) {
            Standing::Blocked(dependency.clone())
        } else if let Some(dependency) = unmet.next() {
            Standing::Following(dependency.clone())
        } else if self.snapshot.nodes.values().any(|node| node.roles.contains(&Role::Coordinator)) {
            Standing::Due
        } else {
            Standing::Uncoordinated
        }
    }

    fn unoffered(&self, id: &AddonId) -> Standing {
        let mut pairs = self.snapshot.records[id]
            .origins
            .iter()
            .flat_map(|origin| self.snapshot.nodes.iter().map(move |(name, node)| (origin, name, node)));
        pairs
            .find(|(origin, _, node)| {
                node.group == origin.group && node.unreadable.files.contains(&origin.file)
            })
            .map_or(Standing::Unoffered, |(origin, name, _)| {
                Standing::Unreadable(name.clone(), origin.file.clone())
            })
    }
}
