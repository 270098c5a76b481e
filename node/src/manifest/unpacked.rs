//! Keeps an archive's files on disk for as long as a manifest from that archive is alive.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A folder that an archive was unpacked into. Nodes delete only those that no process has a lock on.
#[derive(Debug)]
pub struct UnpackedFolder {
    path: PathBuf,
    _shared_lock: File,
    /// The folder around it, if that is to be deleted on drop.
    _temporary_parent: Option<TempDir>,
}

impl UnpackedFolder {
    /// Takes a shared lock on the folder.
    pub fn lock(path: PathBuf) -> io::Result<Self> {
        let folder = File::open(&path)?;
        folder.lock_shared()?;
        Ok(Self { path, _shared_lock: folder, _temporary_parent: None })
    }

    /// Makes dropping it delete `parent`.
    pub fn owning(self, parent: TempDir) -> Self {
        Self { _temporary_parent: Some(parent), ..self }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl PartialEq for UnpackedFolder {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl Eq for UnpackedFolder {}
