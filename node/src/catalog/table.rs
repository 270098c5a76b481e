//! The names of one list, each with its owner: the last publisher in load order.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, OnceLock};

use hivemesh_addon_sdk::{AddonId, Error, Json, Object, Result};
use hivemesh_registry::Digest;

use super::version::Checked;
use super::{Definition, Publisher};
use crate::mcp::{List, Revision};

const PAGE: usize = 2000;

pub struct Entry {
    pub name: Arc<str>,
    pub owner: AddonId,
    /// `None` for a name that is only reserved by `overrides`.
    pub definition: Option<Checked>,
    /// The owner's versions that have the name, if it has several.
    pub versions: Vec<Digest>,
    /// The addons that it overrides, in load order.
    pub shadows: Vec<AddonId>,
    listed: bool,
    /// The owner's place in load order.
    pub(super) place: usize,
}

impl Entry {
    pub fn is_built_in(&self) -> bool {
        self.place == 0
    }

    /// The definition that clients are shown.
    pub fn listing(&self) -> Option<&Arc<Definition>> {
        self.definition.as_ref()?.as_ref().ok().filter(|_| self.listed)
    }
}

/// A name keeps the position that its first publisher gave it, so an override moves nothing.
pub struct Table {
    list: List,
    entries: Vec<Entry>,
    positions: HashMap<Arc<str>, usize>,
    /// For legacy and for modern clients.
    first_page: [OnceLock<Object>; 2],
}

impl Table {
    pub(super) fn new(list: List, publishers: &[Publisher]) -> Self {
        let mut table =
            Self { list, entries: Vec::new(), positions: HashMap::new(), first_page: Default::default() };
        for (place, publisher) in publishers.iter().enumerate() {
            for version in &publisher.versions {
                for (name, checked) in version.entries(list) {
                    let entry = table.claim(name, publisher, place);
                    entry.definition.get_or_insert_with(|| checked.clone());
                    entry.versions.extend((publisher.versions.len() > 1).then(|| version.digest.clone()));
                }
            }
            for name in publisher.overrides.iter().filter(|name| reserves(publisher, name, list)) {
                table.claim(&name.as_str().into(), publisher, place);
            }
        }
        table
    }

    fn claim(&mut self, name: &Arc<str>, publisher: &Publisher, place: usize) -> &mut Entry {
        let fresh = |shadows| Entry {
            name: name.clone(),
            owner: publisher.id.clone(),
            definition: None,
            versions: Vec::new(),
            shadows,
            listed: publisher.listed,
            place,
        };
        let position = *self.positions.entry(name.clone()).or_insert_with(|| {
            self.entries.push(fresh(Vec::new()));
            self.entries.len() - 1
        });
        let entry = &mut self.entries[position];
        if entry.place != place {
            entry.shadows.push(entry.owner.clone());
            *entry = fresh(std::mem::take(&mut entry.shadows));
        }
        entry
    }

    /// Adds parameters to a tool. An extension that would make the tool invalid is refused, with the reason.
    pub(super) fn extend(&mut self, tool: &str, properties: &Json) -> Result<(), String> {
        let entry = self.positions.get(tool).map(|position| &mut self.entries[*position]);
        if let Some(Entry { definition: Some(Ok(definition)), .. }) = entry {
            *definition = Arc::new(definition.extended(properties).map_err(|rejected| rejected.why)?);
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.positions.get(name).map(|position| &self.entries[*position])
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Changes exactly when what clients are shown does.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.entries.iter().filter_map(Entry::listing).for_each(|it| hasher.write_u64(it.fingerprint));
        hasher.finish()
    }

    /// The members of a list result. A cursor works on any front, and after the list has changed.
    pub fn page(&self, cursor: Option<&str>, revision: Revision) -> Result<Object> {
        let Some(cursor) = cursor.filter(|cursor| !cursor.is_empty()) else {
            return Ok(self.first_page[usize::from(revision.is_modern())]
                .get_or_init(|| self.render(0, revision))
                .clone());
        };
        let (position, name) = cursor
            .split_once(':')
            .and_then(|(position, name)| Some((position.parse().ok()?, name)))
            .ok_or_else(|| Error::invalid_params("Invalid cursor"))?;
        Ok(self.render(self.positions.get(name).copied().unwrap_or(position), revision))
    }

    fn render(&self, from: usize, revision: Revision) -> Object {
        let mut listed =
            self.entries.iter().enumerate().skip(from).filter_map(|(at, it)| Some((at, it.listing()?)));
        let page = Json::array_of(listed.by_ref().take(PAGE).map(|(_, it)| it.text_for(revision)));
        let next = listed.next().map(|(at, it)| ("nextCursor", Json::of(&format!("{at}:{}", it.name))));
        [(self.list.member(), page)].into_iter().chain(next).collect()
    }
}

/// A reserved name is of every kind until its addon has published. Then it is a tool, unless published as another.
fn reserves(publisher: &Publisher, name: &str, list: List) -> bool {
    let mut published =
        publisher.versions.iter().flat_map(|version| List::ALL.map(|list| version.entries(list)));
    publisher.versions.is_empty()
        || (list == List::Tools && !published.any(|all| all.iter().any(|it| *it.0 == *name)))
}
