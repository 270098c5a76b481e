//! The entries as this process sees them, and their followers.

use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::database::EntryCache;
use crate::store::{Batch, Change, Changes, Entry, Guard, LeaseId, Revision};

pub(super) struct State {
    revision: Revision,
    entries: BTreeMap<String, Entry>,
    followers: Vec<mpsc::UnboundedSender<Batch>>,
}

impl State {
    pub fn new() -> Self {
        Self { revision: Revision(1), entries: BTreeMap::new(), followers: Vec::new() }
    }

    pub fn follow(&mut self) -> (Batch, Changes) {
        let (follower, mut batches) = mpsc::unbounded_channel();
        self.followers.push(follower);
        let all =
            self.entries.iter().map(|(key, entry)| Change { key: key.clone(), entry: Some(entry.clone()) });
        let listing = Batch { revision: self.revision, changes: all.collect() };
        (listing, stream::poll_fn(move |context| batches.poll_recv(context)).map(Ok).boxed())
    }

    pub fn satisfies(&self, guards: &[Guard]) -> bool {
        guards
            .iter()
            .all(|guard| self.entries.get(&guard.key).map(|entry| &entry.value) == guard.value.as_ref())
    }

    /// Whether `change` writes, replaces or deletes a durable entry.
    pub fn needs_disk(&self, change: &Change) -> bool {
        let is_durable = |entry: &Entry| entry.lease.is_none();
        change.entry.as_ref().is_some_and(is_durable) || self.entries.get(&change.key).is_some_and(is_durable)
    }

    /// Makes `changes` as one batch, and returns the revision after them.
    pub fn apply(&mut self, changes: Vec<Change>) -> Revision {
        let mut applied = Vec::new();
        for change in changes {
            let previous = match &change.entry {
                Some(entry) => self.entries.insert(change.key.clone(), entry.clone()),
                None => self.entries.remove(&change.key),
            };
            if previous.is_some() || change.entry.is_some() {
                applied.push(change);
            }
        }
        if !applied.is_empty() {
            self.revision.0 += 1;
            let batch = Batch { revision: self.revision, changes: applied };
            self.followers.retain(|follower| follower.send(batch.clone()).is_ok());
        }
        self.revision
    }

    pub fn delete_leased(&mut self, lease: LeaseId) {
        let leased = self.entries.iter().filter(|(_, entry)| entry.lease == Some(lease));
        self.apply(leased.map(|(key, _)| Change::delete(key)).collect());
    }
}

impl EntryCache for State {
    fn refresh(&mut self, keys: &HashSet<String>, written: Vec<Change>) {
        let deleted =
            self.entries.iter().filter(|(key, entry)| entry.lease.is_none() && !keys.contains(*key));
        let changed =
            written.into_iter().filter(|change| self.entries.get(&change.key) != change.entry.as_ref());
        self.apply(deleted.map(|(key, _)| Change::delete(key)).chain(changed).collect());
    }
}
