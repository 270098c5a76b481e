//! The keyed store's table. Every request goes to the database, so all processes see the same values.

use std::time::Duration;

use rusqlite::{OptionalExtension, Transaction};

use super::database::Database;
use crate::store::expiry::{deadline_ms, now_ms};
use crate::store::{NewValue, Result, Version, Versioned};

/// How often expired rows are deleted when nothing is written.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(super) fn get(database: &mut Database, key: &str) -> Result<Option<Versioned>> {
    database.read(|transaction| {
        transaction
            .prepare_cached(
                "SELECT value, version FROM keyed WHERE key = ?1 AND (expires_ms IS NULL OR expires_ms > ?2)",
            )?
            .query_row((key, now_ms()), |row| {
                Ok(Versioned { value: row.get("value")?, version: Version(row.get("version")?) })
            })
            .optional()
    })
}

pub(super) fn swap(
    database: &mut Database,
    key: &str,
    expected: Option<Version>,
    new: Option<NewValue>,
) -> Result<Option<Version>> {
    database.write(|transaction| {
        delete_expired(transaction)?;
        let current = transaction
            .prepare_cached("SELECT version FROM keyed WHERE key = ?1")?
            .query_row([key], |row| row.get(0))
            .optional()?;
        if current.map(Version) != expected {
            return Ok(None);
        }
        let version: i64 = transaction
            .prepare_cached("UPDATE meta SET keyed_version = keyed_version + 1 RETURNING keyed_version")?
            .query_row([], |row| row.get(0))?;
        match new {
            Some(NewValue { value, ttl }) => transaction
                .prepare_cached("INSERT OR REPLACE INTO keyed VALUES (?1, ?2, ?3, ?4)")?
                .execute((key, version, ttl.map(deadline_ms), value))?,
            None => transaction.prepare_cached("DELETE FROM keyed WHERE key = ?1")?.execute([key])?,
        };
        Ok(Some(Version(version)))
    })
}

/// Deletes the expired rows. It takes the write lock only if there are any.
pub(super) fn sweep(database: &mut Database) -> Result<()> {
    let any_expired = database.read(|transaction| {
        transaction.prepare_cached("SELECT 1 FROM keyed WHERE expires_ms <= ?1")?.exists([now_ms()])
    })?;
    if any_expired {
        database.write(delete_expired)?;
    }
    Ok(())
}

fn delete_expired(transaction: &Transaction) -> rusqlite::Result<()> {
    transaction.prepare_cached("DELETE FROM keyed WHERE expires_ms <= ?1")?.execute([now_ms()])?;
    Ok(())
}
