//! The names of one list, each with its owner: the last publisher in load order.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, OnceLock};

use hivemesh_addon_sdk::{Error, Json, Object, Result};

use super::version::Entries;
use super::{Composite, Definition, Entry, Publisher, Version};
use crate::mcp::{List, Revision};

const PAGE: usize = 2000;

/// A name keeps the position that its first publisher gave it, so an override moves nothing.
pub struct Table {
    list: List,
    entries: Vec<Entry>,
    positions: HashMap<Arc<str>, usize>,
    /// For legacy and for modern clients.
    first_page: [OnceLock<Object>; 2],
}

impl Table {
    pub(super) fn empty(list: List) -> Self {
        Self { list, entries: Vec::new(), positions: HashMap::new(), first_page: Default::default() }
    }

    /// Lets the publisher at `place` claim the names that `of` picks from each of its versions.
    pub(super) fn publish(&mut self, place: usize, publisher: &Publisher, of: impl Fn(&Version) -> &Entries) {
        for version in &publisher.versions {
            for (name, checked) in of(version) {
                let entry = self.claim(name, publisher, place);
                entry.definition.get_or_insert_with(|| checked.clone());
                entry.versions.extend((publisher.versions.len() > 1).then(|| version.digest.clone()));
            }
        }
    }

    pub(super) fn reserve(&mut self, place: usize, publisher: &Publisher) {
        let list = self.list;
        for name in publisher.overrides.iter().filter(|name| reserves(publisher, name, list)) {
            self.claim(&name.as_str().into(), publisher, place);
        }
    }

    /// A composite tool counts as built in, so contributing a command never takes a name from another addon.
    pub(super) fn compose(&mut self, composite: Composite, built_in: &Publisher) {
        let entry = self.claim(&composite.tool.as_str().into(), built_in, 0);
        if entry.definition.is_none() {
            let definition = composite.definition(&|_| true).map(|text| Definition::new(List::Tools, text));
            entry.definition = definition.map(|it| it.map(Arc::new).map_err(|rejected| rejected.why.into()));
            entry.composite = Some(Box::new(composite));
        }
    }

    fn claim(&mut self, name: &Arc<str>, publisher: &Publisher, place: usize) -> &mut Entry {
        let fresh = || Entry {
            name: name.clone(),
            owner: publisher.id.clone(),
            definition: None,
            versions: Vec::new(),
            shadowed: Vec::new(),
            composite: None,
            listed: publisher.listed,
            place,
        };
        let position = *self.positions.entry(name.clone()).or_insert_with(|| {
            self.entries.push(fresh());
            self.entries.len() - 1
        });
        let entry = &mut self.entries[position];
        if entry.place != place {
            let mut earlier = std::mem::replace(entry, fresh());
            entry.shadowed = std::mem::take(&mut earlier.shadowed);
            entry.shadowed.push(earlier);
        }
        entry
    }

    /// Adds parameters to a tool. An extension that would make the tool invalid is refused, with the reason.
    pub(super) fn extend(&mut self, tool: &str, properties: &Json) -> Result<(), String> {
        self.positions.get(tool).map_or(Ok(()), |position| self.entries[*position].extend(properties))
    }

    pub(super) fn entries_mut(&mut self) -> &mut [Entry] {
        &mut self.entries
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
