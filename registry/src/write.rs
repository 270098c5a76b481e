//! Conditional changes of the store, and how they are split into transactions.

use hivemesh_addon_core::AddonId;
use serde::Serialize;

use crate::key::Key;
use crate::snapshot::encode;
use crate::store::{Change, Guard, LeaseId, Result, Revision, Store};
use crate::{Blob, Record, Snapshot, Stored};

/// Below etcd's limits of 128 operations and 1.5 MiB.
const MAX_TRANSACTION_WRITES: usize = 120;
const MAX_TRANSACTION_BYTES: usize = 1 << 20;

/// Changes that are made together, and the condition that they depend on.
#[derive(Clone)]
pub(crate) struct Write {
    guard: Option<Guard>,
    changes: Vec<Change>,
}

impl From<Change> for Write {
    fn from(change: Change) -> Self {
        Self { guard: None, changes: vec![change] }
    }
}

impl Write {
    /// Changes `key`, unless someone else has changed it since `old` was read.
    pub fn swap<T>(key: &Key, old: Option<&Stored<T>>, change: Change) -> Self {
        Self { guard: Some(Guard::new(key, old.map(Stored::text))), changes: vec![change] }
    }

    /// `None` if there is nothing to change.
    pub fn record(old: Option<&Stored<Record>>, mut new: Record) -> Option<Self> {
        if old.is_some_and(|old| old.is_understood() && **old == new) {
            return None;
        }
        new.written = Some(new.written.unwrap_or_default().next());
        let key = Key::Record(new.identity.id.clone());
        Some(Self::swap(&key, old, Change::put(&key, encode(&new), None)))
    }

    /// Deletes a record, and notes when.
    pub fn removal(addon: &AddonId, old: &Stored<Record>) -> Self {
        let key = Key::Record(addon.clone());
        let note = Change::put(Key::Removal(addon.clone()), encode(&old.registered.or_zero().next()), None);
        Self::swap(&key, Some(old), Change::delete(&key)).and(note.into())
    }

    /// `None` if the value is already there, under this lease.
    pub fn leased<T: PartialEq + Serialize>(
        key: Key,
        old: Option<&Stored<T>>,
        new: &T,
        lease: LeaseId,
    ) -> Option<Self> {
        if old.is_some_and(|old| **old == *new && old.lease() == Some(lease)) {
            return None;
        }
        Some(Change::put(key, encode(new), Some(lease)).into())
    }

    /// Nothing if `snapshot` already has the whole blob.
    pub fn blob(blob: &Blob, snapshot: &Snapshot) -> impl Iterator<Item = Self> {
        let stored = snapshot.definitions.get(&blob.digest);
        let is_stored = stored.is_some_and(|stored| **stored == *blob || stored.is_intact());
        let mut writes = Vec::new();
        if !is_stored {
            writes.extend(blob.entries().map(|(key, part)| Self::from(Change::put(key, part, None))));
        }
        writes.into_iter()
    }

    /// Both in one transaction, on the condition of `self` alone.
    pub fn and(mut self, other: Self) -> Self {
        self.changes.extend(other.changes);
        self
    }

    /// About the bytes that it adds to a transaction.
    fn size(&self) -> usize {
        self.guard.iter().map(Guard::size).chain(self.changes.iter().map(Change::size)).sum()
    }
}

/// Commits `writes` in order, in as few transactions as fit. Stops with `None` at the first whose guards fail.
pub(crate) async fn commit_all(
    store: &dyn Store,
    fences: &[Guard],
    writes: Vec<Write>,
) -> Result<Option<Revision>> {
    let mut writes = writes.into_iter().peekable();
    let mut last_revision = Revision::default();
    while writes.peek().is_some() {
        let mut guards = fences.to_vec();
        let mut changes = Vec::new();
        let mut bytes = 0;
        while changes.len() < MAX_TRANSACTION_WRITES {
            let fits = |next: &Write| changes.is_empty() || bytes + next.size() <= MAX_TRANSACTION_BYTES;
            let Some(write) = writes.next_if(fits) else { break };
            bytes += write.size();
            guards.extend(write.guard);
            changes.extend(write.changes);
        }
        let Some(revision) = store.commit(guards, changes).await? else { return Ok(None) };
        last_revision = revision;
    }
    Ok(Some(last_revision))
}
