//! Keeps a snapshot equal to the store: list, then watch, and list again whenever the watch ends.
//!
//! Readers never see a half-read store, nor an emptied one: remembered records are put back first.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::key::Key;
use crate::registry::{Write, commit_all};
use crate::snapshot::encode;
use crate::store::{Batch, Change, Changes, Error, Guard, Result, Store};
use crate::{Link, Mesh, Record, Snapshot, Stamp};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A shorter gap is a failover, which costs no node its lease.
const MIN_OUTAGE: Duration = Duration::from_secs(2);
/// Bounds the log of one outage.
const MAX_CAUSES: usize = 32;
/// That have already arrived, and go into one snapshot.
const MAX_BATCHES: usize = 1024;

pub(crate) struct Mirror {
    pub store: Arc<dyn Store>,
    pub snapshots: watch::Sender<Arc<Snapshot>>,
    /// When the last outage ended.
    pub recovered: Option<Instant>,
}

impl Mirror {
    /// Reads the store for the first time. Waits while it is away, and fails if it cannot be used.
    pub async fn open(&mut self) -> Result<Changes> {
        let mut causes = BTreeSet::new();
        loop {
            match self.list(None).await {
                Ok(changes) => return Ok(changes),
                Err(error @ Error::Unusable(_)) => return Err(error),
                Err(error) => self.on_error(error, &mut causes).await,
            }
        }
    }

    pub async fn run(mut self, mut changes: Changes) {
        loop {
            self.watch(changes).await;
            let since = Instant::now();
            let mut causes = BTreeSet::new();
            changes = loop {
                match self.list(Some(since)).await {
                    Ok(changes) => break changes,
                    Err(error) => self.on_error(error, &mut causes).await,
                }
            };
        }
    }

    fn current(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Publishes a snapshot that may differ from the last in any way.
    fn replace(&self, snapshot: Snapshot) {
        self.snapshots.send_replace(Arc::new(snapshot.following(&self.current())));
    }

    /// Reports each of an outage's `causes` once. The first may be a timeout that hides the real one.
    async fn on_error(&self, error: Error, causes: &mut BTreeSet<String>) {
        if causes.len() < MAX_CAUSES && causes.insert(error.to_string()) {
            tracing::warn!("the registry is away, and is being tried again: {error}");
            self.replace(Snapshot {
                link: Link::Lost(error.to_string()),
                ..Snapshot::clone(&self.current())
            });
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }

    /// Returns when the store must be listed again.
    async fn watch(&self, changes: Changes) {
        let mut groups = changes.ready_chunks(MAX_BATCHES);
        while let Some(batches) = groups.next().await {
            let Ok(batches) = batches.into_iter().collect::<Result<Vec<_>>>() else { return };
            // Someone is emptying the key space. Listing again puts the records back.
            if batches.iter().any(|batch| mesh_change(batch).is_some()) {
                return;
            }
            let mut snapshot = Snapshot::clone(&self.current());
            snapshot.apply(batches);
            self.snapshots.send_replace(Arc::new(snapshot));
        }
    }

    async fn list(&mut self, unwatched_since: Option<Instant>) -> Result<Changes> {
        let known = self.current();
        let mut was_reset = false;
        loop {
            let (listing, changes) = self.store.follow().await?;
            check_format(&listing)?;
            let mut found = Snapshot::default();
            found.apply([listing]);
            let Some(mesh) = &found.mesh else {
                let create = Change::put(Key::Mesh, encode(&new_mesh(known.mesh.as_deref())), None);
                self.store.commit(vec![Guard::new(Key::Mesh, None)], vec![create]).await?;
                continue;
            };
            if let Some(known_mesh) = &known.mesh {
                was_reset |= known_mesh.epoch != mesh.epoch || found.revision < known.revision;
            }
            let lost = if was_reset { restore(&known, &found) } else { Vec::new() };
            if !lost.is_empty() {
                tracing::warn!("the registry has lost data: restoring {} entries from memory", lost.len());
                commit_all(&*self.store, &[], lost).await?;
                continue;
            }
            if matches!(known.link, Link::Lost(_)) {
                tracing::info!("the registry answers again");
            }
            let was_away = unwatched_since.is_some_and(|since| since.elapsed() > MIN_OUTAGE);
            if was_reset || was_away {
                self.recovered = Some(Instant::now());
            }
            found.link = Link::Live { recovered: self.recovered };
            self.replace(found);
            return Ok(changes);
        }
    }
}

fn mesh_change(batch: &Batch) -> Option<&Change> {
    batch.changes.iter().find(|change| Key::parse(&change.key) == Some(Key::Mesh))
}

fn check_format(listing: &Batch) -> Result<()> {
    let Some(entry) = mesh_change(listing).and_then(|change| change.entry.as_ref()) else { return Ok(()) };
    match serde_json::from_str(&entry.value) {
        Ok(Mesh { format: Mesh::FORMAT, .. }) => Ok(()),
        _ => Err(Error::Unusable(format!(
            "the registry is not in format {}, the one that this hivemesh knows: upgrade this node",
            Mesh::FORMAT
        ))),
    }
}

fn new_mesh(remembered: Option<&Mesh>) -> Mesh {
    let seal_key = remembered.map(|mesh| mesh.seal_key.clone()).unwrap_or_else(|| {
        let mut key = [0; 32];
        aws_lc_rs::rand::fill(&mut key).expect("the system has a source of randomness");
        base64::engine::general_purpose::STANDARD.encode(key)
    });
    Mesh { format: Mesh::FORMAT, epoch: Stamp::now(), seal_key }
}

/// What to write so that `found` has every record of `known`. The earliest registration and the latest promotion
/// win, so it does not matter which node restores first, or whether a new node has registered the addon afresh.
fn restore(known: &Snapshot, found: &Snapshot) -> Vec<Write> {
    let mut writes = Vec::new();
    for digest in
        known.records.values().filter_map(|record| record.definitions.as_ref()).collect::<BTreeSet<_>>()
    {
        writes.extend(known.definitions.get(digest).into_iter().flat_map(|blob| Write::blob(blob, found)));
    }
    for (id, ours) in &known.records {
        let theirs = found.records.get(id);
        let merged = match theirs {
            None => Record::clone(ours),
            Some(theirs) => Record {
                registered: ours.registered.min(theirs.registered),
                promoted: ours.promoted.max(theirs.promoted),
                definitions: theirs.definitions.clone().or_else(|| ours.definitions.clone()),
                ..Record::clone(theirs)
            },
        };
        writes.extend(Write::record(theirs, &merged));
    }
    writes
}
