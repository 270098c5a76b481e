//! Decides which of an addon's manifests its record follows, while hosts have different ones.
//!
//! It is the one that appeared last among those that have run. A restart is no new appearance. A manifest that has
//! never run may add to the record but takes nothing from it, so a broken guard leaves no tool unguarded.

use std::sync::Arc;

use hivemesh_addon_core::{AddonId, Identity};

use crate::{Digest, IdentityRank, NodeName, Offer, Published, Record, Snapshot};

const MAX_HISTORY: usize = 4;

/// The identity that this node offers for one addon.
pub(crate) struct OwnIdentity {
    identity: Arc<Identity>,
    pub rank: IdentityRank,
}

impl OwnIdentity {
    /// `previous` is what this run of the node has last offered for the addon.
    pub fn new(offer: &Offer, previous: Option<Self>, snapshot: &Snapshot) -> Self {
        let Offer { identity, instance, .. } = offer;
        let history = snapshot.records.get(&identity.id).map_or(&[][..], |record| &record.history);
        let mut rank = match previous {
            Some(previous) if previous.identity == *identity => previous.rank,
            _ => {
                let digest = Digest::of_identity(identity);
                let live =
                    snapshot.instances_of(&identity.id).filter_map(|(_, other)| other.identity.as_ref());
                // An edit back to an earlier manifest is a new appearance.
                let remembered = history.iter().filter(|old| previous.is_none() || old.digest != digest);
                let known = live.map(|rank| &rank.published).chain(remembered);
                IdentityRank { has_run: false, published: Published::among(known, &digest) }
            }
        };
        // What is left of a broken manifest may look like an earlier one, which must therefore run again to count.
        rank.has_run |= instance.state.serves()
            || history.last().is_some_and(|last| last.digest == rank.published.digest);
        Self { identity: identity.clone(), rank }
    }

    /// Whether an instance on another node than `own_node` has a manifest that counts for more.
    pub fn is_outranked(&self, snapshot: &Snapshot, own_node: &NodeName) -> bool {
        let mut others = snapshot.instances_of(self.addon()).filter(|(node, _)| *node != own_node);
        others.any(|(_, other)| other.identity.as_ref() > Some(&self.rank))
    }

    /// Whether following it would take `record` back from a later manifest that has run.
    pub fn is_behind(&self, record: &Record) -> bool {
        let Some(in_effect) = record.history.last() else { return false };
        let own = &self.rank.published;
        own.digest != in_effect.digest && (!self.rank.has_run || own < in_effect)
    }

    pub fn apply_to(&self, record: &mut Record) {
        let old = std::mem::replace(&mut record.identity, Identity::clone(&self.identity));
        if self.rank.has_run {
            let own = &self.rank.published;
            record.history.retain(|old| old.digest != own.digest);
            record.history.push(own.clone());
            record.history.drain(..record.history.len().saturating_sub(MAX_HISTORY));
        } else if record.definitions.is_some() {
            add_missing(&mut record.identity.dependencies, old.dependencies);
            add_missing(&mut record.identity.overrides, old.overrides);
        }
    }

    fn addon(&self) -> &AddonId {
        &self.identity.id
    }
}

fn add_missing<T: PartialEq>(list: &mut Vec<T>, others: Vec<T>) {
    for other in others {
        if !list.contains(&other) {
            list.push(other);
        }
    }
}
