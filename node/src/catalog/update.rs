//! Makes a catalog from the one before it. Only the names of publishers that have changed are decided again.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use hivemesh_addon_sdk::{SchemaExtension, json};

use super::claims::Claims;
use super::extensions::Extensions;
use super::publisher::Places;
use super::{Catalog, Entry, Problem, Publisher, Table};
use crate::mcp::{List, resource_alias};
use crate::telemetry::audit;

/// The names that an update has decided again, by [`List`].
#[derive(Default)]
pub struct ChangedNames([HashSet<Arc<str>>; 4]);

impl Catalog {
    pub fn empty() -> Self {
        Self {
            publishers: Vec::new(),
            places: Arc::default(),
            shapers: Vec::new(),
            tables: List::ALL.map(|list| Arc::new(Table::empty(list))),
            extensions: Arc::default(),
            own_problems: Vec::new(),
            extension_problems: Vec::new(),
        }
    }

    pub fn new(publishers: impl IntoIterator<Item = Publisher>) -> Self {
        Self::empty().updated(publishers.into_iter().map(Arc::new).collect()).0
    }

    /// A publisher has not changed if it is the very same value. The first owns the composite tools, and must
    /// be the same in every update.
    pub fn updated(&self, publishers: Vec<Arc<Publisher>>) -> (Self, ChangedNames) {
        let places = Arc::new(Places::new(&publishers));
        let changed = self.changed_publishers(&publishers, &places);
        let is_new = |publisher: &&Arc<Publisher>| self.places.get(publisher).is_none();
        let new_shapers = changed.iter().filter(is_new).filter(|publisher| publisher.shapes_other_tools());
        let shapers = self.shapers.iter().filter(|old| places.get(old).is_some()).chain(new_shapers);
        let mut catalog = Self {
            shapers: shapers.cloned().collect(),
            publishers,
            places,
            tables: self.tables.clone(),
            extensions: self.extensions.clone(),
            own_problems: self.own_problems.clone(),
            extension_problems: self.extension_problems.clone(),
        };

        let mut names = ChangedNames::default();
        for list in List::ALL {
            let names = &mut names.0[list as usize];
            let claimed = changed.iter().flat_map(|publisher| publisher.names(list));
            names.extend(claimed.filter(|name| resource_alias::original(name).is_none()));
            if list == List::Tools {
                // Whether an extension is valid depends on every claim on its tool.
                let extensions = catalog.shapers.iter().flat_map(|publisher| publisher.schema_extensions());
                names.extend(extensions.map(|extension| extension.tool.as_str().into()));
                catalog.extension_problems.clear();
            }
            if !names.is_empty() {
                catalog.decide(list, names, &changed);
            }
        }
        if changed.iter().any(|publisher| Extensions::has_some_of(publisher)) {
            catalog.extensions = Arc::new(Extensions::new(&catalog.publishers));
        }
        catalog.own_problems.retain(|problem| catalog.places.get(&problem.publisher).is_some());
        for publisher in changed.iter().filter(is_new) {
            let problems = publisher.problems().into_iter();
            catalog
                .own_problems
                .extend(problems.map(|text| Problem { publisher: publisher.clone(), text: text.into() }));
        }
        (catalog, names)
    }

    /// Those that have come, gone or moved. All others are in the same order as before.
    fn changed_publishers(&self, publishers: &[Arc<Publisher>], places: &Places) -> Vec<Arc<Publisher>> {
        let mut changed: Vec<_> =
            self.publishers.iter().filter(|old| places.get(old).is_none()).cloned().collect();
        let mut last_kept = None;
        for publisher in publishers {
            match self.places.get(publisher) {
                Some(old_place) if last_kept.is_none_or(|last| old_place > last) => {
                    last_kept = Some(old_place)
                }
                _ => changed.push(publisher.clone()),
            }
        }
        changed
    }

    fn decide(&mut self, list: List, names: &HashSet<Arc<str>>, changed: &[Arc<Publisher>]) {
        let claimants = self.claimants(list, names, changed);
        let mut claims = Claims::of_list(list, &claimants, |name| names.contains(name));
        if list == List::Tools {
            self.extend_tools(&mut claims, &claimants);
        }
        let table = self.table(list).updated(names, claims.into_entries(), self.places.clone());
        self.tables[list as usize] = Arc::new(table);
    }

    fn extend_tools(&mut self, claims: &mut Claims, publishers: &[Arc<Publisher>]) {
        for publisher in publishers {
            for SchemaExtension { tool, properties } in publisher.schema_extensions() {
                if publisher.may_claim(tool)
                    && let Err(why) = claims.extend_tool(tool, properties)
                {
                    let text = format!("its extension of {tool:?} is left out: {why}").into();
                    self.extension_problems.push(Problem { publisher: Arc::clone(publisher), text });
                }
            }
        }
    }

    /// Every publisher that may have a part in one of `names`, in load order.
    fn claimants(
        &self,
        list: List,
        names: &HashSet<Arc<str>>,
        changed: &[Arc<Publisher>],
    ) -> Vec<Arc<Publisher>> {
        let earlier_claims =
            names.iter().filter_map(|name| self.table(list).get(name)).flat_map(|entry| entry.stack());
        let mut claimants: Vec<_> = earlier_claims.map(|claim| &claim.publisher).chain(changed).collect();
        if list == List::Tools {
            claimants.extend(self.publishers.first().into_iter().chain(&self.shapers));
        }
        let places: BTreeSet<_> =
            claimants.into_iter().filter_map(|claimant| self.places.get(claimant)).collect();
        places.into_iter().map(|place| self.publishers[place].clone()).collect()
    }

    /// Logs each override, and each definition that is left out, that `before` did not have.
    pub fn log_changes(&self, before: &Self, names: &ChangedNames) {
        let known: HashSet<_> = before.problems().map(|old| (&old.publisher.id, &old.text)).collect();
        for Problem { publisher, text } in self.problems() {
            if !known.contains(&(&publisher.id, text)) {
                tracing::warn!("{}: {text}", publisher.id);
                audit::record("left_out", || json!({"addon": publisher.id, "reason": text}));
            }
        }
        for list in List::ALL {
            let entries = names.0[list as usize].iter().filter_map(|name| self.table(list).get(name));
            let mut overrides: Vec<_> = entries.filter(|entry| !entry.shadowed.is_empty()).collect();
            overrides.sort_by_key(|entry| &entry.name);
            for entry in overrides {
                if !before.table(list).get(&entry.name).is_some_and(|old| has_same_owners(old, entry)) {
                    log_override(list, entry);
                }
            }
        }
    }
}

fn has_same_owners(one: &Entry, other: &Entry) -> bool {
    one.stack().map(|claim| &claim.owner).eq(other.stack().map(|claim| &claim.owner))
}

fn log_override(list: List, entry: &Entry) {
    let Entry { name, owner, .. } = entry;
    let kind = list.noun();
    audit::record(
        "override",
        || json!({"addon": owner, "kind": kind, "name": name, "shadows": entry.shadows()}),
    );
    if let Some(shadowed) = entry.shadowed.last() {
        tracing::info!("{owner} overrides the {kind} {name:?} of {}", shadowed.owner);
    }
}
