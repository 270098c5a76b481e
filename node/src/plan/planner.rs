//! Keeps a plan current from deltas. The order, the statuses and the grants are each updated only where a change
//! can reach them.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Delta, Snapshot};

use super::assessment::Assessment;
use super::placement::Placement;
use super::{Graph, Plan};

#[derive(Default)]
pub struct Planner {
    plan: Plan,
    graph: Graph,
    /// What each addon's instances depend on. During an edit that is not what its record says.
    dependencies: HashMap<AddonId, Vec<AddonId>>,
    /// The reverse of `dependencies`.
    dependents: HashMap<AddonId, HashSet<AddonId>>,
    /// Addons that have an instance with a cap.
    capped: HashSet<AddonId>,
    /// Addons that have an instance with a dependency that their record lacks. Any change may close a cycle with it.
    edited: HashSet<AddonId>,
}

impl Planner {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The addon's position in load order.
    pub fn place(&self, addon: &AddonId) -> Option<usize> {
        self.graph.place(addon)
    }

    /// `delta` leads to `snapshot` from the one of the last update.
    /// Returns the addons that have changed in `snapshot`, or whose status or grant has.
    pub fn update(&mut self, snapshot: &Snapshot, delta: &Delta) -> BTreeSet<AddonId> {
        let mut changed = match delta {
            Delta::Partial { addons, .. } => addons.clone(),
            Delta::Everything => {
                let known = self.plan.order.iter().chain(self.dependencies.keys());
                let current = snapshot.records.keys().chain(snapshot.instances.addons());
                known.chain(current).cloned().collect()
            }
        };
        let mut load_has_changed = false;
        for addon in &changed {
            let was_capped = self.capped.contains(addon);
            self.index_instances(snapshot, addon);
            load_has_changed |= was_capped || self.capped.contains(addon);
        }
        let affected = if !self.append_new_addons(snapshot, &changed) {
            self.update_order(snapshot, &changed);
            (0..self.plan.order.len()).collect()
        } else {
            let dependents = changed.iter().flat_map(|addon| self.dependents_of(addon));
            changed
                .iter()
                .chain(dependents)
                .chain(&self.edited)
                .filter_map(|addon| self.graph.place(addon))
                .collect()
        };
        self.update_grants(snapshot, &affected, load_has_changed, &mut changed);
        self.update_statuses(snapshot, affected, &mut changed);
        changed
    }

    fn dependents_of(&self, addon: &AddonId) -> impl Iterator<Item = &AddonId> + use<'_> {
        self.dependents.get(addon).into_iter().flatten()
    }

    fn index_instances(&mut self, snapshot: &Snapshot, addon: &AddonId) {
        for dependency in self.dependencies.remove(addon).unwrap_or_default() {
            if let Some(dependents) = self.dependents.get_mut(&dependency) {
                dependents.remove(addon);
                if dependents.is_empty() {
                    self.dependents.remove(&dependency);
                }
            }
        }
        self.capped.remove(addon);
        self.edited.remove(addon);
        let recorded = snapshot.records.get(addon).map_or(&[][..], |record| &record.identity.dependencies);
        for (_, instance) in snapshot.instances_of(addon) {
            self.dependencies.entry(addon.clone()).or_default().extend_from_slice(&instance.dependencies);
            for dependency in &instance.dependencies {
                self.dependents.entry(dependency.clone()).or_default().insert(addon.clone());
            }
            if instance.dependencies.iter().any(|dependency| !recorded.contains(dependency)) {
                self.edited.insert(addon.clone());
            }
            if instance.cap.is_some() {
                self.capped.insert(addon.clone());
            }
        }
    }

    /// Returns whether that was all that the graph needed.
    fn append_new_addons(&mut self, snapshot: &Snapshot, changed: &BTreeSet<AddonId>) -> bool {
        let outdated = changed.iter().filter(|addon| self.graph.is_outdated_by(snapshot, addon));
        let records: Option<Vec<_>> = outdated.map(|addon| snapshot.records.get(addon)).collect();
        let Some(mut records) = records else { return false };
        records.sort_by_key(|record| record.stamp());
        let is_current = records.into_iter().all(|record| self.graph.append(record));
        self.plan.order = self.graph.load_order().clone();
        is_current
    }

    fn update_order(&mut self, snapshot: &Snapshot, changed: &BTreeSet<AddonId>) {
        self.graph = Graph::new(snapshot);
        self.plan.order = self.graph.load_order().clone();
        for removed in changed.iter().filter(|addon| !snapshot.records.contains_key(*addon)) {
            self.plan.statuses.remove_mut(removed);
            self.plan.grants.remove_mut(removed);
        }
    }

    /// `affected` are places in load order. Capped addons share the nodes, so if one is affected, all are.
    fn update_grants(
        &mut self,
        snapshot: &Snapshot,
        affected: &BTreeSet<usize>,
        load_has_changed: bool,
        changed: &mut BTreeSet<AddonId>,
    ) {
        let order = self.plan.order.clone();
        let mut places = affected.clone();
        let has_capped =
            load_has_changed || affected.iter().any(|&place| self.capped.contains(&order[place]));
        let capped: Vec<_> = if has_capped { self.capped.iter().collect() } else { Vec::new() };
        places.extend(capped.iter().filter_map(|addon| self.graph.place(addon)));
        let mut placement = Placement::new(snapshot, &self.graph, capped.into_iter());
        for place in places {
            let addon = &order[place];
            if self.plan.set_grant(addon, placement.grant(addon)) {
                changed.insert(addon.clone());
            }
        }
    }

    /// Goes in load order, so that an addon's dependencies have their status before it needs them.
    fn update_statuses(
        &mut self,
        snapshot: &Snapshot,
        mut affected: BTreeSet<usize>,
        changed: &mut BTreeSet<AddonId>,
    ) {
        let order = self.plan.order.clone();
        while let Some(place) = affected.pop_first() {
            let addon = &order[place];
            let status =
                Assessment { snapshot, graph: &self.graph, statuses: &self.plan.statuses, addon }.status();
            if self.plan.statuses.get(addon) != Some(&status) {
                self.plan.statuses.insert_mut(addon.clone(), status);
                changed.insert(addon.clone());
                let dependents =
                    self.dependents_of(addon).filter_map(|dependent| self.graph.place(dependent));
                affected.extend(dependents.filter(|&dependent| dependent > place));
            }
        }
    }
}
