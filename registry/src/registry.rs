//! A node's handle to the registry, and the one path by which it writes.

use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_core::AddonId;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::key::Key;
use crate::lease::{self, Lease};
use crate::mirror::Mirror;
use crate::store::{Error, Guard, Result, Revision, Store};
use crate::write::{Write, commit_all};
use crate::{KeyedStore, Link, Record, Snapshot, Stored};

/// How long a writer waits for its own write to appear in the snapshot.
const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest wait for the change that has made a guard fail.
const CONFLICT_TIMEOUT: Duration = Duration::from_millis(200);
/// How often an edit is tried while others keep changing its record.
const MAX_EDIT_ATTEMPTS: usize = 10;

/// Its background tasks stop when it is dropped.
pub struct Registry {
    store: Arc<dyn Store>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    pub(crate) lease: watch::Receiver<Lease>,
    ttl: Duration,
    tasks: parking_lot::Mutex<JoinSet<()>>,
}

impl Registry {
    /// Waits for the first snapshot, however long the store is away. Leased entries outlive the node by `ttl`.
    pub async fn open(store: Arc<dyn Store>, ttl: Duration) -> Result<Self> {
        let (sender, snapshots) = watch::channel(Arc::default());
        let (lease_sender, lease) = watch::channel(Lease::Pending);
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

    /// After an outage, every node gets one lease to say what it is still running. `None` if that time is over.
    pub fn recovery_end(&self, snapshot: &Snapshot) -> Option<Instant> {
        let Link::Live { recovered: Some(recovered) } = snapshot.link else { return None };
        Some(recovered + self.ttl).filter(|end| *end > Instant::now())
    }

    /// Gives up the lease, so that other nodes need not wait for it to run out. Nothing may be written after this.
    pub async fn close(&self) {
        self.tasks.lock().abort_all();
        let lease = self.lease.borrow().id();
        if let Some(lease) = lease
            && let Err(error) = self.store.revoke(lease).await
        {
            tracing::warn!("cannot give up the lease, so it will run out by itself: {error}");
        }
        self.store.close().await;
    }

    /// Why the store takes no writes, if it says so.
    pub async fn alarm(&self) -> Option<String> {
        self.store.alarm().await
    }

    /// Makes `addon` the latest write. Returns `false` if there is no such addon, or its record is not understood.
    pub async fn promote(&self, addon: &AddonId) -> Result<bool> {
        self.edit(addon, |snapshot, old| {
            if !old.is_understood() {
                return None;
            }
            Write::record(Some(old), Record { promoted: Some(snapshot.next_stamp()), ..Record::clone(old) })
        })
        .await
    }

    /// Deletes the record of `addon`. Returns `false` if there is none, or if a live node offers it.
    pub async fn remove(&self, addon: &AddonId) -> Result<bool> {
        self.edit(addon, |snapshot, old| {
            if snapshot.instances_of(addon).next().is_some() {
                return None;
            }
            Some(Write::removal(addon, old))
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
    /// By then the current snapshot shows the outcome, or a pause has passed. After an error the caller must pause.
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
            Ok(None) => self.wait_for_revision(Revision(basis.revision.0 + 1), CONFLICT_TIMEOUT).await,
            Err(_) => {}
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
