//! The store of a single node: everything in memory, and durable entries in a state file too.
//!
//! Processes that share the file see each other's durable entries when they open it and when they next write one.
//! Leased entries are private to each.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, mpsc};
use tokio::time::Instant;

use super::state_file::{Entries, StateFile};
use super::{Batch, Change, Changes, Entry, Error, Guard, LeaseId, Result, Revision, Store};

pub struct Embedded(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    path: PathBuf,
    revision: Revision,
    entries: BTreeMap<String, Entry>,
    leases: HashMap<LeaseId, Lease>,
    granted: i64,
    followers: Vec<mpsc::UnboundedSender<Batch>>,
}

struct Lease {
    ttl: Duration,
    ends: Instant,
}

impl Embedded {
    /// Opens the state file at `path`, whose folder must exist.
    pub fn open(path: &Path) -> Result<Self> {
        let mut state = State { path: path.to_owned(), revision: Revision(1), ..State::default() };
        state.catch_up(&StateFile::lock(path)?)?;
        Ok(Self(Arc::new(Mutex::new(state))))
    }
}

impl State {
    fn durable(&self) -> Entries {
        let durable = self.entries.iter().filter(|(_, entry)| entry.lease.is_none());
        durable.map(|(key, entry)| (key.clone(), entry.value.clone())).collect()
    }

    fn is_durable(&self, change: &Change) -> bool {
        change.entry.iter().chain(self.entries.get(&change.key)).any(|entry| entry.lease.is_none())
    }

    /// Takes in what other processes have written.
    fn catch_up(&mut self, file: &StateFile) -> Result<()> {
        let Some(theirs) = file.read()? else { return Ok(()) };
        let ours = self.durable();
        let gone = ours.keys().filter(|key| !theirs.contains_key(*key)).map(Change::delete);
        let new = theirs.iter().filter(|(key, value)| ours.get(*key) != Some(value));
        self.apply(gone.chain(new.map(|(key, value)| Change::put(key, value.clone(), None))).collect());
        Ok(())
    }

    fn commit(&mut self, guards: &[Guard], changes: Vec<Change>) -> Result<Option<Revision>> {
        let durable = changes.iter().any(|change| self.is_durable(change));
        let file = durable.then(|| StateFile::lock(&self.path)).transpose()?;
        file.iter().try_for_each(|file| self.catch_up(file))?;
        if guards.iter().any(|guard| self.entries.get(&guard.key).map(|it| &it.value) != guard.value.as_ref())
        {
            return Ok(None);
        }
        let mut leases = changes.iter().filter_map(|change| change.entry.as_ref()?.lease);
        if leases.any(|lease| !self.leases.contains_key(&lease)) {
            return Err(Error::Unavailable("the lease has ended".to_owned()));
        }
        if let Some(file) = file {
            let mut entries = self.durable();
            for Change { key, entry } in &changes {
                match entry {
                    Some(Entry { value, lease: None }) => entries.insert(key.clone(), value.clone()),
                    _ => entries.remove(key),
                };
            }
            file.write(&entries)?;
        }
        self.apply(changes);
        Ok(Some(self.revision))
    }

    fn apply(&mut self, mut changes: Vec<Change>) {
        changes.retain(|Change { key, entry }| match entry {
            Some(entry) => {
                self.entries.insert(key.clone(), entry.clone());
                true
            }
            None => self.entries.remove(key).is_some(),
        });
        if !changes.is_empty() {
            self.revision.0 += 1;
            let batch = Batch { revision: self.revision, changes };
            self.followers.retain(|follower| follower.send(batch.clone()).is_ok());
        }
    }

    fn end(&mut self, lease: LeaseId) {
        self.leases.remove(&lease);
        let held = self.entries.iter().filter(|(_, entry)| entry.lease == Some(lease));
        self.apply(held.map(|(key, _)| Change::delete(key)).collect());
    }
}

async fn expire(state: Weak<Mutex<State>>, lease: LeaseId) -> Option<()> {
    loop {
        let mut state = state.upgrade()?.lock_owned().await;
        let ends = state.leases.get(&lease)?.ends;
        if ends <= Instant::now() {
            state.end(lease);
        }
        drop(state);
        tokio::time::sleep_until(ends).await;
    }
}

#[async_trait]
impl Store for Embedded {
    async fn follow(&self) -> Result<(Batch, Changes)> {
        let mut state = self.0.lock().await;
        let (follower, mut batches) = mpsc::unbounded_channel();
        state.followers.push(follower);
        let all =
            state.entries.iter().map(|(key, entry)| Change { key: key.clone(), entry: Some(entry.clone()) });
        let listing = Batch { revision: state.revision, changes: all.collect() };
        Ok((listing, stream::poll_fn(move |cx| batches.poll_recv(cx)).map(Ok).boxed()))
    }

    async fn commit(&self, guards: Vec<Guard>, changes: Vec<Change>) -> Result<Option<Revision>> {
        let mut state = self.0.clone().lock_owned().await;
        let commit = tokio::task::spawn_blocking(move || state.commit(&guards, changes));
        commit.await.map_err(|error| Error::Unavailable(error.to_string()))?
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let mut state = self.0.lock().await;
        state.granted += 1;
        let lease = LeaseId(state.granted);
        state.leases.insert(lease, Lease { ttl, ends: Instant::now() + ttl });
        tokio::spawn(expire(Arc::downgrade(&self.0), lease));
        Ok(lease)
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        let mut state = self.0.lock().await;
        Ok(state.leases.get_mut(&lease).map(|lease| lease.ends = Instant::now() + lease.ttl).is_some())
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.0.lock().await.end(lease);
        Ok(())
    }
}
