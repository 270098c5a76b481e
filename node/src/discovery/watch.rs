//! Keeps the inventory current as files change. A manifest that is half written, invalid or briefly missing
//! does not remove its addon.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::AddonId;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::archive_folder::ArchiveFolder;
use super::changes::Changes;
use super::folder_watcher::FolderWatcher;
use super::locate::ManifestFile;
use super::scan::Scanner;
use super::{
    BackendCheck, Inventory, Locations, ManifestLocation, Offering, Problem, locate, publish,
    without_shared_ends,
};
use crate::wait::{GracePeriod, when};

/// How long a manifest must be missing before its addon is removed.
const REMOVAL_GRACE: Duration = Duration::from_secs(2);
/// Lets a burst of writes end before anything is read. On Linux, a writer is also awaited until it closes the file.
const DEBOUNCE: Duration = Duration::from_millis(if cfg!(target_os = "linux") { 5 } else { 15 });

/// The paths' inventory now, and a task that keeps it current and deletes the archives that fall out of use.
/// Without `state_dir`, archives are unpacked into temporary folders. Of two files with one id, the one that is
/// named in `recorded_files` keeps it.
pub fn watch(
    paths: Vec<PathBuf>,
    state_dir: Option<PathBuf>,
    backend_check: BackendCheck,
    recorded_files: Vec<(AddonId, String)>,
) -> (watch::Receiver<Inventory>, impl Future<Output = ()>) {
    let mut watcher = InventoryWatcher {
        folders: FolderWatcher::new(),
        missing: GracePeriod::new(REMOVAL_GRACE),
        startup_grace_until: Some(Instant::now() + REMOVAL_GRACE),
        inventory: watch::Sender::default(),
    };
    // The folders are watched before their files are read, so that no second scan is needed for changes in between.
    let (files, layout) = locate::files(&paths);
    watcher.folders.set_folders(layout.folders);
    watcher.folders.take_changes();
    let archives = state_dir.as_deref().map(ArchiveFolder::in_state_dir);
    let mut scanner = Scanner::new(paths, archives.clone(), backend_check);
    watcher.update(scanner.scan(&locations_of(recorded_files, &files)));
    watcher.folders.set_folders(scanner.folders());
    let inventory = watcher.inventory.subscribe();
    // The first scan has locked the folders that are still needed.
    let task = async move {
        tokio::join!(watcher.run(scanner), when(archives.map(ArchiveFolder::keep_clean)));
    };
    (inventory, task)
}

fn locations_of(recorded_files: Vec<(AddonId, String)>, files: &[ManifestFile]) -> Locations {
    let first_by_name: HashMap<_, _> = files.iter().rev().map(|file| (&file.name, &file.path)).collect();
    let mut locations = Locations::new();
    for (addon, name) in recorded_files {
        if let Some(&path) = first_by_name.get(&name) {
            locations.insert(
                addon,
                Arc::new(ManifestLocation { path: path.clone(), ..ManifestLocation::default() }),
            );
        }
    }
    locations
}

struct InventoryWatcher {
    folders: FolderWatcher,
    missing: GracePeriod<AddonId>,
    /// Until then, the inventory counts as incomplete: a manifest of an earlier run may be being replaced.
    startup_grace_until: Option<Instant>,
    inventory: watch::Sender<Inventory>,
}

impl InventoryWatcher {
    async fn run(mut self, scanner: Scanner) {
        let scanner = Arc::new(Mutex::new(scanner));
        let mut is_published = true;
        loop {
            let deadline = self.startup_grace_until.into_iter().chain(self.missing.next_expiry()).min();
            let is_due = tokio::select! {
                () = self.folders.changed() => false,
                () = when(deadline.map(sleep_until)) => true,
            };
            self.wait_for_end_of_burst().await;
            let mut changes = self.folders.take_changes();
            changes.is_incomplete |= is_due;
            if is_published && changes == Changes::default() {
                continue;
            }
            let scanner = scanner.clone();
            let previous = self.inventory.borrow().locations.clone();
            let scan = tokio::task::spawn_blocking(move || rescan(&mut scanner.lock(), &changes, &previous));
            let Ok((found, folders)) = scan.await else { continue };
            // A file that is being written may have been read in part. Its events call for another scan.
            is_published = !self.folders.writers.any();
            if is_published {
                self.update(found);
            }
            if let Some(folders) = folders {
                self.folders.set_folders(folders);
            }
        }
    }

    async fn wait_for_end_of_burst(&self) {
        // The debounce starts once a file is closed, because a rename may follow.
        self.folders.writers.wait_until_closed().await;
        sleep(DEBOUNCE).await;
        self.folders.writers.wait_until_closed().await;
    }

    fn update(&mut self, mut found: Inventory) {
        let before = self.inventory.borrow();
        for problem in difference(&found.problems, &before.problems, |problem| problem) {
            if problem.is_error() {
                tracing::error!("{problem}");
            } else {
                tracing::warn!("{problem}");
            }
        }
        let absent = difference(&before.offerings, &found.offerings, |offering| &offering.identity.id);
        let absent = absent.cloned().collect();
        drop(before);
        self.keep_absent_addons(absent, &mut found);
        match self.startup_grace_until {
            Some(until) if Instant::now() < until => found.unreadable.any = true,
            _ => self.startup_grace_until = None,
        }
        publish(&self.inventory, found);
    }

    /// Adds to `found` the absent addons whose file is unreadable, or has not been missing for long.
    fn keep_absent_addons(&mut self, absent: Vec<Arc<Offering>>, found: &mut Inventory) {
        let errors = errors_by_file_name(&found.problems);
        let mut unreadable = Vec::new();
        let mut missing = Vec::new();
        for offering in absent {
            let is_list_whole = offering.path.as_ref().is_some_and(|path| found.whole_lists.contains(path));
            match &offering.file {
                Some(file) if !is_list_whole && found.unreadable.holds(&offering.identity.id, file) => {
                    let manifest = Err(first_error_in(file, &errors));
                    unreadable.push(Arc::new(Offering { manifest, ..Arc::unwrap_or_clone(offering) }));
                }
                _ => missing.push(offering),
            }
        }
        // While a folder cannot be read, no manifest is known to be missing.
        let known_missing = if found.unreadable.any { &[] } else { missing.as_slice() };
        let expired = self.missing.expired(known_missing.iter().map(|offering| &offering.identity.id));
        let expired: HashSet<_> = expired.into_iter().collect();
        missing.retain(|offering| !expired.contains(&offering.identity.id));
        found.offerings.extend(missing);
        found.offerings.extend(unreadable);
    }
}

/// The inventory after `changes`, and the folders to watch if it took a full scan.
fn rescan(
    scanner: &mut Scanner,
    changes: &Changes,
    previous: &Locations,
) -> (Inventory, Option<BTreeSet<PathBuf>>) {
    if let Some(found) = scanner.scan_saved(changes, previous) {
        return (found, None);
    }
    let found = scanner.scan(previous);
    (found, Some(scanner.folders()))
}

/// The `items` whose key none of `others` has.
fn difference<'a, T, K: Eq + Hash + 'a>(
    items: &'a [Arc<T>],
    others: &'a [Arc<T>],
    key: fn(&T) -> &K,
) -> impl Iterator<Item = &'a Arc<T>> {
    let (items, others) = without_shared_ends(items, others);
    let other_keys: HashSet<_> = others.iter().map(|other| key(other)).collect();
    items.iter().filter(move |item| !other_keys.contains(key(item)))
}

type ErrorsByFileName<'a> = HashMap<Option<&'a OsStr>, Vec<&'a Problem>>;

fn errors_by_file_name(problems: &[Arc<Problem>]) -> ErrorsByFileName<'_> {
    let mut errors = ErrorsByFileName::new();
    for problem in problems.iter().filter(|problem| problem.is_error()) {
        errors.entry(problem.file.file_name()).or_default().push(problem);
    }
    errors
}

/// The file's first error, with the file named without its folder.
fn first_error_in(file: &str, errors: &ErrorsByFileName) -> String {
    let candidates = errors.get(&Path::new(file).file_name()).map_or(&[][..], Vec::as_slice);
    match candidates.iter().find(|problem| problem.file.ends_with(file)) {
        Some(problem) => Problem { file: file.into(), ..Problem::clone(problem) }.to_string(),
        None => "its manifest is now in another file, which cannot be read".to_owned(),
    }
}
