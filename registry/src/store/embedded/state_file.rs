//! Reads `state.json`, in which hivemesh 0.1 keeps the embedded registry, so that it can be imported.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::error::FileError;
use crate::Digest;

const FORMAT: u32 = 1;

pub(super) struct StateFile {
    /// Of the file's bytes.
    pub digest: Digest,
    pub entries: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

#[derive(Deserialize)]
struct Body {
    entries: BTreeMap<String, String>,
}

impl StateFile {
    /// `None` if there is no file.
    pub fn read(path: &Path) -> Result<Option<Self>, FileError> {
        let bytes = match fs::read(path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let Header { format } = serde_json::from_slice(&bytes)?;
        if format != FORMAT {
            return Err(FileError::UnknownFormat { found: format, known: FORMAT });
        }
        let Body { entries } = serde_json::from_slice(&bytes)?;
        Ok(Some(Self { digest: Digest::of(&bytes), entries }))
    }
}

/// Renames the file to `state.json.migrated`, with a number after that if the name is taken.
pub(super) fn rename_to_backup(path: &Path) -> io::Result<PathBuf> {
    let mut backup = path.with_added_extension("migrated");
    let mut number = 1;
    while backup.try_exists()? {
        number += 1;
        backup = path.with_added_extension(format!("migrated.{number}"));
    }
    fs::rename(path, &backup)?;
    Ok(backup)
}
