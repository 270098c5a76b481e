//! The names of one list, each with its owner: the last publisher in load order.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashMapExt};
use hivemesh_addon_sdk::{Error, Json, Object, Result};

use super::definition::Checker;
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
    first_page: [OnceLock<Result<Object>>; 2],
}

impl Table {
    pub(super) fn with_capacity(list: List, names: usize) -> Self {
        Self {
            list,
            entries: Vec::with_capacity(names),
            positions: HashMap::with_capacity(names),
            first_page: Default::default(),
        }
    }

    /// Lets the publisher at `place` claim the names that `of` picks from each of its versions.
    pub(super) fn publish(
        &mut self,
        place: usize,
        publisher: &Publisher,
        of: impl Fn(&Version) -> &Entries,
        mut may_claim: impl FnMut(&str) -> bool,
    ) {
        for version in &publisher.versions {
            for (name, checked) in of(version).iter().filter(|(name, _)| may_claim(name)) {
                let entry = self.claim(name, publisher, place);
                entry.definition.get_or_insert_with(|| checked.clone());
                entry.versions.extend((publisher.versions.len() > 1).then(|| version.digest.clone()));
            }
        }
    }

    pub(super) fn reserve(&mut self, place: usize, publisher: &Publisher) {
        let list = self.list;
        for name in publisher
            .overrides
            .iter()
            .filter(|name| publisher.may_claim(name) && publisher.would_hide(list, name).is_none())
            .filter(|name| reserves(publisher, name, list))
        {
            self.claim(&name.as_str().into(), publisher, place);
        }
    }

    /// A composite tool counts as built in, so contributing a command never takes a name from another addon.
    pub(super) fn compose(&mut self, composite: Composite, built_in: &Publisher) {
        let entry = self.claim(&composite.tool.as_str().into(), built_in, 0);
        if entry.definition.is_none() {
            let definition =
                composite.definition(&|_| true).map(|text| Definition::new(List::Tools, text, Checker::Node));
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

    /// The members of a list result, for a caller who may see everything.
    pub fn page(&self, cursor: Option<&str>, revision: Revision) -> Result<Object> {
        let page = || self.page_of(cursor, |entry| Some(entry.listing()?.text_for(revision).clone()));
        match cursor {
            None => self.first_page[usize::from(revision.is_modern())].get_or_init(page).clone(),
            Some(_) => page(),
        }
    }

    /// A page of what `shown` gives. A cursor works on any front, and after the list has changed.
    pub fn page_of(&self, cursor: Option<&str>, shown: impl Fn(&Entry) -> Option<Json>) -> Result<Object> {
        let from = cursor.filter(|cursor| !cursor.is_empty()).map_or(Some(0), |cursor| {
            let (position, name) = cursor.split_once(':')?;
            let known = self.positions.get(name).filter(|at| shown(&self.entries[**at]).is_some());
            known.copied().or(position.parse().ok())
        });
        let rest = self
            .entries
            .iter()
            .enumerate()
            .skip(from.ok_or_else(|| Error::invalid_params("Invalid cursor"))?);
        let mut listed = rest.filter_map(|(at, entry)| Some((at, &entry.name, shown(entry)?)));
        let page: Vec<_> = listed.by_ref().take(PAGE).map(|(.., text)| text).collect();
        let next = listed.next().map(|(at, name, _)| ("nextCursor", Json::of(&format!("{at}:{name}"))));
        Ok([(self.list.member(), Json::array_of(&page))].into_iter().chain(next).collect())
    }
}

/// A reserved name is of every kind until its addon has published. Then it is a tool, unless published as another.
fn reserves(publisher: &Publisher, name: &str, list: List) -> bool {
    let mut published =
        publisher.versions.iter().flat_map(|version| List::ALL.map(|list| version.entries(list)));
    publisher.versions.is_empty()
        || (list == List::Tools && !published.any(|all| all.iter().any(|it| *it.0 == *name)))
}
