//! Which files under a PATH are manifests.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Inventory, Problem};
use crate::manifest::Severity;

pub const PROJECT_FILE: &str = "addon.toml";
pub const PROJECT_FOLDERS: [&str; 2] = ["META-INF/hive-addons", "resources/META-INF/hive-addons"];

/// A file that may describe addons.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ManifestFile {
    pub path: PathBuf,
    /// `path` with its links resolved.
    pub real_path: PathBuf,
    /// The same on every node that has this file, wherever its PATH is.
    pub name: String,
    /// What the manifest's relative paths start from.
    pub folder: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Toml,
    Edn,
    ServerList,
    Archive,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "toml" => Some(Self::Toml),
            "edn" => Some(Self::Edn),
            "json" | "jsonc" => Some(Self::ServerList),
            "jar" | "zip" => Some(Self::Archive),
            _ => None,
        }
    }
}

/// Whether a file of this name can describe addons.
pub fn is_manifest(path: &Path) -> bool {
    Format::of(path).is_some()
}

/// Whether a file of this name is the text of one manifest.
pub fn is_document(path: &Path) -> bool {
    matches!(Format::of(path), Some(Format::Toml | Format::Edn))
}

/// The files under one PATH. The folders to watch, and any that cannot be read, are noted in `inventory`.
pub fn files(path: &Path, inventory: &mut Inventory) -> Vec<ManifestFile> {
    let mut search = Search { root: path, inventory, files: Vec::new() };
    search.watch_around(path);
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => {
            if !search.project(path) {
                search.folder(path);
            }
        }
        Ok(_) => search.add(path),
        Err(error) => search.failed(path, &error),
    }
    search.files
}

struct Search<'a> {
    root: &'a Path,
    inventory: &'a mut Inventory,
    files: Vec<ManifestFile>,
}

impl Search<'_> {
    /// A server list counts only as a PATH of its own: JSON beside manifests is more often their data.
    fn folder(&mut self, folder: &Path) {
        for entry in self.entries(folder) {
            if entry.is_dir() {
                self.project(&entry);
            } else if is_document(&entry) || Format::of(&entry) == Some(Format::Archive) {
                self.add(&entry);
            }
        }
    }

    /// Adds the manifests of an addon project, if `folder` is one.
    fn project(&mut self, folder: &Path) -> bool {
        let is_project_file =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(PROJECT_FILE));
        let mut manifests: Vec<_> = self.entries(folder).into_iter().filter(is_project_file).collect();
        let mut is_project = !manifests.is_empty();
        for inner in PROJECT_FOLDERS.map(|inner| folder.join(inner)) {
            if inner.is_dir() {
                manifests.extend(self.entries(&inner).into_iter().filter(|path| is_document(path)));
                is_project = true;
            }
        }
        for path in &manifests {
            self.add(path);
        }
        is_project
    }

    /// Sorted, and without the hidden files that editors and Kubernetes leave.
    fn entries(&mut self, folder: &Path) -> Vec<PathBuf> {
        self.watch(folder);
        let listing =
            fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = match listing {
            Ok(paths) => paths,
            Err(error) => {
                self.failed(folder, &error);
                return Vec::new();
            }
        };
        paths.retain(|path| !is_hidden(path));
        paths.sort();
        paths
    }

    fn add(&mut self, path: &Path) {
        self.watch_around(path);
        let name = match path.strip_prefix(self.root) {
            Ok(relative) if !relative.as_os_str().is_empty() => relative.as_os_str(),
            _ => path.file_name().unwrap_or_default(),
        };
        self.files.push(ManifestFile {
            path: path.to_owned(),
            real_path: path.canonicalize().unwrap_or_else(|_| path.to_owned()),
            name: name.to_string_lossy().into_owned(),
            folder: parent(path),
        });
    }

    /// Files and links are replaced more often than written, so their folders are what is watched.
    fn watch_around(&mut self, path: &Path) {
        self.watch(&parent(path));
        if let Ok(target) = path.canonicalize() {
            self.watch(&parent(&target));
        }
    }

    fn watch(&mut self, folder: &Path) {
        if let Ok(folder) = folder.canonicalize() {
            self.inventory.folders.insert(folder);
        }
    }

    fn failed(&mut self, path: &Path, error: &io::Error) {
        self.inventory.unreadable.any |= error.kind() != ErrorKind::NotFound;
        let hint = "a PATH is a manifest, a server list, an archive or a folder";
        self.inventory.problems.push(Problem::new(
            Severity::Error,
            path,
            format!("cannot be read: {error}"),
            hint,
        ));
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn parent(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    absolute.parent().unwrap_or(&absolute).to_owned()
}
