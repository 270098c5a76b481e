//! What has changed between two snapshots.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use hivemesh_addon_core::AddonId;

use crate::Digest;
use crate::key::Key;

/// A reader that is further behind starts over.
const MAX_HISTORY: usize = 64;

/// It may name more than has changed, and never less.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delta {
    Partial {
        /// Those whose record, grant or instances have changed.
        addons: BTreeSet<AddonId>,
        /// Definitions that have been written or deleted.
        definitions: BTreeSet<Digest>,
    },
    /// A node or the link to the store has changed, which can affect any addon, or the changes are not known.
    Everything,
}

impl Default for Delta {
    fn default() -> Self {
        Self::Partial { addons: BTreeSet::new(), definitions: BTreeSet::new() }
    }
}

impl Delta {
    pub(crate) fn add(&mut self, key: &Key) {
        let Self::Partial { addons, definitions } = self else { return };
        match key {
            Key::Record(addon) | Key::Instance(addon, _) | Key::Grant(addon) => {
                addons.insert(addon.clone());
            }
            Key::Definitions { digest, .. } => {
                definitions.insert(digest.clone());
            }
            Key::Node(_) => *self = Self::Everything,
            Key::Mesh | Key::Leader | Key::Removal(_) => {}
        }
    }

    fn merge(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Partial { addons, definitions }, Self::Partial { addons: more, definitions: also }) => {
                addons.extend(more.iter().cloned());
                definitions.extend(also.iter().cloned());
            }
            _ => *self = Self::Everything,
        }
    }
}

/// The deltas that have led to a snapshot.
#[derive(Clone, Default)]
pub struct History {
    /// How many there have been.
    length: u64,
    /// The latest first.
    recent: VecDeque<Arc<Delta>>,
}

impl History {
    pub(crate) fn push(&mut self, delta: Delta) {
        self.length += 1;
        self.recent.truncate(MAX_HISTORY - 1);
        self.recent.push_front(Arc::new(delta));
    }

    pub(crate) fn since(&self, earlier: &Self) -> Delta {
        let steps =
            self.length.checked_sub(earlier.length).filter(|&steps| steps <= self.recent.len() as u64);
        let Some(steps) = steps else { return Delta::Everything };
        let mut delta = Delta::default();
        for step in self.recent.iter().take(steps as usize) {
            delta.merge(step);
        }
        delta
    }
}
