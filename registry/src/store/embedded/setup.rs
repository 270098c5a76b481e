//! Creates, checks and opens `registry.db`.
//!
//! A new database is built under another name, with the entries of any `state.json`, and then renamed. So a
//! `registry.db` is always complete, and the import happens exactly once, wherever a crash interrupts it.
//!
//! On a full disk, neither a new database nor the `-shm` file of an existing one can be made. The entries can then
//! still be read.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Transaction};

use super::error::FileError;
use super::state_file::{self, StateFile};
use crate::Digest;
use crate::store::Error;

/// The version of [`SCHEMA`]. It is stored as SQLite's `user_version`.
const FORMAT: u32 = 1;
/// Marks the file as hivemesh's. It is stored as SQLite's `application_id`.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"hive");
/// How long a transaction waits for those of other processes.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// SQLite gives the `-wal` and `-shm` files the mode of their database.
const FILE_MODE: u32 = 0o600;

const SCHEMA: &str = "
    CREATE TABLE meta (
        entries_revision INTEGER NOT NULL, -- counts the transactions that changed `entries`
        keyed_version INTEGER NOT NULL,    -- the last version given to a row of `keyed`
        imported_digest TEXT               -- of the state.json that this database began with
    ) STRICT;
    CREATE TABLE entries (
        key TEXT PRIMARY KEY,
        revision INTEGER NOT NULL,
        value TEXT NOT NULL
    ) STRICT;
    CREATE TABLE keyed (
        key TEXT PRIMARY KEY,
        version INTEGER NOT NULL,
        expires_ms INTEGER,
        value BLOB NOT NULL
    ) STRICT;
    CREATE INDEX keyed_by_expiry ON keyed (expires_ms) WHERE expires_ms IS NOT NULL;
";

const CONNECTION_SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = FAST;
";

/// Tells a file from another that later has the same path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        Ok(Self { device: metadata.dev(), inode: metadata.ino() })
    }
}

pub(super) enum Opened {
    Writable(Writable),
    /// The disk is full.
    ReadOnly(ReadOnly),
}

pub(super) struct Writable {
    pub connection: Connection,
    pub file: FileId,
}

/// Other processes cannot open the database until this is dropped.
pub(super) struct ReadOnly {
    pub connection: Connection,
    /// Why it cannot be written.
    pub cause: Error,
    _lock: File,
}

/// Opens the database at `path`, and first creates it if there is none.
pub(super) fn open(path: &Path) -> Result<Opened, Error> {
    // hivemesh 0.1 holds the same lock while it writes `state.json`.
    let lock_path = path.with_file_name("state.lock");
    let lock = lock(&lock_path).map_err(|error| FileError::Io(error).at(&lock_path))?;

    let state_path = path.with_file_name("state.json");
    let io_error = |error| FileError::Io(error).at(path);
    if !path.try_exists().map_err(io_error)? {
        let state = StateFile::read(&state_path).map_err(|error| error.at(&state_path))?;
        if let Err(error) = create(path, state.as_ref()) {
            return read_only_if_disk_is_full(error, path, lock, || create_in_memory(state.as_ref()));
        }
    }
    let file = FileId::of(path).map_err(io_error)?;
    let connection = match connect(path) {
        Ok(connection) => connection,
        Err(error) => return read_only_if_disk_is_full(error, path, lock, || connect_exclusively(path)),
    };
    if state_path.exists()
        && let Err(error) = finish_import(&connection, path, &state_path)
    {
        tracing::warn!("{} is no longer used, but cannot be renamed: {error}", state_path.display());
    }
    Ok(Opened::Writable(Writable { connection, file }))
}

fn read_only_if_disk_is_full(
    error: FileError,
    path: &Path,
    lock: File,
    connect: impl FnOnce() -> Result<Connection, FileError>,
) -> Result<Opened, Error> {
    if !matches!(error, FileError::DiskFull(_)) {
        return Err(error.at(path));
    }
    let connection = connect().map_err(|error| error.at(path))?;
    Ok(Opened::ReadOnly(ReadOnly { connection, cause: error.at(path), _lock: lock }))
}

pub(super) fn write_format(transaction: &Transaction) -> rusqlite::Result<()> {
    transaction.pragma_update(None, "user_version", FORMAT)
}

pub(super) fn check_format(connection: &Connection) -> Result<(), FileError> {
    let found = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found != FORMAT {
        return Err(FileError::UnknownFormat { found, known: FORMAT });
    }
    Ok(())
}

/// Blocks until the lock is free. It is held until the file is dropped.
fn lock(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).mode(FILE_MODE).open(path)?;
    file.lock()?;
    Ok(file)
}

fn create(path: &Path, state: Option<&StateFile>) -> Result<(), FileError> {
    let draft = path.with_added_extension("new");
    // A crash leaves a draft. A database that was moved away leaves its log, which must not be applied to this one.
    remove_database_files(&draft)?;
    remove_database_files(path)?;

    OpenOptions::new().write(true).create_new(true).mode(FILE_MODE).open(&draft)?;
    if let Err(error) = fill_draft(&draft, state) {
        // It may have taken the last free space.
        remove_database_files(&draft)?;
        return Err(error.into());
    }
    File::open(&draft)?.sync_all()?;
    fs::rename(&draft, path)?;
    if let Some(folder) = path.parent() {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

fn remove_database_files(path: &Path) -> io::Result<()> {
    for suffix in ["", "-wal", "-shm"] {
        let mut file = path.as_os_str().to_owned();
        file.push(suffix);
        if let Err(error) = fs::remove_file(file)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}

fn fill_draft(draft: &Path, state: Option<&StateFile>) -> rusqlite::Result<()> {
    let mut connection = open_existing(draft)?;
    // An unfinished draft is thrown away, so it needs no journal on disk.
    connection.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;")?;
    fill(&mut connection, state)?;
    connection.execute_batch("PRAGMA journal_mode = WAL")
}

fn create_in_memory(state: Option<&StateFile>) -> Result<Connection, FileError> {
    let mut connection = Connection::open_in_memory()?;
    fill(&mut connection, state)?;
    Ok(connection)
}

fn fill(connection: &mut Connection, state: Option<&StateFile>) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    write_format(&transaction)?;
    transaction.execute_batch(SCHEMA)?;
    transaction.execute("INSERT INTO meta VALUES (1, 0, ?1)", [state.map(|state| state.digest.as_str())])?;
    if let Some(state) = state {
        let mut insert = transaction.prepare("INSERT INTO entries VALUES (?1, 1, ?2)")?;
        for (key, value) in &state.entries {
            insert.execute([key, value])?;
        }
    }
    transaction.commit()
}

fn open_existing(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}

fn connect(path: &Path) -> Result<Connection, FileError> {
    let connection = open_checked(path, "NORMAL")?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.execute_batch(CONNECTION_SETTINGS)?;
    Ok(connection)
}

/// In this mode SQLite keeps the index of the log in memory, and needs no `-shm` file.
fn connect_exclusively(path: &Path) -> Result<Connection, FileError> {
    open_checked(path, "EXCLUSIVE")
}

/// Writes nothing to the database, which may be damaged or have another format.
fn open_checked(path: &Path, locking_mode: &str) -> Result<Connection, FileError> {
    // SQLite would take a file of one byte or none for a new database, and delete its log.
    if fs::metadata(path)?.len() <= 1 {
        return Err(FileError::Damaged("the file is empty".to_owned()));
    }
    let connection = open_existing(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.pragma_update(None, "locking_mode", locking_mode)?;

    let application: i32 = connection.pragma_query_value(None, "application_id", |row| row.get(0))?;
    if application != APPLICATION_ID {
        return Err(FileError::Damaged("the database is not a hivemesh registry".to_owned()));
    }
    check_format(&connection)?;
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(FileError::Damaged(verdict.replace('\n', " ")));
    }
    Ok(connection)
}

/// Renames the `state.json` that was imported. Any other one is left alone.
fn finish_import(connection: &Connection, path: &Path, state_path: &Path) -> Result<(), FileError> {
    let imported: Option<String> =
        connection.query_row("SELECT imported_digest FROM meta", [], |row| row.get(0))?;
    let digest = Digest::of(&fs::read(state_path)?);
    if imported.as_deref() == Some(digest.as_str()) {
        let backup = state_file::rename_to_backup(state_path)?;
        tracing::info!(
            "the registry is now in {}, and its old file is kept as {}",
            path.display(),
            backup.display()
        );
    } else {
        tracing::warn!(
            "{} is ignored, because {} exists: delete it, or stop the nodes and move the database away to import it",
            state_path.display(),
            path.display()
        );
    }
    Ok(())
}
