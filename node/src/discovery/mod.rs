//! From paths to manifests: finds the files, reads them, and follows their changes.
//!
//! ```text
//! folder_watcher -> changes -> watch -> scan -> locate -> parse -> checked_file -> Inventory
//! ```
//!
//! A saved or added manifest costs only its own file. Any other change has every file found again and compared with its `inputs`.

mod archive;
mod archive_folder;
mod changes;
mod checked_file;
mod edn;
mod folder_watcher;
mod inputs;
mod locate;
mod owners;
mod parse;
mod problem;
mod redact;
mod saves;
mod scan;
mod server_list;
#[cfg(test)]
mod tests;
mod this_node;
mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Identity};
use hivemesh_registry::Unreadable;
pub use problem::Problem;
pub use saves::counting_saves;
pub use this_node::ThisNode;
pub use watch::watch;

use crate::manifest::{Flaw, Manifest, Selection, Severity, Unset};

/// The static checks of a manifest that need a backend. The caller supplies them.
pub type BackendCheck = fn(&Manifest) -> Option<Flaw>;

/// An addon that this node can offer.
#[derive(Clone, Debug, PartialEq)]
pub struct Offering {
    pub identity: Arc<Identity>,
    /// The manifest's file, named without its folder. `None` for an addon that joined by itself.
    pub file: Option<String>,
    /// The manifest, or why it cannot run here. Either way the addon keeps its load order and reserved names.
    pub manifest: Result<Arc<Manifest>, String>,
    /// `None` for an addon that joined by itself.
    pub path: Option<PathBuf>,
    pub restriction: Restriction,
}

/// What a manifest withholds, even if it has errors. An earlier one that offers more must not serve on in its place.
#[derive(Clone, Debug, PartialEq)]
pub enum Restriction {
    Tools(Selection),
    /// It asks for a restriction that cannot be applied.
    All,
}

impl Restriction {
    pub fn forbids(&self, earlier: &Manifest) -> bool {
        match self {
            Self::Tools(selection) => selection.may_withhold_more_than(&earlier.selection),
            Self::All => true,
        }
    }
}

/// What the paths hold. Inventories share what has not changed, so cloning and comparing them follow few pointers.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// In PATH order, and then by id.
    pub offerings: Vec<Arc<Offering>>,
    pub unreadable: Unreadable,
    pub problems: Vec<Arc<Problem>>,
    locations: Arc<Locations>,
    /// The server lists that could be read. Another PATH with the same file name may be among the unreadable.
    whole_lists: Vec<PathBuf>,
}

type Locations = BTreeMap<AddonId, Arc<ManifestLocation>>;

/// Where an addon's manifest is, and the line of each of its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct ManifestLocation {
    path: PathBuf,
    lines: Box<[(String, usize)]>,
}

impl ManifestLocation {
    fn line_of(&self, key: &str) -> Option<usize> {
        self.lines.iter().rfind(|(known, _)| known == key).map(|(_, line)| *line)
    }

    fn problem(&self, addon: &AddonId, key: &str, message: String, hint: String) -> Problem {
        let problem = Problem::new(Severity::Error, &self.path, message, hint);
        Problem { line: self.line_of(key), addon: Some(addon.clone()), ..problem }
    }
}

impl PartialEq for Inventory {
    fn eq(&self, other: &Self) -> bool {
        let (own_offerings, other_offerings) = without_shared_ends(&self.offerings, &other.offerings);
        own_offerings == other_offerings
            && self.unreadable == other.unreadable
            && self.problems == other.problems
            && self.locations == other.locations
    }
}

/// Both lists without the values that they share at their starts and ends. No pointer is followed.
pub fn without_shared_ends<'a, T>(one: &'a [Arc<T>], other: &'a [Arc<T>]) -> (&'a [Arc<T>], &'a [Arc<T>]) {
    let is_shared = |(one, other): &(&Arc<T>, &Arc<T>)| Arc::ptr_eq(one, other);
    let start = one.iter().zip(other).take_while(is_shared).count();
    let (one, other) = (&one[start..], &other[start..]);
    let end = one.iter().rev().zip(other.iter().rev()).take_while(is_shared).count();
    (&one[..one.len() - end], &other[..other.len() - end])
}

impl Inventory {
    /// An error at a key of an addon's manifest.
    pub fn problem_at(&self, addon: &AddonId, key: &str, message: String, hint: String) -> Problem {
        self.locations.get(addon).cloned().unwrap_or_default().problem(addon, key, message, hint)
    }
}

/// Reads every manifest under `paths`. Nothing is started, and one bad file spoils no other.
/// An archive's files are in a temporary folder for as long as its manifests live.
pub fn scan(paths: &[PathBuf], backend_check: BackendCheck) -> Inventory {
    scan_with(paths, backend_check, Unset::IsError)
}

pub fn scan_with(paths: &[PathBuf], backend_check: BackendCheck, unset: Unset) -> Inventory {
    scan::Scanner::new(paths.to_vec(), None, backend_check).with_unset(unset).scan(&Locations::new())
}

/// Publishes `inventory`, and wakes the receivers only if it differs from the last one.
fn publish(sender: &tokio::sync::watch::Sender<Inventory>, inventory: Inventory) {
    sender.send_if_modified(|current| {
        let has_changed = *current != inventory;
        *current = inventory;
        has_changed
    });
}
