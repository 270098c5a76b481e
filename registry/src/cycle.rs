//! Finds the cycle that a new dependency would close. Load order ignores every dependency in a cycle, so one that
//! got into the records would undo the order of the addons that run.

use std::collections::{HashMap, VecDeque};

use hivemesh_addon_core::AddonId;

use crate::{Instance, Snapshot};

impl Snapshot {
    /// The shortest cycle that leaves `addon` by way of `dependency`. It starts and ends with `addon`. Edits that are
    /// not in the records yet count too, or two that are saved together could each close a half.
    pub fn cycle_closed_by(&self, addon: &AddonId, dependency: &AddonId) -> Option<Vec<AddonId>> {
        self.cycle_with(addon, dependency, |_| &[])
    }

    /// `offered` gives the dependencies of an addon's offer that is not written yet.
    pub(crate) fn cycle_with<'a, 'b: 'a>(
        &'a self,
        addon: &'a AddonId,
        dependency: &'a AddonId,
        offered: impl Fn(&AddonId) -> &'b [AddonId],
    ) -> Option<Vec<AddonId>> {
        let mut reached_from = HashMap::from([(dependency, addon)]);
        let mut queue = VecDeque::from([dependency]);
        while !reached_from.contains_key(addon) {
            let current = queue.pop_front()?;
            for next in self.present_and_coming_dependencies(current).chain(offered(current)) {
                reached_from.entry(next).or_insert_with(|| {
                    queue.push_back(next);
                    current
                });
            }
        }
        let mut cycle = vec![addon.clone()];
        let mut current = reached_from[addon];
        while current != addon {
            cycle.push(current.clone());
            current = reached_from[current];
        }
        cycle.push(addon.clone());
        cycle.reverse();
        Some(cycle)
    }

    fn present_and_coming_dependencies<'a>(
        &'a self,
        addon: &AddonId,
    ) -> impl Iterator<Item = &'a AddonId> + use<'a> {
        let record = self.records.get(addon);
        let in_effect = record.and_then(|record| record.history.last());
        let is_superseded = move |instance: &Instance| {
            instance.identity.as_ref().is_some_and(|rank| Some(&rank.published) < in_effect)
        };
        let instances = self.instances_of(addon).filter(move |(_, instance)| !is_superseded(instance));
        let recorded = record.into_iter().flat_map(|record| &record.identity.dependencies);
        recorded.chain(instances.flat_map(|(_, instance)| &instance.dependencies))
    }
}
