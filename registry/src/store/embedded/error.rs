//! What can go wrong with the embedded store's files.

use std::io::{self, ErrorKind};
use std::path::Path;

use rusqlite::{ErrorCode, ffi};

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
    /// SQLite gives no cause for most failed writes, so a full disk cannot be told from a faulty one.
    #[error("its disk is full, or takes no writes: {0}")]
    DiskFull(String),
    #[error("it is read-only")]
    ReadOnly,
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(io::Error),
}

/// What SQLite reports when the database, its `-wal` file or its `-shm` file cannot grow.
const DISK_FULL_CODES: [i32; 4] =
    [ffi::SQLITE_FULL, ffi::SQLITE_IOERR_WRITE, ffi::SQLITE_IOERR_SHMOPEN, ffi::SQLITE_IOERR_SHMSIZE];

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskFull(error.to_string()),
            _ => Self::Io(error),
        }
    }
}

impl From<rusqlite::Error> for FileError {
    fn from(error: rusqlite::Error) -> Self {
        if error.sqlite_error().is_some_and(|cause| DISK_FULL_CODES.contains(&cause.extended_code.get())) {
            return Self::DiskFull(error.to_string());
        }
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Busy,
            Some(ErrorCode::ReadOnly) => Self::ReadOnly,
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
            Self::DiskFull(_) => Error::Unusable(format!("{message}; free some space there")),
            Self::Busy => Error::Unavailable(message),
            Self::ReadOnly | Self::Sqlite(_) | Self::Io(_) => Error::Unusable(message),
        }
    }
}
