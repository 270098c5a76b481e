//! Tells what changes in a set of folders, and whether a manifest there is still being written.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use notify::event::{AccessKind, AccessMode, EventKind, ModifyKind};
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep_until, timeout};

use super::changes::{Changes, PendingChanges};
use super::locate;
use crate::wait::when;

/// How long a writer may keep a manifest open before it is read anyway. Only Linux tells when a file is closed.
const MAX_WRITE_TIME: Duration = Duration::from_secs(if cfg!(target_os = "linux") { 10 } else { 0 });

pub struct FolderWatcher {
    watcher: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    changed: Arc<Notify>,
    pending: Arc<Mutex<PendingChanges>>,
    /// Manifests that have been written to and not closed yet. Their first lines may be a valid manifest too.
    writing: watch::Sender<HashSet<PathBuf>>,
}

impl FolderWatcher {
    pub fn new() -> Self {
        let changed = Arc::new(Notify::new());
        let writing = watch::Sender::new(HashSet::new());
        let pending = Arc::new(Mutex::new(PendingChanges::default()));
        let on_event = {
            let pending = pending.clone();
            let changed = changed.clone();
            let writing = writing.clone();
            move |event: notify::Result<notify::Event>| {
                match event {
                    Ok(event) if track_writers(&event, &writing) => pending.lock().record(&event),
                    Ok(_) => return,
                    // Events may have been lost.
                    Err(_) => pending.lock().mark_incomplete(),
                }
                changed.notify_one();
            }
        };
        // Reading is not reported, or a full scan's own events could overflow the queue and call for another.
        let config = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let watcher = RecommendedWatcher::new(on_event, config)
            .inspect_err(|error| tracing::warn!("changes to manifests need a restart: {error}"));
        Self { watcher: watcher.ok(), watched: BTreeSet::new(), changed, pending, writing }
    }

    /// Returns at once if there has been a change since it last returned.
    pub async fn changed(&self) {
        let next_decision = self.pending.lock().next_decision();
        tokio::select! {
            () = self.changed.notified() => {}
            () = when(next_decision.map(sleep_until)) => {}
        }
    }

    pub fn take_changes(&self) -> Changes {
        self.pending.lock().take()
    }

    pub fn has_writers(&self) -> bool {
        !self.writing.borrow().is_empty()
    }

    /// Waits until no manifest is being written.
    pub async fn wait_for_writers(&self) {
        if timeout(MAX_WRITE_TIME, self.writing.subscribe().wait_for(HashSet::is_empty)).await.is_err() {
            self.writing.send_modify(HashSet::clear);
        }
    }

    pub fn set_folders(&mut self, folders: BTreeSet<PathBuf>) {
        let Some(watcher) = &mut self.watcher else { return };
        for folder in self.watched.difference(&folders) {
            watcher.unwatch(folder).ok();
        }
        // Known folders are watched again too, because one may have been replaced under the same name.
        for folder in &folders {
            let outcome = watcher.watch(folder, RecursiveMode::NonRecursive);
            if !self.watched.contains(folder) {
                if let Err(error) = outcome {
                    tracing::warn!("cannot watch {}: {error}", folder.display());
                }
                // It may have changed between being read and being watched.
                self.pending.lock().mark_incomplete();
                self.changed.notify_one();
            }
        }
        self.watched = folders;
    }
}

/// Keeps `writing` current, and returns whether `event` calls for a new scan.
fn track_writers(event: &notify::Event, writing: &watch::Sender<HashSet<PathBuf>>) -> bool {
    let manifests = || event.paths.iter().filter(|path| locate::is_manifest(path));
    match event.kind {
        EventKind::Modify(ModifyKind::Data(_)) => {
            writing.send_modify(|writing| writing.extend(manifests().cloned()));
            return manifests().next().is_some();
        }
        EventKind::Access(AccessKind::Close(AccessMode::Write))
        | EventKind::Modify(ModifyKind::Name(_))
        | EventKind::Remove(_) => {
            writing.send_modify(|writing| writing.retain(|path| !event.paths.contains(path)));
        }
        _ => {}
    }
    !event.kind.is_access()
}
