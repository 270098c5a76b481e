//! The embedded store's durable entries on disk. Several processes may share the file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Error, Result};

const FORMAT: u32 = 1;

pub(super) type Entries = BTreeMap<String, Arc<str>>;

#[derive(Serialize, Deserialize)]
struct Content<T> {
    format: u32,
    entries: T,
}

/// The file, locked against other processes for as long as this value lives.
pub(super) struct StateFile {
    path: PathBuf,
    _lock: File,
}

impl StateFile {
    /// Blocks until the lock is free.
    pub fn lock(path: &Path) -> Result<Self> {
        let lock = File::create(path.with_extension("lock")).and_then(|lock| lock.lock().map(|()| lock));
        let lock =
            lock.map_err(|error| Error::Unusable(format!("cannot lock {}: {error}", path.display())))?;
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// `None` if there is no file.
    pub fn read(&self) -> Result<Option<Entries>> {
        let unusable = |why: String| {
            let hint = "restore it, or move it away to start with a new load order";
            Error::Unusable(format!("cannot read the state file {}: {why}; {hint}", self.path.display()))
        };
        let text = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|error| unusable(error.to_string()))?,
        };
        let content: Content<&serde_json::value::RawValue> =
            serde_json::from_slice(&text).map_err(|error| unusable(error.to_string()))?;
        if content.format != FORMAT {
            return Err(unusable(format!(
                "it has format {}, and this hivemesh knows {FORMAT}",
                content.format
            )));
        }
        serde_json::from_str(content.entries.get()).map(Some).map_err(|error| unusable(error.to_string()))
    }

    /// Replaces the file whole, so that a crash leaves the old one or the new one.
    pub fn write(&self, entries: &Entries) -> Result<()> {
        let write = || -> io::Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
            draft.write_all(&serde_json::to_vec(&Content { format: FORMAT, entries })?)?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&self.path).map(drop)?)
        };
        write().map_err(|error| Error::Unusable(format!("cannot write {}: {error}", self.path.display())))
    }
}
