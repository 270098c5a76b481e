//! The names of one list, each with its owner, and the pages that clients get of them.

use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use hivemesh_addon_sdk::{Error, Json, Object, Result};
use hivemesh_registry::PersistentMap;

use super::Entry;
use super::publisher::Places;
use crate::mcp::{List, Revision};

const PAGE_SIZE: usize = 2000;

pub struct Table {
    list: List,
    by_name: PersistentMap<Arc<str>, Arc<Entry>>,
    places: Arc<Places>,
    /// The sum of the listed definitions' fingerprints.
    fingerprint: u64,
    /// Sorted when it is first needed. Calls never need it.
    in_order: OnceLock<Vec<Arc<Entry>>>,
    /// For legacy and for modern clients.
    first_page: [OnceLock<Result<Object>>; 2],
}

/// A name keeps the position that its first publisher gave it, so an override moves nothing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Position<'a> {
    place: Option<usize>,
    rank: usize,
    name: &'a str,
}

impl Table {
    pub(super) fn empty(list: List) -> Self {
        Self::new(list, PersistentMap::default(), Arc::default(), 0)
    }

    fn new(
        list: List,
        by_name: PersistentMap<Arc<str>, Arc<Entry>>,
        places: Arc<Places>,
        fingerprint: u64,
    ) -> Self {
        Self { list, by_name, places, fingerprint, in_order: OnceLock::new(), first_page: Default::default() }
    }

    /// This table with `entries` in the place of whatever it had for `names`.
    pub(super) fn updated(
        &self,
        names: &HashSet<Arc<str>>,
        entries: Vec<Entry>,
        places: Arc<Places>,
    ) -> Self {
        let fingerprint_of = |entry: &Entry| entry.listing().map_or(0, |definition| definition.fingerprint);
        let mut by_name = self.by_name.clone();
        let mut fingerprint = self.fingerprint;
        for old in names.iter().filter_map(|name| self.get(name)) {
            for old in old.aliases(self.list).iter().chain([&**old]) {
                fingerprint = fingerprint.wrapping_sub(fingerprint_of(old));
                by_name.remove_mut(&old.name);
            }
        }
        for entry in entries {
            for entry in entry.aliases(self.list).into_iter().chain([entry]) {
                fingerprint = fingerprint.wrapping_add(fingerprint_of(&entry));
                by_name.insert_mut(entry.name.clone(), Arc::new(entry));
            }
        }
        Self::new(self.list, by_name, places, fingerprint)
    }

    /// Changes when the set of listed definitions does.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(name)
    }

    pub fn entries(&self) -> &[Arc<Entry>] {
        self.in_order.get_or_init(|| {
            let mut entries: Vec<_> = self.by_name.values().collect();
            entries.sort_by_cached_key(|entry| self.position(entry));
            entries.into_iter().cloned().collect()
        })
    }

    fn position<'a>(&self, entry: &'a Entry) -> Position<'a> {
        let first_claim = entry.shadowed.first().unwrap_or(entry);
        Position { place: self.places.get(&first_claim.publisher), rank: first_claim.rank, name: &entry.name }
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
        let start = match cursor {
            None | Some("") => 0,
            Some(cursor) => {
                self.index_of(cursor, &shown).ok_or_else(|| Error::invalid_params("Invalid cursor"))?
            }
        };
        let mut page = Vec::new();
        let mut next_cursor = None;
        for (index, entry) in self.entries().iter().enumerate().skip(start) {
            let Some(text) = shown(entry) else { continue };
            if page.len() == PAGE_SIZE {
                next_cursor = Some(format!("{index}:{}", entry.name));
                break;
            }
            page.push(text);
        }
        let mut result = Object::new().with(self.list.member(), Json::array_of(&page));
        if let Some(cursor) = next_cursor {
            result.set("nextCursor", Json::of(&cursor));
        }
        Ok(result)
    }

    /// A cursor is `INDEX:NAME`. The index counts only if the name has gone.
    fn index_of(&self, cursor: &str, shown: impl Fn(&Entry) -> Option<Json>) -> Option<usize> {
        let (index, name) = cursor.split_once(':')?;
        match self.get(name) {
            Some(entry) if shown(entry).is_some() => {
                let position = self.position(entry);
                Some(self.entries().partition_point(|other| self.position(other) < position))
            }
            _ => index.parse().ok(),
        }
    }
}
