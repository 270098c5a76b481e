//! One addon's claim on one name.

use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Json};
use hivemesh_registry::Digest;

use super::definition::{Checker, Rejected};
use super::version::Checked;
use super::{Composite, Definition, Publisher};
use crate::mcp::{List, resource_alias};

pub struct Entry {
    pub name: Arc<str>,
    pub owner: AddonId,
    /// `None` for a name that is only reserved by `overrides`.
    pub definition: Option<Checked>,
    /// The owner's versions that have the name, if it has several.
    pub versions: Vec<Digest>,
    /// The claims that this one overrides, in load order.
    pub shadowed: Vec<Entry>,
    /// Set for a tool that is made of contributed commands.
    pub composite: Option<Box<Composite>>,
    pub(super) publisher: Arc<Publisher>,
    /// The name's position among the publisher's own.
    pub(super) rank: usize,
}

impl Entry {
    pub(super) fn new(name: &Arc<str>, publisher: &Arc<Publisher>, rank: usize) -> Self {
        Self {
            name: name.clone(),
            owner: publisher.id.clone(),
            definition: None,
            versions: Vec::new(),
            shadowed: Vec::new(),
            composite: None,
            publisher: publisher.clone(),
            rank,
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.publisher.is_built_in
    }

    /// The definition that clients are shown.
    pub fn listing(&self) -> Option<&Arc<Definition>> {
        match &self.definition {
            Some(Ok(definition)) if self.publisher.listed => Some(definition),
            _ => None,
        }
    }

    /// The addons that it overrides, in load order.
    pub fn shadows(&self) -> Vec<AddonId> {
        self.shadowed.iter().map(|entry| entry.owner.clone()).collect()
    }

    /// Every claim on the name, the owner's first.
    pub fn stack(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.shadowed.iter().rev())
    }

    /// Entries of server lists know nothing of each other, so one whose resource another such entry has taken gets an
    /// alias for it. Under any other addon's claim, it stays shadowed.
    pub(super) fn aliases(&self, list: List) -> Vec<Self> {
        if !matches!(list, List::Resources | List::Templates) {
            return Vec::new();
        }
        let entries = self.stack().take_while(|claim| claim.publisher.shares_no_resources());
        entries.skip(1).filter_map(|claim| claim.alias(list)).collect()
    }

    fn alias(&self, list: List) -> Option<Self> {
        let name = resource_alias::new(&self.owner, &self.name);
        let members = self.definition.as_ref()?.as_ref().ok()?.text.object()?;
        let definition =
            Definition::new(list, members.with(list.key(), Json::of(&name)).into(), Checker::Node).ok()?;
        Some(Self {
            definition: Some(Ok(definition.into())),
            versions: self.versions.clone(),
            ..Self::new(&name.into(), &self.publisher, self.rank)
        })
    }

    /// Adds parameters to every claim, so that an override can pass them on.
    pub(super) fn extend(&mut self, properties: &Json) -> Result<(), Rejected> {
        if let Some(Ok(definition)) = &mut self.definition {
            *definition = Arc::new(definition.extended(properties)?);
        }
        let commands = self.composite.iter_mut().flat_map(|composite| composite.commands.entries_mut());
        self.shadowed.iter_mut().chain(commands).try_for_each(|entry| entry.extend(properties))
    }
}
