//! Keeps the inventory current as files change. A manifest that is half written, invalid or briefly missing
//! does not remove its addon.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::AddonId;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::archive_folder::ArchiveFolder;
use super::folder_watcher::FolderWatcher;
use super::scan::Scanner;
use super::{BackendCheck, Inventory, Offering, Problem, publish};
use crate::wait::{GracePeriod, when};

/// How long a manifest must be missing before its addon is removed.
const REMOVAL_GRACE: Duration = Duration::from_secs(2);
/// Lets a burst of writes end before anything is read.
const DEBOUNCE: Duration = Duration::from_millis(15);

/// The paths' inventory now, and a task that keeps it current and deletes the archives that fall out of use.
/// Without `state_dir`, archives are unpacked into temporary folders.
pub fn watch(
    paths: Vec<PathBuf>,
    state_dir: Option<PathBuf>,
    backend_check: BackendCheck,
) -> (watch::Receiver<Inventory>, impl Future<Output = ()>) {
    let mut watcher = InventoryWatcher {
        folders: FolderWatcher::new(),
        missing: GracePeriod::new(REMOVAL_GRACE),
        startup_grace_until: Some(Instant::now() + REMOVAL_GRACE),
        inventory: watch::Sender::default(),
    };
    let archives = state_dir.as_deref().map(ArchiveFolder::in_state_dir);
    let mut scanner = Scanner::new(paths, archives.clone(), backend_check);
    watcher.update(scanner.scan(&HashMap::new()));
    let inventory = watcher.inventory.subscribe();
    // The first scan has locked the folders that are still needed.
    let task = async move {
        tokio::join!(watcher.run(scanner), when(archives.map(ArchiveFolder::keep_clean)));
    };
    (inventory, task)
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
        loop {
            let deadline = self.startup_grace_until.into_iter().chain(self.missing.next_expiry()).min();
            tokio::select! {
                () = self.folders.changed() => sleep(DEBOUNCE).await,
                () = when(deadline.map(sleep_until)) => {}
            }
            self.folders.wait_for_writers().await;
            let scanner = scanner.clone();
            let previous = self.inventory.borrow().locations.clone();
            if let Ok(found) = tokio::task::spawn_blocking(move || scanner.lock().scan(&previous)).await
                && !self.folders.has_writers()
            {
                self.update(found);
            }
        }
    }

    fn update(&mut self, mut found: Inventory) {
        self.folders.set_folders(&found.folders);
        let before = self.inventory.borrow().clone();
        for problem in found.problems.iter().filter(|problem| !before.problems.contains(problem)) {
            if problem.is_error() {
                tracing::error!("{problem}");
            } else {
                tracing::warn!("{problem}");
            }
        }
        self.keep_absent_addons(before.offerings, &mut found);
        match self.startup_grace_until {
            Some(until) if Instant::now() < until => found.unreadable.any = true,
            _ => self.startup_grace_until = None,
        }
        publish(&self.inventory, found);
    }

    /// Adds to `found` the earlier addons whose file is unreadable, or has not been missing for long.
    fn keep_absent_addons(&mut self, earlier: Vec<Offering>, found: &mut Inventory) {
        let present: HashSet<_> =
            found.offerings.iter().map(|offering| offering.identity.id.clone()).collect();
        let mut unreadable = Vec::new();
        let mut missing = Vec::new();
        for offering in earlier {
            if present.contains(&offering.identity.id) {
                continue;
            }
            match &offering.file {
                Some(file) if found.unreadable.files.contains(file) => {
                    let manifest = Err(first_error_in(file, &found.problems));
                    unreadable.push(Offering { manifest, ..offering });
                }
                _ => missing.push(offering),
            }
        }
        // While a folder cannot be read, no manifest is known to be missing.
        let known_missing = if found.unreadable.any { &[] } else { missing.as_slice() };
        let expired = self.missing.expired(known_missing.iter().map(|offering| &offering.identity.id));
        missing.retain(|offering| !expired.contains(&offering.identity.id));
        found.offerings.extend(missing);
        found.offerings.extend(unreadable);
    }
}

/// The file's first error, with the file named without its folder.
fn first_error_in(file: &str, problems: &[Problem]) -> String {
    match problems.iter().find(|problem| problem.is_error() && problem.file.ends_with(file)) {
        Some(problem) => Problem { file: file.into(), ..problem.clone() }.to_string(),
        None => String::new(),
    }
}
