//! Follows the paths, and smooths over the ways that files get replaced: a manifest that is half written,
//! invalid or briefly missing removes nothing.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::AddonId;
use notify::event::{AccessKind, AccessMode, EventKind, ModifyKind};
use notify::{RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Inventory, Offering, locate, scan, scan_after};
use crate::wait::{Patience, when};

/// How long a manifest must be missing before its addon goes.
const GRACE: Duration = Duration::from_secs(2);
/// Lets a burst of writes end before anything is read.
const SETTLE: Duration = Duration::from_millis(15);
/// How long a writer may keep a manifest open before it is read anyway. Only Linux tells when a file is closed.
const WRITING: Duration = Duration::from_secs(if cfg!(target_os = "linux") { 10 } else { 0 });

/// The paths' inventory now, and a task that keeps it current.
pub fn watch(paths: Vec<PathBuf>) -> (watch::Receiver<Inventory>, impl Future<Output = ()>) {
    let mut watcher = Watcher {
        folders: Folders::new(),
        missing: Patience::new(GRACE),
        young_until: Some(Instant::now() + GRACE),
        inventory: watch::Sender::default(),
    };
    watcher.take(scan(&paths));
    let inventory = watcher.inventory.subscribe();
    let follow = async move {
        loop {
            let wake = watcher.young_until.into_iter().chain(watcher.missing.next()).min();
            tokio::select! {
                () = watcher.folders.changed.notified() => sleep(SETTLE).await,
                () = when(wake.map(sleep_until)) => {}
            }
            watcher.folders.written().await;
            let (paths, before) = (paths.clone(), watcher.inventory.borrow().sources.clone());
            if let Ok(found) = tokio::task::spawn_blocking(move || scan_after(&paths, &before)).await
                && watcher.folders.writing.borrow().is_empty()
            {
                watcher.take(found);
            }
        }
    };
    (inventory, follow)
}

struct Watcher {
    folders: Folders,
    missing: Patience<AddonId>,
    /// Until then, a manifest that an earlier run had may be just being replaced.
    young_until: Option<Instant>,
    inventory: watch::Sender<Inventory>,
}

impl Watcher {
    fn take(&mut self, mut found: Inventory) {
        self.folders.set(&found.folders);
        let before = self.inventory.borrow().clone();
        for problem in found.problems.iter().filter(|problem| !before.problems.contains(problem)) {
            match problem.is_error() {
                true => tracing::error!("{problem}"),
                false => tracing::warn!("{problem}"),
            }
        }

        let present: HashSet<_> =
            found.offerings.iter().map(|offering| offering.identity.id.clone()).collect();
        let absent = before.offerings.into_iter().filter(|offering| !present.contains(&offering.identity.id));
        let is_broken =
            |it: &Offering| it.file.as_ref().is_some_and(|file| found.unreadable.files.contains(file));
        let (broken, mut missing): (Vec<_>, Vec<_>) = absent.partition(is_broken);
        let counted = missing.iter().filter(|_| !found.unreadable.any);
        let gone = self.missing.overdue(counted.map(|offering| &offering.identity.id));
        missing.retain(|offering| !gone.contains(&offering.identity.id));
        found.offerings.extend(missing);
        for offering in broken {
            let file = offering.file.as_deref().unwrap_or_default();
            let problem =
                found.problems.iter().find(|problem| problem.is_error() && problem.file.ends_with(file));
            let why = problem.map(|it| super::Problem { file: file.into(), ..it.clone() }.to_string());
            found.offerings.push(Offering { manifest: Err(why.unwrap_or_default()), ..offering });
        }
        self.young_until.take_if(|until| *until <= Instant::now());
        found.unreadable.any |= self.young_until.is_some();
        self.inventory.send_if_modified(|current| std::mem::replace(current, found) != *current);
    }
}

/// Keeps `writing` current, and returns whether `event` calls for a new scan.
fn note(event: &notify::Event, writing: &watch::Sender<HashSet<PathBuf>>) -> bool {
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

struct Folders {
    watcher: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    changed: Arc<Notify>,
    /// Manifests that have been written to and not closed yet. Their first lines may be a valid manifest too.
    writing: watch::Sender<HashSet<PathBuf>>,
}

impl Folders {
    fn new() -> Self {
        let changed = Arc::new(Notify::new());
        let writing = watch::Sender::new(HashSet::new());
        let (signal, open) = (changed.clone(), writing.clone());
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if event.map_or(true, |event| note(&event, &open)) {
                signal.notify_one();
            }
        });
        let watcher =
            watcher.inspect_err(|error| tracing::warn!("changes to manifests need a restart: {error}"));
        Self { watcher: watcher.ok(), watched: BTreeSet::new(), changed, writing }
    }

    /// Waits until no manifest is being written.
    async fn written(&self) {
        if timeout(WRITING, self.writing.subscribe().wait_for(HashSet::is_empty)).await.is_err() {
            self.writing.send_modify(HashSet::clear);
        }
    }

    fn set(&mut self, folders: &BTreeSet<PathBuf>) {
        let Some(watcher) = &mut self.watcher else { return };
        for folder in self.watched.difference(folders) {
            watcher.unwatch(folder).ok();
        }
        // Each time, because a folder of the same name may be a new one.
        for folder in folders {
            let outcome = watcher.watch(folder, RecursiveMode::NonRecursive);
            if !self.watched.contains(folder) {
                outcome.unwrap_or_else(|error| tracing::warn!("cannot watch {}: {error}", folder.display()));
                // It may have changed between being read and being watched.
                self.changed.notify_one();
            }
        }
        self.watched.clone_from(folders);
    }
}
