//! What can go wrong with the embedded store's files.

use std::io;
use std::path::Path;

use rusqlite::ErrorCode;

use crate::store::Error;

/// The cause of a failure. [`FileError::at`] adds the file and what to do about it.
#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it has format {found}, and this hivemesh knows {known}")]
    UnknownFormat { found: u32, known: u32 },
    #[error("another process has kept it locked for too long")]
    Busy,
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rusqlite::Error> for FileError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Sqlite(error),
        }
    }
}

impl From<serde_json::Error> for FileError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl FileError {
    pub fn at(self, path: &Path) -> Error {
        let message = format!("cannot use {}: {self}", path.display());
        match self {
            Self::Damaged(_) => {
                let mut hint = "restore it, or move it away to start with a new load order".to_owned();
                // SQLite would apply the old log to a restored database.
                if path.extension().is_some_and(|extension| extension == "db") {
                    hint += ". Do the same with its -wal and -shm files";
                }
                Error::Unusable(format!("{message}; {hint}"))
            }
            Self::UnknownFormat { .. } => {
                Error::Unusable(format!("{message}; upgrade hivemesh, or give this node another --state-dir"))
            }
            Self::Busy => Error::Unavailable(message),
            Self::Sqlite(_) | Self::Io(_) => Error::Unusable(message),
        }
    }
}
