//! Tells what changes in a set of folders, and whether a manifest there is still being written.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use notify::event::{EventKind, ModifyKind};
use notify::{RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep_until;

use super::changes::{Changes, PendingChanges};
use super::locate;
use crate::open_writers::OpenWriters;
use crate::wait::when;

pub struct FolderWatcher {
    watcher: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    changed: Arc<Notify>,
    pending: Arc<Mutex<PendingChanges>>,
    pub writers: OpenWriters,
}

impl FolderWatcher {
    pub fn new() -> Self {
        let changed = Arc::new(Notify::new());
        let writers = OpenWriters::default();
        let pending = Arc::new(Mutex::new(PendingChanges::default()));
        let on_event = {
            let pending = pending.clone();
            let changed = changed.clone();
            let writers = writers.clone();
            move |event: notify::Result<notify::Event>| {
                match event {
                    Ok(event) => {
                        writers.record(&event, locate::is_manifest);
                        if !calls_for_scan(&event) {
                            return;
                        }
                        pending.lock().record(&event);
                    }
                    // Events may have been lost.
                    Err(_) => pending.lock().mark_incomplete(),
                }
                changed.notify_one();
            }
        };
        let watcher = RecommendedWatcher::new(on_event, OpenWriters::watcher_config())
            .inspect_err(|error| tracing::warn!("changes to manifests need a restart: {error}"));
        Self { watcher: watcher.ok(), watched: BTreeSet::new(), changed, pending, writers }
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

fn calls_for_scan(event: &notify::Event) -> bool {
    match event.kind {
        EventKind::Modify(ModifyKind::Data(_)) => event.paths.iter().any(|path| locate::is_manifest(path)),
        kind => !kind.is_access(),
    }
}
