//! A node's handle to the registry, and the one path by which it writes.

use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_core::AddonId;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::key::Key;
use crate::mirror::Mirror;
use crate::snapshot::encode;
use crate::store::{Change, Error, Guard, LeaseId, Result, Revision, Store};
use crate::{Blob, KeyedStore, Record, Snapshot, Stored, lease};

/// Below etcd's limits of 128 operations and 1.5 MiB.
const MAX_TRANSACTION_WRITES: usize = 120;
const MAX_TRANSACTION_BYTES: usize = 1 << 20;
/// How long a writer waits for its own write to appear in the snapshot.
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest wait after a write that failed.
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// How often an edit is tried while others keep changing its record.
const MAX_EDIT_ATTEMPTS: usize = 10;

/// Its background tasks stop when it is dropped.
pub struct Registry {
    store: Arc<dyn Store>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    pub(crate) lease: watch::Receiver<Option<LeaseId>>,
    ttl: Duration,
    tasks: parking_lot::Mutex<JoinSet<()>>,
}

/// A change, and the condition that it depends on.
pub(crate) struct Write {
    pub guard: Option<Guard>,
    pub change: Change,
}

impl From<Change> for Write {
    fn from(change: Change) -> Self {
        Self { guard: None, change }
    }
}

impl Write {
    /// Changes `key`, unless someone else has changed it since `old` was read.
    pub fn swap<T>(key: &Key, old: Option<&Stored<T>>, change: Change) -> Self {
        Self { guard: Some(Guard::new(key, old.map(Stored::text))), change }
    }

    /// `None` if there is nothing to change.
    pub fn record(old: Option<&Stored<Record>>, new: &Record) -> Option<Self> {
        if old.is_some_and(|old| **old == *new) {
            return None;
        }
        let key = Key::Record(new.identity.id.clone());
        Some(Self::swap(&key, old, Change::put(&key, encode(new), None)))
    }

    /// Nothing if `snapshot` already has the whole blob.
    pub fn blob(blob: &Blob, snapshot: &Snapshot) -> impl Iterator<Item = Self> {
        let stored = snapshot.definitions.get(&blob.digest);
        let is_stored = stored.is_some_and(|stored| stored.is_whole() || **stored == *blob);
        let mut writes = Vec::new();
        if !is_stored {
            writes.extend(blob.entries().map(|(key, part)| Self::from(Change::put(key, part, None))));
        }
        writes.into_iter()
    }

    /// The bytes that it adds to a transaction. The key counts twice, for the guard and for the change.
    fn size(&self) -> usize {
        let mut bytes = 2 * self.change.key.len();
        if let Some(Guard { value: Some(expected), .. }) = &self.guard {
            bytes += expected.len();
        }
        if let Some(entry) = &self.change.entry {
            bytes += entry.value.len();
        }
        bytes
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
            changes.push(write.change);
        }
        let Some(revision) = store.commit(guards, changes).await? else { return Ok(None) };
        last_revision = revision;
    }
    Ok(Some(last_revision))
}

impl Registry {
    /// Waits for the first snapshot, however long the store is away. Leased entries outlive the node by `ttl`.
    pub async fn open(store: Arc<dyn Store>, ttl: Duration) -> Result<Self> {
        let (sender, snapshots) = watch::channel(Arc::default());
        let (lease_sender, lease) = watch::channel(None);
        let mut mirror = Mirror { store: store.clone(), snapshots: sender, recovered: None };
        let changes = mirror.open().await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(mirror.run(changes));
        tasks.spawn(lease::keep_alive(store.clone(), ttl, lease_sender));
        Ok(Self { store, snapshots, lease, ttl, tasks: tasks.into() })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// A slow reader skips snapshots, but always gets the latest.
    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.clone()
    }

    /// The values that nodes share but do not mirror.
    pub fn keyed(&self) -> KeyedStore {
        KeyedStore::new(self.store.clone())
    }

    pub fn lease_ttl(&self) -> Duration {
        self.ttl
    }

    /// Gives up the lease, so that other nodes need not wait for it to run out. Nothing may be written after this.
    pub async fn close(&self) {
        self.tasks.lock().abort_all();
        let lease = *self.lease.borrow();
        if let Some(lease) = lease
            && let Err(error) = self.store.revoke(lease).await
        {
            tracing::warn!("cannot give up the lease, so it will run out by itself: {error}");
        }
    }

    /// Makes `addon` the latest write. Returns `false` if there is no such addon.
    pub async fn promote(&self, addon: &AddonId) -> Result<bool> {
        self.edit(addon, |snapshot, old| {
            Write::record(Some(old), &Record { promoted: Some(snapshot.next_stamp()), ..Record::clone(old) })
        })
        .await
    }

    /// Deletes the record of `addon`. Returns `false` if there is none, or if a live node offers it.
    pub async fn remove(&self, addon: &AddonId) -> Result<bool> {
        let key = Key::Record(addon.clone());
        self.edit(addon, |snapshot, old| {
            if snapshot.instances_of(addon).next().is_some() {
                return None;
            }
            Some(Write::swap(&key, Some(old), Change::delete(&key)))
        })
        .await
    }

    /// Commits the write that `edit` makes of a record. Returns `false` if there is no record, or no write.
    async fn edit(
        &self,
        addon: &AddonId,
        edit: impl Fn(&Snapshot, &Stored<Record>) -> Option<Write>,
    ) -> Result<bool> {
        for _ in 0..MAX_EDIT_ATTEMPTS {
            let snapshot = self.snapshot();
            let Some(old) = snapshot.records.get(addon) else { return Ok(false) };
            let Some(write) = edit(&snapshot, old) else { return Ok(false) };
            if self.write(&snapshot, None, vec![write]).await? {
                return Ok(true);
            }
        }
        Err(Error::Unavailable(format!("the record of {addon} keeps changing")))
    }

    /// Commits writes that were worked out from `basis`, and returns whether all their guards held.
    /// By then the current snapshot shows the outcome, or a pause has passed, so a caller can simply loop.
    pub(crate) async fn write(
        &self,
        basis: &Snapshot,
        fence: Option<Guard>,
        writes: Vec<Write>,
    ) -> Result<bool> {
        let mesh = Guard::new(Key::Mesh, basis.mesh.as_ref().map(Stored::text));
        let fences: Vec<_> = fence.into_iter().chain([mesh]).collect();
        let outcome = commit_all(&*self.store, &fences, writes).await;
        match outcome {
            Ok(Some(revision)) => self.wait_for_revision(revision, VISIBILITY_TIMEOUT).await,
            Ok(None) => self.wait_for_revision(Revision(basis.revision.0 + 1), RETRY_DELAY).await,
            Err(_) => tokio::time::sleep(RETRY_DELAY).await,
        }
        Ok(outcome?.is_some())
    }

    async fn wait_for_revision(&self, revision: Revision, timeout: Duration) {
        let mut snapshots = self.snapshots();
        tokio::time::timeout(timeout, snapshots.wait_for(|snapshot| snapshot.revision >= revision))
            .await
            .ok();
    }
}
