//! A front's immutable table from names to the addons that own them. It is a pure function of its publishers,
//! so every front that has the same snapshot has the same catalog.

mod claims;
pub mod composite;
mod definition;
mod entry;
mod extensions;
mod publisher;
mod table;
#[cfg(test)]
mod tests;
mod update;
mod version;

use std::collections::BTreeMap;
use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Method, uri_template};

pub use self::composite::Composite;
pub use self::definition::Definition;
pub use self::entry::Entry;
use self::extensions::Extensions;
use self::publisher::Places;
pub use self::publisher::{Publisher, VersionCache, barred};
pub use self::table::Table;
pub use self::version::Version;
use crate::mcp::{List, resource_alias};

/// A longer URI is matched against no template.
const MAX_URI_LENGTH: usize = 64 << 10;

#[derive(Clone)]
pub struct Catalog {
    /// In load order, built-in tools first.
    pub publishers: Vec<Arc<Publisher>>,
    places: Arc<Places>,
    /// The publishers that add commands or parameters to others' tools.
    shapers: Vec<Arc<Publisher>>,
    /// By [`List`].
    tables: [Arc<Table>; 4],
    pub extensions: Arc<Extensions>,
    /// Of publishers, whatever the others publish.
    own_problems: Vec<Problem>,
    /// Of the parameters that publishers add to each other's tools.
    extension_problems: Vec<Problem>,
}

/// Something that an addon publishes, and that is left out.
#[derive(Clone)]
struct Problem {
    publisher: Arc<Publisher>,
    text: Arc<str>,
}

/// Who answers for a name.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub addon: &'a AddonId,
    /// `None` for a URI that no list has.
    pub entry: Option<&'a Arc<Entry>>,
}

impl<'a> Owner<'a> {
    /// For a URI that a template matches, that template.
    pub fn listed_as(self, name: &'a str) -> &'a str {
        self.entry.map_or(name, |entry| &entry.name)
    }
}

impl Catalog {
    pub fn table(&self, list: List) -> &Table {
        &self.tables[list as usize]
    }

    /// For each addon, a sentence on each of its definitions that is left out.
    pub fn problems_by_addon(&self) -> BTreeMap<&AddonId, Vec<String>> {
        let mut by_addon = BTreeMap::<_, Vec<_>>::new();
        for Problem { publisher, text } in self.problems() {
            by_addon.entry(&publisher.id).or_default().push(text.to_string());
        }
        by_addon
    }

    fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.own_problems.iter().chain(&self.extension_problems)
    }

    pub fn owner(&self, method: Method, name: &str) -> Option<Owner<'_>> {
        let entry = match method {
            Method::CallTool => self.table(List::Tools).get(name),
            Method::GetPrompt | Method::CompletePrompt => self.table(List::Prompts).get(name),
            Method::CompleteResource => self.table(List::Templates).get(name).or_else(|| self.resource(name)),
            Method::ReadResource | Method::Subscribe
                if let Some(original) = resource_alias::original(name) =>
            {
                self.aliased_resource(name, original)
            }
            Method::ReadResource | Method::Subscribe => match self.resource(name) {
                None => return self.unlisted_resource(name).map(|addon| Owner { addon, entry: None }),
                entry => entry,
            },
            Method::Abandon | Method::CallFunction => None,
        };
        entry.map(|entry| Owner { addon: &entry.owner, entry: Some(entry) })
    }

    /// By exact match, then by the template of the addon that is last in load order. A protected template comes first.
    fn resource(&self, uri: &str) -> Option<&Arc<Entry>> {
        let templates = if uri.len() <= MAX_URI_LENGTH { self.table(List::Templates).entries() } else { &[] };
        let matching = templates.iter().filter(|template| {
            uri_template::matches(&template.name, uri) && template.publisher.may_claim(uri)
        });
        let respects_protection = |entry: &Entry| {
            let publisher = &entry.publisher;
            publisher.barred.is_empty()
                || matching.clone().all(|template| publisher.may_claim(&template.name))
        };
        if let Some(exact) = self.table(List::Resources).get(uri)
            && respects_protection(exact)
        {
            return Some(exact);
        }
        matching.clone().max_by_key(|entry| (respects_protection(entry), self.places.get(&entry.publisher)))
    }

    /// The alias of a template must not lead past an addon that has overridden one of the template's resources.
    fn aliased_resource(&self, alias: &str, original: &str) -> Option<&Arc<Entry>> {
        let is_overridden =
            self.resource(original).is_none_or(|owner| !owner.publisher.shares_no_resources());
        self.resource(alias).filter(|entry| !is_overridden && resource_alias::original(&entry.name).is_some())
    }

    /// Tools return links to resources that no list has. Such a URI goes to the last addon that lists its scheme.
    fn unlisted_resource(&self, uri: &str) -> Option<&AddonId> {
        let scheme = &uri[..=uri.find(':')?];
        let listed =
            self.table(List::Resources).entries().iter().chain(self.table(List::Templates).entries());
        listed
            .filter(|entry| entry.name.starts_with(scheme) && entry.publisher.may_claim(uri))
            .max_by_key(|entry| self.places.get(&entry.publisher))
            .map(|entry| &entry.owner)
    }

    /// Every addon's advice for the model, in load order, each under its addon's id.
    pub fn instructions(&self, wanted: impl Fn(&AddonId) -> bool) -> Option<String> {
        let mut sections = Vec::new();
        for publisher in self.publishers.iter().filter(|publisher| publisher.listed) {
            if let Some(advice) = publisher.latest().and_then(|version| version.rest.instructions.as_ref())
                && wanted(&publisher.id)
            {
                sections.push(format!("# {}\n\n{advice}", publisher.id));
            }
        }
        (!sections.is_empty()).then(|| sections.join("\n\n"))
    }
}
