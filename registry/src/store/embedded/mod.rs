//! The store of a single node: every entry in memory, and the durable ones in an SQLite database too.
//!
//! Processes that share the database see each other's durable entries when they open it and when they next write
//! one. Leased entries are private to each process. Keyed values are only in the database, and are shared at once.

mod database;
mod error;
mod keyed;
mod setup;
mod state;
mod state_file;

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::time::Instant;

use self::database::Database;
use self::state::State;
use super::{
    Batch, Change, Changes, Error, Guard, LeaseId, NewValue, Result, Revision, Store, Version, Versioned,
};

pub struct Embedded {
    state: Arc<Mutex<State>>,
    /// Locked after `state`, where both are needed.
    database: Arc<Mutex<Database>>,
    /// Apart from `state`, so that a renewal never waits for the disk. A lease is removed only with `state` locked.
    leases: Arc<Leases>,
    next_lease: AtomicI64,
    /// Apart from `database`, so that asking for the alarm does not wait for the disk while all is well.
    was_unwritable: Arc<AtomicBool>,
}

type Leases = parking_lot::Mutex<HashMap<LeaseId, Lease>>;

struct Lease {
    ttl: Duration,
    deadline: Instant,
}

impl Embedded {
    /// Opens `registry.db` in `folder`, which must exist. A new database starts with the entries of a `state.json`
    /// in that folder. This blocks on the disk. If that is full, the store opens, and durable writes fail until
    /// there is space.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn open(folder: &Path) -> Result<Self> {
        let mut database = Database::new(folder)?;
        let mut state = State::new();
        database.load_entries(&mut state)?;
        let was_unwritable = database.was_unwritable();
        let database = Arc::new(Mutex::new(database));
        tokio::spawn(sweep_keyed_values(Arc::downgrade(&database)));
        Ok(Self {
            state: Arc::new(Mutex::new(state)),
            database,
            leases: Arc::default(),
            next_lease: AtomicI64::new(1),
            was_unwritable,
        })
    }

    fn has_ended_lease(&self, changes: &[Change]) -> bool {
        let leases = self.leases.lock();
        changes.iter().filter_map(Change::lease).any(|lease| !leases.contains_key(&lease))
    }
}

/// Runs `work` on a thread that may block. Once begun, it finishes even if the caller stops waiting.
async fn with_database<T: Send + 'static>(
    database: Arc<Mutex<Database>>,
    work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mut database = database.lock_owned().await;
    match tokio::task::spawn_blocking(move || work(&mut database)).await {
        Ok(outcome) => outcome,
        Err(error) => {
            Err(Error::Unavailable(format!("the embedded registry did not finish a request: {error}")))
        }
    }
}

/// Runs until the store is dropped.
async fn sweep_keyed_values(database: Weak<Mutex<Database>>) {
    while let Some(database) = database.upgrade() {
        if let Err(error) = with_database(database, keyed::sweep).await {
            tracing::warn!("cannot delete expired values: {error}");
        }
        tokio::time::sleep(keyed::SWEEP_INTERVAL).await;
    }
}

/// Ends `lease` when its deadline has passed. Returns early if it is revoked or the store is dropped.
async fn expire_lease(state: Weak<Mutex<State>>, leases: Arc<Leases>, lease: LeaseId) {
    while let Some(state) = state.upgrade() {
        let mut state = state.lock_owned().await;
        let deadline = {
            let mut leases = leases.lock();
            let Some(&Lease { deadline, .. }) = leases.get(&lease) else { return };
            if deadline <= Instant::now() {
                leases.remove(&lease);
                state.delete_leased(lease);
                return;
            }
            deadline
        };
        drop(state);
        tokio::time::sleep_until(deadline).await;
    }
}

#[async_trait]
impl Store for Embedded {
    async fn follow(&self) -> Result<(Batch, Changes)> {
        Ok(self.state.lock().await.follow())
    }

    async fn commit(&self, guards: Vec<Guard>, changes: Vec<Change>) -> Result<Option<Revision>> {
        let mut state = self.state.clone().lock_owned().await;
        if self.has_ended_lease(&changes) {
            // As on etcd, a failed guard is reported first.
            if !state.satisfies(&guards) {
                return Ok(None);
            }
            return Err(Error::Unavailable("the lease has ended".to_owned()));
        }
        if !changes.iter().any(|change| state.needs_disk(change)) {
            if !state.satisfies(&guards) {
                return Ok(None);
            }
            return Ok(Some(state.apply(changes)));
        }
        with_database(self.database.clone(), move |database| {
            if !database.commit_entries(&mut *state, &changes, |state| state.satisfies(&guards))? {
                return Ok(None);
            }
            Ok(Some(state.apply(changes)))
        })
        .await
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let lease = LeaseId(self.next_lease.fetch_add(1, Ordering::Relaxed));
        self.leases.lock().insert(lease, Lease { ttl, deadline: Instant::now() + ttl });
        tokio::spawn(expire_lease(Arc::downgrade(&self.state), self.leases.clone(), lease));
        Ok(lease)
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        let mut leases = self.leases.lock();
        let Some(lease) = leases.get_mut(&lease) else { return Ok(false) };
        lease.deadline = Instant::now() + lease.ttl;
        Ok(true)
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        let mut state = self.state.lock().await;
        self.leases.lock().remove(&lease);
        state.delete_leased(lease);
        Ok(())
    }

    async fn alarm(&self) -> Option<String> {
        if !self.was_unwritable.load(Ordering::Relaxed) {
            return None;
        }
        let outcome = with_database(self.database.clone(), Database::test_write).await;
        outcome.err().map(|error| error.to_string())
    }

    async fn close(&self) {
        let close = |database: &mut Database| {
            database.close();
            Ok(())
        };
        with_database(self.database.clone(), close).await.ok();
    }

    async fn get_keyed(&self, key: &str) -> Result<Option<Versioned>> {
        let key = key.to_owned();
        with_database(self.database.clone(), move |database| keyed::get(database, &key)).await
    }

    async fn swap_keyed(
        &self,
        key: &str,
        expected: Option<Version>,
        new: Option<NewValue>,
    ) -> Result<Option<Version>> {
        let key = key.to_owned();
        with_database(self.database.clone(), move |database| keyed::swap(database, &key, expected, new)).await
    }
}
