//! Keeps a snapshot equal to the store: list, then watch, and list again whenever the watch ends.
//!
//! Readers never see a half-read store, nor one that has lost data: what this node remembers is put back first.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use futures_util::StreamExt;
use hivemesh_addon_core::AddonId;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::backoff::short_backoff;
use crate::key::Key;
use crate::snapshot::encode;
use crate::store::{Batch, Change, Changes, Error, Guard, Result, Store};
use crate::write::commit_all;
use crate::{Link, Mesh, Snapshot, Stamp, repair};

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

#[derive(Default)]
struct Outage {
    failures: u32,
    /// Those that have been reported. The first may be a timeout that hides the real one.
    causes: BTreeSet<String>,
}

impl Mirror {
    /// Reads the store for the first time. Waits while it is away, and fails if it cannot be used.
    pub async fn open(&mut self) -> Result<Changes> {
        let mut outage = Outage::default();
        loop {
            match self.list(None).await {
                Ok(changes) => return Ok(changes),
                Err(error @ Error::Unusable(_)) => return Err(error),
                Err(error) => self.on_error(error, &mut outage).await,
            }
        }
    }

    pub async fn run(mut self, mut changes: Changes) {
        loop {
            self.watch(changes).await;
            let since = Instant::now();
            let mut outage = Outage::default();
            changes = loop {
                match self.list(Some(since)).await {
                    Ok(changes) => break changes,
                    Err(error) => self.on_error(error, &mut outage).await,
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

    async fn on_error(&self, error: Error, outage: &mut Outage) {
        outage.failures += 1;
        if outage.causes.len() < MAX_CAUSES && outage.causes.insert(error.to_string()) {
            tracing::warn!("the registry is away, and is being tried again: {error}");
            self.replace(Snapshot {
                link: Link::Lost(error.to_string()),
                ..Snapshot::clone(&self.current())
            });
        }
        tokio::time::sleep(short_backoff(outage.failures)).await;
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
            let written = addons_of_records(&batches);
            let known = self.current();
            let mut snapshot = Snapshot::clone(&known);
            snapshot.apply(batches);
            if written.iter().any(|addon| repair::has_lost_record(addon, &known, &snapshot))
                && repair::all_nodes_stamp_their_writes(&known)
            {
                return;
            }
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
            let may_have_lost_data = was_reset || repair::all_nodes_stamp_their_writes(&known);
            if may_have_lost_data && self.put_back_lost_data(&known, &found).await? {
                was_reset = true;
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

    /// Returns whether `found` lacks any of what is `known`.
    async fn put_back_lost_data(&self, known: &Snapshot, found: &Snapshot) -> Result<bool> {
        let writes = repair::lost_writes(known, found);
        if writes.is_empty() && !repair::has_earlier_run_of_a_node(known, found) {
            return Ok(false);
        }
        tracing::warn!("the registry has lost data: restoring {} entries from memory", writes.len());
        // A backup has instances as they were then. Their nodes write them again, and stay in view until they have.
        for lease in found.leases() {
            self.store.revoke(lease).await?;
        }
        commit_all(&*self.store, &[], writes).await?;
        Ok(true)
    }
}

fn mesh_change(batch: &Batch) -> Option<&Change> {
    batch.changes.iter().find(|change| Key::parse(&change.key) == Some(Key::Mesh))
}

fn check_format(listing: &Batch) -> Result<()> {
    let Some(entry) = mesh_change(listing).and_then(|change| change.entry.as_ref()) else { return Ok(()) };
    let format = serde_json::from_str::<Value>(&entry.value).ok().and_then(|mesh| mesh["format"].as_u64());
    if format.is_some_and(|format| format != u64::from(Mesh::FORMAT)) {
        return Err(Error::Unusable(format!(
            "the registry is not in format {}, the one that this hivemesh knows: upgrade this node",
            Mesh::FORMAT
        )));
    }
    match serde_json::from_str::<Mesh>(&entry.value) {
        Ok(_) => Ok(()),
        Err(_) => Err(Error::Unusable(format!(
            "the registry's key `{}` is damaged: delete it, and the nodes write it again",
            Key::Mesh
        ))),
    }
}

fn addons_of_records(batches: &[Batch]) -> Vec<AddonId> {
    let mut addons = Vec::new();
    for change in batches.iter().flat_map(|batch| &batch.changes) {
        if let Some(Key::Record(addon)) = Key::parse(&change.key) {
            addons.push(addon);
        }
    }
    addons
}

fn new_mesh(remembered: Option<&Mesh>) -> Mesh {
    let seal_key = remembered.map(|mesh| mesh.seal_key.clone()).unwrap_or_else(|| {
        let mut key = [0; 32];
        aws_lc_rs::rand::fill(&mut key).expect("the system has a source of randomness");
        base64::engine::general_purpose::STANDARD.encode(key)
    });
    Mesh { format: Mesh::FORMAT, epoch: Stamp::now(), seal_key }
}
