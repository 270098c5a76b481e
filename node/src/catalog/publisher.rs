//! What a catalog is made from: each addon's versions and reservations, in load order.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use hivemesh_addon_sdk::{AddonId, Definitions, SchemaExtension};
use hivemesh_registry::{Blob, Digest, Snapshot};

use super::Version;
use crate::mcp::{List, resource_alias};
use crate::pattern::Pattern;

#[derive(Clone, PartialEq)]
pub struct Publisher {
    pub id: AddonId,
    /// The one that appeared last comes first.
    pub versions: Vec<Arc<Version>>,
    pub overrides: Vec<String>,
    /// `false` once it has been down for long. Its names stay reserved.
    pub listed: bool,
    /// Names that are protected for other addons.
    pub barred: Vec<Pattern>,
    /// Every front runs it by itself, so it is not in the registry.
    pub is_built_in: bool,
}

impl Publisher {
    /// `snapshot` must have a record of the addon.
    pub fn registered(snapshot: &Snapshot, id: &AddonId, versions: Vec<Arc<Version>>) -> Self {
        Self {
            id: id.clone(),
            versions,
            overrides: snapshot.records[id].identity.overrides.clone(),
            listed: true,
            barred: barred(snapshot, id),
            is_built_in: false,
        }
    }

    pub fn built_in(id: AddonId, definitions: Definitions) -> Self {
        let versions = vec![Arc::new(Version::new(Blob::new(&definitions).digest, definitions))];
        Self { id, versions, overrides: Vec::new(), listed: true, barred: Vec::new(), is_built_in: true }
    }

    pub fn latest(&self) -> Option<&Version> {
        self.versions.first().map(|version| &**version)
    }

    pub(super) fn shares_no_resources(&self) -> bool {
        self.latest().is_some_and(|version| version.rest.shares_no_resources)
    }

    pub fn may_claim(&self, name: &str) -> bool {
        let name = resource_alias::original(name).unwrap_or(name);
        !self.barred.iter().any(|pattern| pattern.matches(name))
    }

    /// The protected name that keeps it from claiming `name`: that name itself, or a command of the composite
    /// tool that a plain tool with this name would hide.
    pub(super) fn barring_name<'a>(&'a self, list: List, name: &'a str) -> Option<&'a str> {
        if !self.may_claim(name) {
            return Some(name);
        }
        if list != List::Tools {
            return None;
        }
        let is_command =
            |protected: &&str| protected.strip_prefix(name).is_some_and(|rest| rest.starts_with('/'));
        self.barred.iter().map(Pattern::head).find(is_command)
    }

    /// For a name in `overrides`. It is of every kind until the addon has published. Then it is a tool, unless
    /// it is published as another kind.
    pub(super) fn reserves(&self, list: List, name: &str) -> bool {
        let is_published =
            || List::ALL.into_iter().any(|list| self.published(list).any(|other| **other == *name));
        self.versions.is_empty() || (list == List::Tools && !is_published())
    }

    fn published(&self, list: List) -> impl Iterator<Item = &Arc<str>> {
        self.versions.iter().flat_map(move |version| version.entries(list)).map(|(name, _)| name)
    }

    /// The tools that it contributes commands to.
    pub(super) fn composite_tools(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().flat_map(|version| version.commands.keys()).map(String::as_str)
    }

    pub(super) fn schema_extensions(&self) -> &[SchemaExtension] {
        self.latest().map_or(&[], |version| &version.rest.schema_extensions)
    }

    pub(super) fn shapes_other_tools(&self) -> bool {
        self.composite_tools().next().is_some() || !self.schema_extensions().is_empty()
    }

    /// Every name in `list` whose entry may depend on this publisher.
    pub(super) fn names(&self, list: List) -> Vec<Arc<str>> {
        let mut names: Vec<_> = self.published(list).cloned().collect();
        names.extend(self.overrides.iter().map(|name| name.as_str().into()));
        if list == List::Tools {
            names.extend(self.composite_tools().map(Arc::from));
            names.extend(self.schema_extensions().iter().map(|extension| extension.tool.as_str().into()));
        }
        names
    }

    /// A sentence on each definition that is left out, whatever the others publish.
    pub(super) fn problems(&self) -> Vec<String> {
        let protected = self.protected_claims().into_iter();
        let mut problems: Vec<_> = protected
            .map(|name| format!("{name:?} is protected, so it may not own or extend that"))
            .collect();
        if let Some(version) = self.latest() {
            problems.extend_from_slice(&version.problems);
        }
        problems
    }

    fn protected_claims(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for list in List::ALL {
            names.extend(
                self.published(list).filter_map(|name| self.barring_name(list, name)).map(String::from),
            );
        }
        let mut shaped: Vec<_> =
            self.schema_extensions().iter().map(|extension| extension.tool.clone()).collect();
        for (tool, commands) in self.versions.iter().flat_map(|version| &version.commands) {
            if self.may_claim(tool) {
                shaped.extend(commands.iter().map(|(command, _)| format!("{tool}/{command}")));
            } else {
                shaped.push(tool.clone());
            }
        }
        names.extend(shaped.into_iter().filter(|name| !self.may_claim(name)));
        names
    }
}

/// The names that some live node protects, and not for `addon`.
pub fn barred(snapshot: &Snapshot, addon: &AddonId) -> Vec<Pattern> {
    let all: BTreeSet<_> = snapshot.nodes.values().flat_map(|node| &node.protected).collect();
    let for_others = all.iter().filter(|(name, _)| !all.contains(&(name.clone(), addon.clone())));
    for_others.map(|(name, _)| name.clone().into()).collect()
}

/// Each publisher's position in load order, by its address.
#[derive(Default)]
pub(super) struct Places(HashMap<usize, usize>);

impl Places {
    pub fn new(publishers: &[Arc<Publisher>]) -> Self {
        Self(
            publishers
                .iter()
                .enumerate()
                .map(|(place, publisher)| (Arc::as_ptr(publisher).addr(), place))
                .collect(),
        )
    }

    pub fn get(&self, publisher: &Arc<Publisher>) -> Option<usize> {
        self.0.get(&Arc::as_ptr(publisher).addr()).copied()
    }
}

/// The versions that are in use, so that each is parsed once.
#[derive(Default)]
pub struct VersionCache {
    versions: HashMap<Digest, Weak<Version>>,
    /// The size at which the versions that are no longer in use are removed.
    next_cleanup: usize,
}

impl VersionCache {
    /// What the addon's live instances publish, the latest first, or else what it last published.
    /// A version is `None` if its definitions are not in the registry, or not whole.
    pub fn versions_of(&mut self, snapshot: &Snapshot, id: &AddonId) -> Vec<Option<Arc<Version>>> {
        let mut live: Vec<_> =
            snapshot.instances_of(id).filter_map(|(_, instance)| instance.published.as_ref()).collect();
        live.sort_by_key(|published| Reverse(*published));
        let mut digests: Vec<_> = live.into_iter().map(|published| &published.digest).collect();
        digests.dedup();
        if digests.is_empty() {
            digests.extend(&snapshot.records[id].definitions);
        }
        digests.into_iter().map(|digest| self.version(snapshot, digest)).collect()
    }

    fn version(&mut self, snapshot: &Snapshot, digest: &Digest) -> Option<Arc<Version>> {
        if let Some(version) = self.versions.get(digest).and_then(Weak::upgrade) {
            return Some(version);
        }
        let version = Arc::new(Version::new(digest.clone(), snapshot.definitions.get(digest)?.read()?));
        if self.versions.len() >= self.next_cleanup {
            self.versions.retain(|_, version| version.strong_count() > 0);
            self.next_cleanup = 2 * self.versions.len();
        }
        self.versions.insert(digest.clone(), Arc::downgrade(&version));
        Some(version)
    }
}
