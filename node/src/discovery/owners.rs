//! Decides which file offers an id that several files have.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use hivemesh_addon_sdk::AddonId;

use super::checked_file::{CheckedAddon, CheckedFile};
use super::locate::ManifestFile;
use super::{Locations, Offering, Problem};

/// Where an addon is in a list of files.
#[derive(Clone, Copy)]
struct Position {
    file: usize,
    addon: usize,
}

impl Position {
    fn addon_in(self, files: &[CheckedFile]) -> &CheckedAddon {
        &files[self.file].addons[self.addon]
    }
}

/// It holds for a list of files for as long as each has the same ids.
pub struct Owners {
    by_id: BTreeMap<AddonId, Position>,
    /// The addons whose id another has.
    repeated: Vec<Position>,
}

impl Owners {
    /// Of two files with one id, the one that had it in `previous` keeps it, and otherwise the first by PATH and name.
    /// Among server lists, the last that has the name decides.
    pub fn new(files: &[CheckedFile], previous: &Locations) -> Self {
        let mut last_lists = HashMap::new();
        for (file, checked) in files.iter().enumerate() {
            last_lists.extend(checked.entry_names.iter().map(|name| (name, file)));
        }
        let mut candidates = Vec::new();
        for (file, checked) in files.iter().enumerate() {
            for (addon, id) in checked.ids().enumerate() {
                if checked.addons[addon].entry_name.as_ref().is_some_and(|name| last_lists[name] != file) {
                    continue;
                }
                let is_new = previous.get(id).is_none_or(|old| old.path != checked.file.path);
                candidates.push((is_new, id, Position { file, addon }));
            }
        }
        candidates.sort_by_key(|(is_new, _, position)| {
            let file = &files[position.file].file;
            (*is_new, file.path_index, &file.path)
        });
        let mut owners = Self { by_id: BTreeMap::new(), repeated: Vec::new() };
        for (_, id, position) in candidates {
            match owners.by_id.entry(id.clone()) {
                Entry::Vacant(entry) => {
                    entry.insert(position);
                }
                Entry::Occupied(_) => owners.repeated.push(position),
            }
        }
        owners.repeated.sort_by_key(|position| (position.file, position.addon));
        owners
    }

    /// Makes the last of `files` the owner of its ids. Returns `false`, and is then of no use, if one has an owner.
    pub fn add_last(&mut self, files: &[CheckedFile]) -> bool {
        let file = files.len() - 1;
        let mut ids = files[file].ids().enumerate();
        ids.all(|(addon, id)| self.by_id.insert(id.clone(), Position { file, addon }).is_none())
    }

    /// In PATH order, and then by id.
    pub fn offerings(&self, files: &[CheckedFile]) -> Vec<Arc<Offering>> {
        let mut positions: Vec<_> = self.by_id.values().collect();
        positions.sort_by_key(|position| files[position.file].file.path_index);
        positions.into_iter().map(|position| position.addon_in(files).offering.clone()).collect()
    }

    pub fn locations(&self, files: &[CheckedFile]) -> Locations {
        self.by_id
            .iter()
            .map(|(id, position)| (id.clone(), position.addon_in(files).location.clone()))
            .collect()
    }

    pub fn files_with_repeated_ids<'a>(
        &'a self,
        files: &'a [CheckedFile],
    ) -> impl Iterator<Item = &'a ManifestFile> {
        let has_other_name = |position: &&Position| {
            let owner = self.by_id[&position.addon_in(files).offering.identity.id];
            files[owner.file].file.name != files[position.file].file.name
        };
        self.repeated.iter().filter(has_other_name).map(|position| &files[position.file].file)
    }

    /// An error for each addon whose id another has.
    pub fn problems(&self, files: &[CheckedFile]) -> impl Iterator<Item = Arc<Problem>> {
        self.repeated.iter().map(move |position| {
            let addon = position.addon_in(files);
            let id = &addon.offering.identity.id;
            let owner = &self.by_id[id].addon_in(files).location.path;
            let message = format!("the id {id} is already used by {}", owner.display());
            Arc::new(addon.location.problem(id, "id", message, "give each addon its own id".into()))
        })
    }
}
