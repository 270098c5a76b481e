//! Builds the inventory of the paths. A file is parsed again only if it, or a file that it reads, has changed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use hivemesh_addon_sdk::AddonId;

use super::archive_folder::ArchiveFolder;
use super::locate::{self, ManifestFile};
use super::parse::{ParsedAddon, ParsedFile, ParsedItem, parse};
use super::{BackendCheck, Inventory, ManifestLocation, Offering, Problem};
use crate::manifest::{self, Severity};

pub struct Scanner {
    paths: Vec<PathBuf>,
    archives: Option<ArchiveFolder>,
    backend_check: BackendCheck,
    /// The files that the last scan found.
    cache: HashMap<ManifestFile, ParsedFile>,
}

/// An addon that is offered unless another file has its id.
struct Candidate {
    /// Which PATH it is under.
    path_index: usize,
    offering: Offering,
    location: ManifestLocation,
}

impl Scanner {
    pub fn new(paths: Vec<PathBuf>, archives: Option<ArchiveFolder>, backend_check: BackendCheck) -> Self {
        Self { paths, archives, backend_check, cache: HashMap::new() }
    }

    /// Of two files with one id, the one that had it in `previous` keeps it, and otherwise the first.
    pub(super) fn scan(&mut self, previous: &HashMap<AddonId, ManifestLocation>) -> Inventory {
        let mut old_cache = std::mem::take(&mut self.cache);
        let mut inventory = Inventory::default();
        let mut real_paths = HashSet::new();
        let mut candidates = Vec::new();
        for (path_index, path) in self.paths.iter().enumerate() {
            for file in locate::files(path, &mut inventory) {
                if !real_paths.insert(file.real_path.clone()) {
                    continue;
                }
                let parsed = match old_cache.remove(&file) {
                    Some(cached) if cached.inputs.are_unchanged() => cached,
                    _ => parse(&file, self.archives.as_ref()),
                };
                for item in &parsed.items {
                    match item {
                        ParsedItem::Addon(addon) => {
                            let offering = self.offering(addon, &file, &mut inventory.problems);
                            candidates.push(Candidate {
                                path_index,
                                offering,
                                location: addon.location.clone(),
                            });
                        }
                        ParsedItem::Unreadable(problems) => {
                            inventory.unreadable.files.insert(file.name.clone());
                            inventory.problems.extend_from_slice(problems);
                        }
                        ParsedItem::Skipped(problems) => inventory.problems.extend_from_slice(problems),
                    }
                }
                self.cache.insert(file, parsed);
            }
        }
        add_offerings(&mut inventory, candidates, previous);
        inventory.problems.sort_by(|left, right| left.file.cmp(&right.file));
        inventory
    }

    /// Runs the static checks, and adds all of the addon's problems to `reported`.
    /// The checks are not cached, because a missing program can be installed without any manifest changing.
    fn offering(&self, addon: &ParsedAddon, file: &ManifestFile, reported: &mut Vec<Problem>) -> Offering {
        let mut problems = addon.problems.clone();
        if let Some(manifest) = &addon.manifest
            && let Some(flaw) = manifest.flaw().or_else(|| (self.backend_check)(manifest))
        {
            problems.push(manifest::Problem {
                severity: flaw.severity,
                line: addon.location.lines.get(flaw.key).copied().unwrap_or(1),
                message: flaw.message,
                hint: flaw.hint,
            });
        }
        let manifest = match problems.iter().find(|problem| problem.severity == Severity::Error) {
            Some(error) => Err(public_reason(error, addon, file)),
            None => addon.manifest.clone().ok_or_else(String::new),
        };
        for problem in problems {
            reported.push(Problem { addon: Some(addon.identity.id.clone()), ..addon.origin.locate(problem) });
        }
        Offering { identity: addon.identity.clone(), file: Some(file.name.clone()), manifest }
    }
}

/// An error as the registry may store it: without the manifest's private text or this node's folders.
fn public_reason(error: &manifest::Problem, addon: &ParsedAddon, file: &ManifestFile) -> String {
    let redacted = manifest::Problem {
        message: addon.private_text.redact(&error.message),
        hint: addon.private_text.redact(&error.hint),
        ..*error
    };
    Problem { file: file.name.clone().into(), ..addon.origin.locate(redacted) }.to_string()
}

/// Offers one candidate for each id, and reports the others.
fn add_offerings(
    inventory: &mut Inventory,
    mut candidates: Vec<Candidate>,
    previous: &HashMap<AddonId, ManifestLocation>,
) {
    let is_new = |candidate: &Candidate| {
        previous.get(&candidate.offering.identity.id).is_none_or(|old| old.path != candidate.location.path)
    };
    // The sort is stable: the files that already had their id come first, and the rest keep their order.
    candidates.sort_by_key(is_new);
    let mut kept = BTreeMap::new();
    for Candidate { path_index, offering, location } in candidates {
        let id = offering.identity.id.clone();
        if let Some(other) = inventory.locations.get(&id) {
            let message = format!("the id {id} is already used by {}", other.path.display());
            inventory.problems.push(location.problem(
                &id,
                "id",
                message,
                "give each addon its own id".into(),
            ));
        } else {
            inventory.locations.insert(id.clone(), location);
            kept.insert((path_index, id), offering);
        }
    }
    inventory.offerings = kept.into_values().collect();
}
