//! Decides who owns each name: publishers claim names in load order, and the last claim wins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use hivemesh_addon_sdk::Json;

use super::definition::{Checker, Rejected};
use super::version::Entries;
use super::{Composite, Definition, Entry, Publisher, Version};
use crate::mcp::List;

/// Entries in the order of their first claims.
#[derive(Default)]
pub struct Claims {
    entries: Vec<Entry>,
    positions: HashMap<Arc<str>, usize>,
}

impl Claims {
    /// The claims of `publishers`, which are in load order, on the names that are `wanted`.
    pub(super) fn of_list(list: List, publishers: &[Arc<Publisher>], wanted: impl Fn(&str) -> bool) -> Self {
        let mut claims = Self::default();
        for (place, publisher) in publishers.iter().enumerate() {
            let may_claim = |name: &str| wanted(name) && publisher.barring_name(list, name).is_none();
            let published = claims.publish(publisher, |version| version.entries(list), may_claim);
            for (index, name) in publisher.overrides.iter().enumerate() {
                if may_claim(name) && publisher.reserves(list, name) {
                    claims.claim(&name.as_str().into(), publisher, published + index);
                }
            }
            if place == 0 && list == List::Tools {
                for composite in composites(publishers, &wanted) {
                    claims.compose(composite, publisher);
                }
            }
        }
        claims
    }

    /// Claims the names that `entries_of` picks from each version. Returns how many there were to claim.
    fn publish(
        &mut self,
        publisher: &Arc<Publisher>,
        entries_of: impl Fn(&Version) -> &Entries,
        may_claim: impl Fn(&str) -> bool,
    ) -> usize {
        let mut rank = 0;
        for version in &publisher.versions {
            for (name, definition) in entries_of(version) {
                if may_claim(name) {
                    let entry = self.claim(name, publisher, rank);
                    entry.definition.get_or_insert_with(|| definition.clone());
                    if publisher.versions.len() > 1 {
                        entry.versions.push(version.digest.clone());
                    }
                }
                rank += 1;
            }
        }
        rank
    }

    /// A composite tool counts as built in, so contributing a command never takes a name from another addon.
    fn compose(&mut self, composite: Composite, built_in: &Arc<Publisher>) {
        let entry = self.claim(&composite.tool.as_str().into(), built_in, usize::MAX);
        if entry.definition.is_some() {
            return;
        }
        if let Some(text) = composite.definition(&|_| true) {
            let definition = Definition::new(List::Tools, text, Checker::Node);
            entry.definition = Some(definition.map(Arc::new).map_err(|rejected| rejected.why.into()));
        }
        entry.composite = Some(Box::new(composite));
    }

    fn claim(&mut self, name: &Arc<str>, publisher: &Arc<Publisher>, rank: usize) -> &mut Entry {
        let Some(&position) = self.positions.get(name) else {
            self.positions.insert(name.clone(), self.entries.len());
            return self.entries.push_mut(Entry::new(name, publisher, rank));
        };
        let entry = &mut self.entries[position];
        if !Arc::ptr_eq(&entry.publisher, publisher) {
            let mut earlier = std::mem::replace(entry, Entry::new(name, publisher, rank));
            entry.shadowed = std::mem::take(&mut earlier.shadowed);
            entry.shadowed.push(earlier);
        }
        entry
    }

    /// Adds parameters to a tool, if there is one. An extension that would make the tool invalid is refused.
    pub(super) fn extend_tool(&mut self, tool: &str, properties: &Json) -> Result<(), Rejected> {
        match self.positions.get(tool) {
            Some(&position) => self.entries[position].extend(properties),
            None => Ok(()),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.positions.get(name).map(|&position| &self.entries[position])
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(super) fn entries_mut(&mut self) -> &mut [Entry] {
        &mut self.entries
    }

    pub(super) fn into_entries(self) -> Vec<Entry> {
        self.entries
    }
}

fn composites(publishers: &[Arc<Publisher>], wanted: impl Fn(&str) -> bool) -> Vec<Composite> {
    let mut by_tool = BTreeMap::<String, Claims>::new();
    for publisher in publishers {
        let tools: BTreeSet<_> = publisher.composite_tools().collect();
        for tool in tools.into_iter().filter(|tool| wanted(tool) && publisher.may_claim(tool)) {
            by_tool.entry(tool.to_owned()).or_default().publish(
                publisher,
                |version| version.commands.get(tool).map_or(&[], |commands| commands),
                |command| publisher.may_claim(&format!("{tool}/{command}")),
            );
        }
    }
    by_tool.into_iter().map(|(tool, commands)| Composite { tool, commands }).collect()
}
