//! Builds the inventory of the paths. A file is parsed again only if it, or something that it needs, has changed.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use super::archive_folder::ArchiveFolder;
use super::changes::Changes;
use super::checked_file::CheckedFile;
use super::locate::{self, Format, Layout, ManifestFile};
use super::owners::Owners;
use super::parse::parse;
use super::{BackendCheck, Inventory, Locations};
use crate::manifest::Unset;

pub struct Scanner {
    paths: Vec<PathBuf>,
    archives: Option<ArchiveFolder>,
    backend_check: BackendCheck,
    unset: Unset,
    /// `None` before the first scan, and after one that has panicked.
    last: Option<Scanned>,
}

/// What a full scan has found, with the files that were saved or added since.
struct Scanned {
    layout: Layout,
    files: Vec<CheckedFile>,
    /// Indexes of `files`.
    by_real_path: HashMap<PathBuf, usize>,
    owners: Owners,
    /// Of the owners.
    locations: Arc<Locations>,
}

#[derive(Default)]
struct ChangedFiles {
    /// Indexes of [`Scanned::files`].
    saved: Vec<usize>,
    added: Vec<ManifestFile>,
}

impl Scanner {
    pub fn new(paths: Vec<PathBuf>, archives: Option<ArchiveFolder>, backend_check: BackendCheck) -> Self {
        Self { paths, archives, backend_check, unset: Unset::IsError, last: None }
    }

    pub fn with_unset(self, unset: Unset) -> Self {
        Self { unset, ..self }
    }

    /// The folders that the last full scan depends on.
    pub fn folders(&self) -> BTreeSet<PathBuf> {
        self.last.as_ref().map(|last| last.layout.folders.clone()).unwrap_or_default()
    }

    /// Finds and reads every file. `previous` says which of two files with one id keeps it.
    pub(super) fn scan(&mut self, previous: &Locations) -> Inventory {
        let old_files = self.last.take().into_iter().flat_map(|last| last.files);
        let mut cache: HashMap<_, _> = old_files.map(|old| (old.file.real_path.clone(), old)).collect();
        let (found, layout) = locate::files(&self.paths);
        let mut files = Vec::with_capacity(found.len());
        let mut by_real_path = HashMap::with_capacity(found.len());
        for file in found {
            if by_real_path.contains_key(&file.real_path) {
                continue;
            }
            by_real_path.insert(file.real_path.clone(), files.len());
            files.push(match cache.remove(&file.real_path) {
                Some(cached) if cached.file == file && cached.is_current(self.backend_check) => cached,
                Some(cached) => self.read(file, &cached.entry_names),
                None => {
                    let names = recorded_entry_names(&file, previous);
                    self.read(file, &names)
                }
            });
        }
        let owners = Owners::new(&files, previous);
        let locations = Arc::new(owners.locations(&files));
        self.last.insert(Scanned { layout, files, by_real_path, owners, locations }).inventory()
    }

    /// Reads only the files that were saved or added. `None` if anything else has changed, which takes a full scan.
    pub(super) fn scan_saved(&mut self, changes: &Changes, previous: &Locations) -> Option<Inventory> {
        let ChangedFiles { saved, added } = self.last.as_ref()?.changed_files(changes)?;
        let mut scanned = self.last.take()?;
        let mut has_other_ids = false;
        let mut has_other_lines = false;
        for index in saved {
            let cached = &mut scanned.files[index];
            if !cached.is_current(self.backend_check) {
                let checked = self.read(cached.file.clone(), &cached.entry_names);
                has_other_ids |= !checked.ids().eq(cached.ids()) || checked.entry_names != cached.entry_names;
                has_other_lines |= !checked.locations().eq(cached.locations());
                *cached = checked;
            }
        }
        for file in added {
            has_other_ids |= !scanned.add(self.read(file, &[]));
        }
        if has_other_ids {
            scanned.owners = Owners::new(&scanned.files, previous);
        }
        if has_other_ids || has_other_lines {
            scanned.locations = Arc::new(scanned.owners.locations(&scanned.files));
        }
        Some(self.last.insert(scanned).inventory())
    }

    /// `earlier_names` are the entries that the file had as a server list.
    fn read(&self, file: ManifestFile, earlier_names: &[String]) -> CheckedFile {
        let parsed = parse(&file, &self.paths, self.archives.as_ref(), self.unset);
        let mut checked = CheckedFile::new(file, parsed, self.backend_check);
        if checked.is_unreadable && checked.entry_names.is_empty() {
            checked.entry_names = earlier_names.to_vec();
        }
        checked
    }
}

/// What the registry remembers of a server list that is read for the first time. An entry's name is mostly its id.
fn recorded_entry_names(file: &ManifestFile, previous: &Locations) -> Vec<String> {
    if Format::of(&file.path) != Some(Format::ServerList) {
        return Vec::new();
    }
    previous.iter().filter(|(_, location)| location.path == file.path).map(|(id, _)| id.to_string()).collect()
}

impl Scanned {
    /// `None` unless each change is to a known file that is still in its place, or is a new manifest.
    fn changed_files(&self, changes: &Changes) -> Option<ChangedFiles> {
        // A scan may have come across a temporary file while it was there.
        let was_found = |path| self.by_real_path.contains_key(path) || self.layout.links.contains(path);
        if changes.is_incomplete || changes.temporary.iter().any(was_found) {
            return None;
        }
        let mut changed = ChangedFiles::default();
        for real_path in BTreeSet::from_iter(&changes.paths) {
            let Some(&index) = self.by_real_path.get(real_path) else {
                changed.added.push(self.layout.new_file(real_path)?);
                continue;
            };
            let path = &self.files[index].file.path;
            // A broken link counts as a file, but other links may lead through it.
            let was_link = self.layout.links.contains(real_path);
            // One list can restrict the servers of another.
            let is_list = Format::of(path) == Some(Format::ServerList);
            if was_link || is_list || !path.is_file() || path.canonicalize().ok()? != *real_path {
                return None;
            }
            changed.saved.push(index);
        }
        Some(changed)
    }

    /// Returns `false` if another file has one of its ids, so that the owners must be decided again.
    fn add(&mut self, checked: CheckedFile) -> bool {
        let locations = checked.ids().cloned().zip(checked.locations().cloned());
        Arc::make_mut(&mut self.locations).extend(locations);
        self.by_real_path.insert(checked.file.real_path.clone(), self.files.len());
        let is_list = !checked.entry_names.is_empty();
        self.files.push(checked);
        !is_list && self.owners.add_last(&self.files)
    }

    fn inventory(&self) -> Inventory {
        let mut inventory = Inventory {
            offerings: self.owners.offerings(&self.files),
            problems: self.layout.problems.iter().cloned().map(Arc::new).collect(),
            locations: self.locations.clone(),
            ..Inventory::default()
        };
        inventory.unreadable.any = self.layout.is_incomplete;
        for checked in &self.files {
            inventory.problems.extend_from_slice(&checked.problems);
            if checked.is_unreadable {
                inventory.unreadable.files.insert(checked.file.name.clone());
                inventory.unreadable.addons.extend(checked.unreadable_ids.iter().cloned());
            } else if Format::of(&checked.file.path) == Some(Format::ServerList) {
                inventory.whole_lists.push(checked.file.path.clone());
            }
        }
        // Whatever such a file held before its id was edited has not been deleted.
        let repeated =
            self.owners.files_with_repeated_ids(&self.files).filter(|file| locate::is_document(&file.path));
        inventory.unreadable.files.extend(repeated.map(|file| file.name.clone()));

        inventory.problems.extend(self.owners.problems(&self.files));
        inventory.problems.sort_by(|left, right| left.file.cmp(&right.file));
        inventory
    }
}
