//! A front's immutable table from names to the addons that own them. It is a pure function of its publishers,
//! so every front that has the same snapshot has the same catalog.

pub mod composite;
mod definition;
mod entry;
mod publisher;

mod shared;
mod table;
#[cfg(test)]
mod tests;
mod version;

use std::collections::{BTreeMap, BTreeSet};

pub use composite::Composite;
pub use definition::Definition;
pub use entry::Entry;
use hivemesh_addon_sdk::{AddonId, Method, SchemaExtension, json, uri_template};
pub use publisher::{Publisher, Versions, barred};
use shared::Shared;
pub use table::Table;
pub use version::Version;

use crate::mcp::List;
use crate::telemetry::audit;

/// A longer URI is matched against no template.
const LONGEST_URI: usize = 64 << 10;

pub struct Catalog {
    /// In load order, built-in tools first.
    pub publishers: Vec<Publisher>,
    tables: [Table; 4],
    pub shared: Shared,
    /// What was left out, and whose it is.
    pub problems: Vec<(AddonId, String)>,
}

/// Who answers for a name.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub addon: &'a AddonId,
    /// `None` for a URI that no list has.
    pub entry: Option<&'a Entry>,
}

impl<'a> Owner<'a> {
    /// For a URI that a template matches, that template.
    pub fn listed_as(self, name: &'a str) -> &'a str {
        self.entry.map_or(name, |entry| &entry.name)
    }
}

impl Catalog {
    pub fn new(publishers: Vec<Publisher>) -> Self {
        let versions = || publishers.iter().flat_map(|publisher| &publisher.versions);
        let table = |list| Table::with_capacity(list, versions().map(|it| it.entries(list).len()).sum());
        let (mut tables, mut problems) = (List::ALL.map(table), Vec::new());
        let mut composites = Some(composites(&publishers, &mut problems));
        for (place, publisher) in publishers.iter().enumerate() {
            for (list, table) in List::ALL.into_iter().zip(&mut tables) {
                table.publish(
                    place,
                    publisher,
                    |version| version.entries(list),
                    |name| {
                        let hidden = publisher.would_hide(list, name);
                        may_claim(publisher, name, &mut problems)
                            && hidden.is_none_or(|command| may_claim(publisher, command, &mut problems))
                    },
                );
                table.reserve(place, publisher);
            }
            composites
                .take()
                .into_iter()
                .flatten()
                .for_each(|it| tables[List::Tools as usize].compose(it, publisher));
        }
        for (publisher, version) in publishers.iter().filter_map(|it| Some((it, it.versions.first()?))) {
            problems.extend(version.problems.iter().map(|problem| (publisher.id.clone(), problem.clone())));
            for SchemaExtension { tool, properties } in &version.rest.schema_extensions {
                if may_claim(publisher, tool, &mut problems)
                    && let Err(why) = tables[List::Tools as usize].extend(tool, properties)
                {
                    problems.push((
                        publisher.id.clone(),
                        format!("its extension of {tool:?} is left out: {why}"),
                    ));
                }
            }
        }
        Self { shared: Shared::new(&publishers), publishers, tables, problems }
    }

    pub fn table(&self, list: List) -> &Table {
        &self.tables[list as usize]
    }

    pub fn owner(&self, method: Method, name: &str) -> Option<Owner<'_>> {
        let entry = match method {
            Method::CallTool => self.table(List::Tools).get(name),
            Method::GetPrompt | Method::CompletePrompt => self.table(List::Prompts).get(name),
            Method::CompleteResource => self.table(List::Templates).get(name).or_else(|| self.resource(name)),
            Method::ReadResource | Method::Subscribe => match self.resource(name) {
                None => return self.unlisted_resource(name).map(|addon| Owner { addon, entry: None }),
                entry => entry,
            },
            Method::Abandon | Method::CallFunction => None,
        };
        entry.map(|entry| Owner { addon: &entry.owner, entry: Some(entry) })
    }

    /// By exact match, then by the template of the addon that is last in load order. A protected template comes first.
    fn resource(&self, uri: &str) -> Option<&Entry> {
        let templates = self.table(List::Templates).entries().iter().filter(|_| uri.len() <= LONGEST_URI);
        let matching = templates.filter(|entry| {
            uri_template::matches(&entry.name, uri) && self.publishers[entry.place].may_claim(uri)
        });
        let is_free = |entry: &Entry| {
            let publisher = &self.publishers[entry.place];
            publisher.barred.is_empty() || matching.clone().all(|it| publisher.may_claim(&it.name))
        };
        let exact = self.table(List::Resources).get(uri).filter(|entry| is_free(entry));
        exact.or_else(|| matching.clone().max_by_key(|entry| (is_free(entry), entry.place)))
    }

    /// Tools return links to resources that no list has. Such a URI goes to the last addon that lists its scheme.
    fn unlisted_resource(&self, uri: &str) -> Option<&AddonId> {
        let scheme = &uri[..=uri.find(':')?];
        let listed =
            [List::Resources, List::Templates].into_iter().flat_map(|list| self.table(list).entries());
        listed
            .filter(|entry| entry.name.starts_with(scheme) && self.publishers[entry.place].may_claim(uri))
            .max_by_key(|entry| entry.place)
            .map(|entry| &entry.owner)
    }

    /// Logs each override, and each definition that is left out, that `before` did not have.
    pub fn log_news_since(&self, before: &Self) {
        for (addon, problem) in self.problems.iter().filter(|problem| !before.problems.contains(problem)) {
            tracing::warn!("{addon}: {problem}");
            audit::record("left_out", || json!({"addon": addon, "reason": problem}));
        }
        for list in List::ALL {
            for entry in self.table(list).entries() {
                let is_old =
                    |old: &Entry| old.stack().map(|it| &it.owner).eq(entry.stack().map(|it| &it.owner));
                if let Some(shadowed) = entry
                    .shadowed
                    .last()
                    .map(|it| &it.owner)
                    .filter(|_| !before.table(list).get(&entry.name).is_some_and(is_old))
                {
                    audit::record(
                        "override",
                        || json!({"addon": entry.owner, "kind": list.noun(), "name": entry.name, "shadows": entry.shadows()}),
                    );
                    tracing::info!(
                        "{} overrides the {} {:?} of {shadowed}",
                        entry.owner,
                        list.noun(),
                        entry.name
                    );
                }
            }
        }
    }

    /// Every addon's advice for the model, in load order, each under its addon's id.
    pub fn instructions(&self, wanted: impl Fn(&AddonId) -> bool) -> Option<String> {
        let mut sections = Vec::new();
        for publisher in self.publishers.iter().filter(|publisher| publisher.listed) {
            let advice = publisher.versions.first().and_then(|version| version.rest.instructions.as_deref());
            if let Some(advice) = advice.filter(|_| wanted(&publisher.id)) {
                sections.push(format!("# {}\n\n{advice}", publisher.id));
            }
        }
        (!sections.is_empty()).then(|| sections.join("\n\n"))
    }
}

fn may_claim(publisher: &Publisher, name: &str, problems: &mut Vec<(AddonId, String)>) -> bool {
    let may = publisher.may_claim(name);
    problems.extend(
        (!may).then(|| {
            (publisher.id.clone(), format!("{name:?} is protected, so it may not own or extend that"))
        }),
    );
    may
}

fn composites(publishers: &[Publisher], problems: &mut Vec<(AddonId, String)>) -> Vec<Composite> {
    let mut tables = BTreeMap::new();
    for (place, publisher) in publishers.iter().enumerate() {
        for tool in publisher.versions.iter().flat_map(|it| it.commands.keys()).collect::<BTreeSet<_>>() {
            if may_claim(publisher, tool, problems) {
                let commands =
                    tables.entry(tool.clone()).or_insert_with(|| Table::with_capacity(List::Tools, 0));
                let may = |command: &str| may_claim(publisher, &format!("{tool}/{command}"), problems);
                commands.publish(
                    place,
                    publisher,
                    |version| version.commands.get(tool).map_or(&[], |all| all),
                    may,
                );
            }
        }
    }
    tables.into_iter().map(|(tool, commands)| Composite { tool, commands }).collect()
}
