//! Which files under a PATH are manifests.

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Problem;
use crate::manifest::Severity;

pub const PROJECT_FILE: &str = "addon.toml";
pub const PROJECT_FOLDERS: [&str; 2] = ["META-INF/hive-addons", "resources/META-INF/hive-addons"];

/// A file that may describe addons.
#[derive(Clone, PartialEq, Eq)]
pub struct ManifestFile {
    /// Which PATH it is under.
    pub path_index: usize,
    pub path: PathBuf,
    /// `path` with its links resolved.
    pub real_path: PathBuf,
    /// The same on every node that has this file, wherever its PATH is.
    pub name: String,
    /// What the manifest's relative paths start from.
    pub folder: PathBuf,
}

impl ManifestFile {
    /// Absolute, with its links as they are.
    pub fn whole_path(&self) -> PathBuf {
        self.folder.join(self.path.file_name().unwrap_or_default())
    }

    fn new(file: &Item, root: &Path, path_index: usize) -> Self {
        let name = match file.path.strip_prefix(root) {
            Ok(relative) if !relative.as_os_str().is_empty() => relative.as_os_str(),
            _ => file.path.file_name().unwrap_or_default(),
        };
        Self {
            path_index,
            path: file.path.clone(),
            real_path: file.real_path.clone(),
            name: name.to_string_lossy().into_owned(),
            folder: parent(&file.path),
        }
    }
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
            "json" | "jsonc" | "code-workspace" => Some(Self::ServerList),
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

/// What a search of the PATHs finds beside the files.
#[derive(Default)]
pub struct Layout {
    /// The folders to watch for changes, with their links resolved.
    pub folders: BTreeSet<PathBuf>,
    /// The links in the folders that were listed.
    pub links: HashSet<PathBuf>,
    /// Of PATHs and folders that cannot be read.
    pub problems: Vec<Problem>,
    /// Whether one of those exists, and so may hold manifests.
    pub is_incomplete: bool,
    /// The PATHs that are folders of manifests, each with its index.
    manifest_folders: Vec<(usize, Item)>,
}

impl Layout {
    /// The manifest that a new file is, if a search is sure to find just that one more.
    pub fn new_file(&self, real_path: &Path) -> Option<ManifestFile> {
        // A broken link or a missing PATH may lead to it too.
        if !self.links.is_empty() || !self.problems.is_empty() {
            return None;
        }
        let name = real_path.file_name()?;
        let is_plain_file = real_path.symlink_metadata().ok()?.is_file() && !is_hidden(real_path);
        if !is_plain_file || !is_document(real_path) || name.eq_ignore_ascii_case(PROJECT_FILE) {
            return None;
        }
        let real_folder = real_path.parent()?;
        if PROJECT_FOLDERS.iter().any(|inner| real_folder.ends_with(inner)) {
            return None;
        }
        let (path_index, folder) =
            self.manifest_folders.iter().find(|(_, folder)| folder.real_path == real_folder)?;

        let file = Item { path: folder.path.join(name), real_path: real_path.to_owned(), is_folder: false };
        Some(ManifestFile::new(&file, &folder.path, *path_index))
    }
}

/// The files under the PATHs, in order. A file that several paths lead to is there once for each.
pub fn files(paths: &[PathBuf]) -> (Vec<ManifestFile>, Layout) {
    let mut files = Vec::new();
    let mut layout = Layout::default();
    for (path_index, root) in paths.iter().enumerate() {
        Search { root, path_index, files: &mut files, layout: &mut layout }.run();
    }
    (files, layout)
}

/// A file or folder.
struct Item {
    path: PathBuf,
    real_path: PathBuf,
    is_folder: bool,
}

impl Item {
    fn resolve(path: PathBuf) -> Self {
        let real_path = path.canonicalize().unwrap_or_else(|_| path.clone());
        Self { is_folder: path.is_dir(), path, real_path }
    }
}

struct Search<'a> {
    root: &'a Path,
    path_index: usize,
    files: &'a mut Vec<ManifestFile>,
    layout: &'a mut Layout,
}

impl Search<'_> {
    fn run(&mut self) {
        // Files and links are replaced more often than written, so their folders are what is watched.
        self.layout.folders.extend(parent(self.root).canonicalize());
        if let Err(error) = fs::metadata(self.root) {
            self.failed(self.root, &error);
            return;
        }
        let root = Item::resolve(self.root.to_owned());
        self.watch_around(&root);
        if !root.is_folder {
            self.add(&root);
            return;
        }
        let items = self.list(&root);
        if !self.project(&root, &items) {
            self.folder(&items);
            self.layout.manifest_folders.push((self.path_index, root));
        }
    }

    /// A server list counts only as a PATH of its own: JSON beside manifests is more often their data.
    fn folder(&mut self, items: &[Item]) {
        for item in items {
            if item.is_folder {
                let inside = self.list(item);
                self.project(item, &inside);
            } else if is_document(&item.path) || Format::of(&item.path) == Some(Format::Archive) {
                self.add(item);
            }
        }
    }

    /// Adds the manifests of an addon project, if `folder`, which holds `items`, is one.
    fn project(&mut self, folder: &Item, items: &[Item]) -> bool {
        let mut is_project = false;
        for item in items {
            if item.path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(PROJECT_FILE)) {
                self.add(item);
                is_project = true;
            }
        }
        for inner in PROJECT_FOLDERS.map(|inner| folder.path.join(inner)) {
            if inner.is_dir() {
                for item in self.list(&Item::resolve(inner)).iter().filter(|item| is_document(&item.path)) {
                    self.add(item);
                }
                is_project = true;
            }
        }
        is_project
    }

    /// Sorted, and without the hidden files that editors and Kubernetes leave. Only links need resolving.
    fn list(&mut self, folder: &Item) -> Vec<Item> {
        self.layout.folders.insert(folder.real_path.clone());
        let mut entries: Vec<_> = match fs::read_dir(&folder.path).and_then(Iterator::collect) {
            Ok(entries) => entries,
            Err(error) => {
                self.failed(&folder.path, &error);
                return Vec::new();
            }
        };
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        let mut items = Vec::new();
        for entry in entries {
            let path = entry.path();
            if is_hidden(&path) {
                continue;
            }
            let real_path = folder.real_path.join(entry.file_name());
            match entry.file_type() {
                Ok(kind) if !kind.is_symlink() => {
                    items.push(Item { path, real_path, is_folder: kind.is_dir() })
                }
                _ => {
                    self.layout.links.insert(real_path);
                    items.push(Item::resolve(path));
                }
            }
        }
        items
    }

    fn add(&mut self, file: &Item) {
        self.watch_around(file);
        self.files.push(ManifestFile::new(file, self.root, self.path_index));
    }

    fn watch_around(&mut self, item: &Item) {
        if let Some(folder) = item.real_path.parent()
            && !self.layout.folders.contains(folder)
        {
            // The path of a broken link is not resolved.
            self.layout.folders.extend(folder.canonicalize());
        }
    }

    fn failed(&mut self, path: &Path, error: &io::Error) {
        self.layout.is_incomplete |= error.kind() != ErrorKind::NotFound;
        let hint = "a PATH is a manifest, a server list, an archive or a folder";
        self.layout.problems.push(Problem::new(
            Severity::Error,
            path,
            format!("cannot be read: {error}"),
            hint,
        ));
    }
}

pub fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn parent(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    absolute.parent().unwrap_or(&absolute).to_owned()
}
