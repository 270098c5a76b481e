//! What a catalog is made from: each addon's versions and reservations, in load order.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Digest, Snapshot};

use super::Version;
use crate::mcp::List;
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
}

impl Publisher {
    /// The protected command of a composite tool that a plain tool called `name` would hide.
    pub fn would_hide(&self, list: List, name: &str) -> Option<&str> {
        let is_command = |it: &&str| it.strip_prefix(name).is_some_and(|rest| rest.starts_with('/'));
        self.barred.iter().map(Pattern::head).find(is_command).filter(|_| list == List::Tools)
    }

    pub fn may_claim(&self, name: &str) -> bool {
        !self.barred.iter().any(|pattern| pattern.matches(name))
    }
}

/// The names that some live node protects, and not for `addon`.
pub fn barred(snapshot: &Snapshot, addon: &AddonId) -> Vec<Pattern> {
    let all: BTreeSet<_> = snapshot.nodes.values().flat_map(|node| &node.protected).collect();
    let others = all.iter().filter(|(name, _)| !all.contains(&(name.clone(), addon.clone())));
    others.map(|(name, _)| name.clone().into()).collect()
}

/// The versions that were in use last time, so that only new ones are parsed.
#[derive(Clone, Default)]
pub struct Versions(HashMap<Digest, Arc<Version>>);

impl Versions {
    /// The publishers of `order`. Versions that none of them uses are forgotten.
    pub fn publishers(
        &mut self,
        snapshot: &Snapshot,
        order: &[AddonId],
        listed: impl Fn(&AddonId) -> bool,
    ) -> Vec<Publisher> {
        let before = std::mem::take(&mut self.0);
        let mut version = |digest: &Digest| {
            let parse =
                || Some(Arc::new(Version::new(digest.clone(), snapshot.definitions.get(digest)?.read()?)));
            let version = self.0.get(digest).or(before.get(digest)).cloned().or_else(parse)?;
            self.0.insert(digest.clone(), version.clone());
            Some(version)
        };
        let publisher = |id: &AddonId| {
            let record = &snapshot.records[id];
            let mut live: Vec<_> =
                snapshot.instances_of(id).filter_map(|(_, it)| it.published.as_ref()).collect();
            live.sort_by_key(|published| Reverse(*published));
            let mut digests: Vec<_> = live.into_iter().map(|published| &published.digest).collect();
            digests.dedup();
            if digests.is_empty() {
                digests.extend(&record.definitions);
            }
            let versions = digests.into_iter().filter_map(&mut version).collect();
            Publisher {
                id: id.clone(),
                versions,
                overrides: record.identity.overrides.clone(),
                listed: listed(id),
                barred: barred(snapshot, id),
            }
        };
        order.iter().map(publisher).collect()
    }
}
