//! From paths to manifests: finds the files, reads them, and follows their changes.

mod archive;
mod edn;
mod locate;
mod problem;
mod read;
mod redact;
mod saves;
mod server_list;
#[cfg(test)]
mod tests;
mod this_node;
mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use crate::manifest::Manifest;
use crate::manifest::Severity;
use hivemesh_addon_sdk::{AddonId, Identity};
use hivemesh_registry::Unreadable;
pub use problem::Problem;

pub use saves::counting_saves;
pub use this_node::ThisNode;
pub use watch::watch;

/// An addon that this node can offer.
#[derive(Clone, Debug, PartialEq)]
pub struct Offering {
    pub identity: Arc<Identity>,
    /// The manifest's file, named without its folder. `None` for an addon that joined by itself.
    pub file: Option<String>,
    /// The manifest, or why it cannot run here. Either way the addon keeps its place and its names.
    pub manifest: Result<Arc<Manifest>, String>,
}

/// What the paths hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// In PATH order, and then by id.
    pub offerings: Vec<Offering>,
    pub unreadable: Unreadable,
    pub problems: Vec<Problem>,
    /// Where a change can alter all this.
    folders: BTreeSet<PathBuf>,
    sources: HashMap<AddonId, Source>,
}

/// Where an addon's manifest is, and the line of each of its keys.
#[derive(Clone, Debug, Default, PartialEq)]
struct Source {
    path: PathBuf,
    lines: HashMap<String, usize>,
}

impl Source {
    fn problem(&self, addon: &AddonId, key: &str, message: String, hint: String) -> Problem {
        let problem = Problem::new(Severity::Error, &self.path, message, hint);
        Problem { line: self.lines.get(key).copied(), addon: Some(addon.clone()), ..problem }
    }
}

impl Inventory {
    /// An error at a key of an addon's manifest.
    pub fn problem_at(&self, addon: &AddonId, key: &str, message: String, hint: String) -> Problem {
        self.sources.get(addon).unwrap_or(&Source::default()).problem(addon, key, message, hint)
    }
}

/// Reads every manifest under `paths`. Nothing is started, and one bad file spoils no other.
pub fn scan(paths: &[PathBuf]) -> Inventory {
    scan_after(paths, &HashMap::new())
}

/// Of two files with one id, the one that had it `before` keeps it, and otherwise the first.
fn scan_after(paths: &[PathBuf], before: &HashMap<AddonId, Source>) -> Inventory {
    let (mut inventory, mut seen, mut found) = (Inventory::default(), BTreeSet::new(), Vec::new());
    for (place, path) in paths.iter().enumerate() {
        for file in locate::files(path, &mut inventory) {
            if seen.insert(file.path.canonicalize().unwrap_or_else(|_| file.path.clone())) {
                found.extend(read::offerings(&file, &mut inventory).into_iter().map(|it| (place, it)));
            }
        }
    }
    found.sort_by_key(|(_, (it, source))| {
        before.get(&it.identity.id).is_none_or(|old| old.path != source.path)
    });
    let mut kept = BTreeMap::new();
    for (place, (offering, source)) in found {
        let id = offering.identity.id.clone();
        if let Some(other) = inventory.sources.get(&id) {
            let message = format!("the id {id} is already used by {}", other.path.display());
            inventory.problems.push(source.problem(&id, "id", message, "give each addon its own id".into()));
        } else {
            inventory.sources.insert(id.clone(), source);
            kept.insert((place, id), offering);
        }
    }
    inventory.problems.sort_by(|a, b| a.file.cmp(&b.file));
    Inventory { offerings: kept.into_values().collect(), ..inventory }
}
