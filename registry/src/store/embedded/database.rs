//! One process's connection to `registry.db`. Everything here blocks on the disk.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::error::FileError;
use super::setup::{self, FileId};
use crate::store::{Change, Entry, Result};

pub(super) struct Database {
    path: PathBuf,
    connection: Connection,
    file: FileId,
    /// The `entries_revision` up to which this process has read or written `entries`.
    seen_revision: i64,
}

/// This process's copy of the durable entries.
pub(super) trait EntryCache {
    /// Takes in what other processes have done. `keys` are all that exist, and `written` are the newer rows.
    fn refresh(&mut self, keys: &HashSet<String>, written: Vec<Change>);
}

impl Database {
    /// `folder` must exist.
    pub fn open(folder: &Path) -> Result<Self> {
        // SQLite would read a relative path that starts with `file:` as a URI.
        let path = std::path::absolute(folder.join("registry.db"));
        Self::open_file(path.map_err(|error| FileError::Io(error).at(folder))?)
    }

    fn open_file(path: PathBuf) -> Result<Self> {
        let (connection, file) = setup::open(&path)?;
        Ok(Self { path, connection, file, seen_revision: 0 })
    }

    /// Writes to a deleted file would be lost. The new database is empty, so the mirror restores its records.
    fn reopen_if_moved(&mut self) -> Result<()> {
        if FileId::of(&self.path).ok() != Some(self.file) {
            *self = Self::open_file(self.path.clone())?;
        }
        Ok(())
    }

    /// Runs `work` on one consistent view. It does not wait for writers.
    pub fn read<T>(&mut self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        self.reopen_if_moved()?;
        transact(&mut self.connection, TransactionBehavior::Deferred, work)
            .map_err(|error| error.at(&self.path))
    }

    /// Runs `work` while no other process can write. Its changes are on disk when this returns.
    pub fn write<T>(&mut self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        self.reopen_if_moved()?;
        transact(&mut self.connection, TransactionBehavior::Immediate, work)
            .map_err(|error| error.at(&self.path))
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
        self.reopen_if_moved()?;
        let mut revision = self.seen_revision;
        let outcome = transact(&mut self.connection, TransactionBehavior::Immediate, |transaction| {
            revision = refresh(transaction, revision, cache)?;
            if !precondition(cache) {
                return Ok(false);
            }
            revision += 1;
            store_changes(transaction, revision, changes)?;
            Ok(true)
        });
        let is_committed = outcome.map_err(|error| error.at(&self.path))?;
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
