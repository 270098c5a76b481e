//! One process's connection to `registry.db`. Everything here blocks on the disk.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::error::FileError;
use super::setup::{self, FileId, Opened, Writable};
use crate::store::{Change, Entry, Result};

pub(super) struct Database {
    path: PathBuf,
    /// `None` while the disk is too full to open the file for writing. Each request then opens it anew.
    writable: Option<Writable>,
    /// The `entries_revision` up to which this process has read or written `entries`.
    seen_revision: i64,
    was_unwritable: Arc<AtomicBool>,
}

/// This process's copy of the durable entries.
pub(super) trait EntryCache {
    /// Takes in what other processes have done. `keys` are all that exist, and `written` are the newer rows.
    fn refresh(&mut self, keys: &HashSet<String>, written: Vec<Change>);
}

impl Database {
    /// `folder` must exist. The file is opened when it is first used.
    pub fn new(folder: &Path) -> Result<Self> {
        // SQLite would read a relative path that starts with `file:` as a URI.
        let path = std::path::absolute(folder.join("registry.db"));
        let path = path.map_err(|error| FileError::Io(error).at(folder))?;
        Ok(Self { path, writable: None, seen_revision: 0, was_unwritable: Arc::default() })
    }

    /// Whether the last attempt to open or write the file found it read-only, or its disk full.
    pub fn was_unwritable(&self) -> Arc<AtomicBool> {
        self.was_unwritable.clone()
    }

    /// Takes the connection, and opens one if there is none. The caller puts a writable one back.
    fn take_connection(&mut self) -> Result<Opened> {
        // Writes to a deleted file would be lost. The new database is empty, so the mirror restores its records.
        let file = FileId::of(&self.path).ok();
        if let Some(writable) = self.writable.take().filter(|writable| Some(writable.file) == file) {
            return Ok(Opened::Writable(writable));
        }
        let opened = setup::open(&self.path)?;
        self.seen_revision = 0;
        self.was_unwritable.store(matches!(opened, Opened::ReadOnly(_)), Relaxed);
        Ok(opened)
    }

    /// Runs `work` on one consistent view. It does not wait for writers.
    pub fn read<T>(&mut self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        let behavior = TransactionBehavior::Deferred;
        let outcome = match self.take_connection()? {
            Opened::Writable(writable) => {
                transact(&mut self.writable.insert(writable).connection, behavior, work)
            }
            Opened::ReadOnly(mut read_only) => transact(&mut read_only.connection, behavior, work),
        };
        outcome.map_err(|error| error.at(&self.path))
    }

    /// Runs `work` while no other process can write. Its changes are on disk when this returns.
    pub fn write<T>(&mut self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        self.write_since(|transaction, _| work(transaction))
    }

    /// Like [`Database::write`]. `work` also gets `seen_revision`, which starts again with each connection.
    fn write_since<T>(&mut self, work: impl FnOnce(&Transaction, i64) -> rusqlite::Result<T>) -> Result<T> {
        let connection = match self.take_connection()? {
            Opened::Writable(writable) => &mut self.writable.insert(writable).connection,
            Opened::ReadOnly(read_only) => return Err(read_only.cause),
        };
        let outcome = transact(connection, TransactionBehavior::Immediate, |transaction| {
            work(transaction, self.seen_revision)
        });
        let is_unwritable = matches!(outcome, Err(FileError::DiskFull(_) | FileError::ReadOnly));
        self.was_unwritable.store(is_unwritable, Relaxed);
        // A connection to a file that was read-only when it was opened stays so.
        if matches!(outcome, Err(FileError::ReadOnly)) {
            self.close();
        }

        outcome.map_err(|error| error.at(&self.path))
    }

    /// If no other process has the file open, this moves its log into it.
    pub fn close(&mut self) {
        self.writable = None;
    }

    /// Fails if the file cannot be written. It changes no entry.
    pub fn test_write(&mut self) -> Result<()> {
        self.write(setup::write_format)
    }

    /// Fills an empty `cache`.
    pub fn load_entries(&mut self, cache: &mut impl EntryCache) -> Result<()> {
        self.seen_revision = self.read(|transaction| refresh(transaction, 0, cache))?;
        Ok(())
    }

    /// Refreshes `cache`, and in the same transaction stores `changes` if `precondition` then holds.
    /// Returns whether it held. The caller applies `changes` to `cache`.
    pub fn commit_entries<C: EntryCache>(
        &mut self,
        cache: &mut C,
        changes: &[Change],
        precondition: impl FnOnce(&C) -> bool,
    ) -> Result<bool> {
        let (revision, is_committed) = self.write_since(|transaction, seen_revision| {
            let revision = refresh(transaction, seen_revision, cache)?;
            if !precondition(cache) {
                return Ok((revision, false));
            }
            store_changes(transaction, revision + 1, changes)?;
            Ok((revision + 1, true))
        })?;
        self.seen_revision = revision;
        Ok(is_committed)
    }
}

fn transact<T>(
    connection: &mut Connection,
    behavior: TransactionBehavior,
    work: impl FnOnce(&Transaction) -> rusqlite::Result<T>,
) -> std::result::Result<T, FileError> {
    let transaction = connection.transaction_with_behavior(behavior)?;
    // A newer hivemesh may have upgraded the file since it was opened.
    setup::check_format(&transaction)?;
    let outcome = work(&transaction)?;
    transaction.commit()?;
    Ok(outcome)
}

/// Gives `cache` what has changed after `seen_revision`, and returns the current revision.
fn refresh(
    transaction: &Transaction,
    seen_revision: i64,
    cache: &mut impl EntryCache,
) -> rusqlite::Result<i64> {
    let revision =
        transaction.prepare_cached("SELECT entries_revision FROM meta")?.query_row([], |row| row.get(0))?;
    if revision == seen_revision {
        return Ok(revision);
    }
    let keys = transaction
        .prepare_cached("SELECT key FROM entries")?
        .query_map([], |row| row.get(0))?
        .collect::<rusqlite::Result<_>>()?;
    let written = transaction
        .prepare_cached("SELECT key, value FROM entries WHERE revision > ?1")?
        .query_map([seen_revision], |row| {
            Ok(Change { key: row.get("key")?, entry: Some(Entry { value: row.get("value")?, lease: None }) })
        })?
        .collect::<rusqlite::Result<_>>()?;
    cache.refresh(&keys, written);
    Ok(revision)
}

fn store_changes(transaction: &Transaction, revision: i64, changes: &[Change]) -> rusqlite::Result<()> {
    let mut put = transaction.prepare_cached(
        "INSERT INTO entries VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET revision = ?2, value = ?3",
    )?;
    let mut delete = transaction.prepare_cached("DELETE FROM entries WHERE key = ?1")?;
    for Change { key, entry } in changes {
        match entry {
            Some(Entry { value, lease: None }) => put.execute((key, revision, value))?,
            // A leased entry replaces a durable one, and is not stored itself.
            Some(Entry { lease: Some(_), .. }) | None => delete.execute([key])?,
        };
    }
    transaction.prepare_cached("UPDATE meta SET entries_revision = ?1")?.execute([revision])?;
    Ok(())
}
