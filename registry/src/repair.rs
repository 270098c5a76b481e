//! Compares a listing of the store with what a node knew before, and works out what the store has lost.
//!
//! Stamps in the data decide, and not the store's revision, which can be higher after a restore than before it.
//! Any node may repair, in any order: the result is the same.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use hivemesh_addon_core::AddonId;

use crate::key::Key;
use crate::salvage::{blank_record, salvage};
use crate::snapshot::REMOVAL_LIFETIME;
use crate::store::Change;
use crate::write::Write;
use crate::{Record, Snapshot, Stamp, Stored};

const MAX_CLOCK_SKEW: Duration = Duration::from_secs(24 * 3600);

/// A node of 0.1 changes and removes records with no stamp to say so, which looks like a loss.
pub(crate) fn all_nodes_stamp_their_writes(known: &Snapshot) -> bool {
    known.nodes.values().all(|node| node.version.is_some())
}

pub(crate) fn has_earlier_run_of_a_node(known: &Snapshot, found: &Snapshot) -> bool {
    found.nodes.iter().any(|(name, node)| known.nodes.get(name).is_some_and(|ours| node.boot < ours.boot))
}

/// What to write so that `found` has every change of a record that is `known`. Definitions come first.
pub(crate) fn lost_writes(known: &Snapshot, found: &Snapshot) -> Vec<Write> {
    let mut records = Vec::new();
    let mut digests = BTreeSet::new();
    for addon in known.records.keys().chain(known.removals.keys()).collect::<HashSet<_>>() {
        let write = match (lost_write(addon, known, found), lost_removal(addon, known, found)) {
            (Some(record), Some(removal)) => record.and(removal),
            (Some(write), None) | (None, Some(write)) => write,
            (None, None) => continue,
        };
        records.push(write);
        digests.extend(known.records.get(addon).and_then(|record| record.definitions.as_ref()));
    }
    let blobs = digests.into_iter().filter_map(|digest| known.definitions.get(digest));
    blobs.flat_map(|blob| Write::blob(blob, found)).chain(records).collect()
}

/// Whether the addon's record has been damaged since `known`, or deleted with no note of a removal.
pub(crate) fn has_lost_record(addon: &AddonId, known: &Snapshot, found: &Snapshot) -> bool {
    let is_intact = |record: &Stored<Record>| {
        record.is_understood() || !is_damaged(&salvage(blank_record(addon), &record.text()))
    };
    !found.records.get(addon).is_some_and(is_intact)
        && record_unless_removed(addon, known, found).is_some_and(is_intact)
}

fn is_damaged(record: &Record) -> bool {
    record.registered == Stamp::UNKNOWN
}

fn lost_write(addon: &AddonId, known: &Snapshot, found: &Snapshot) -> Option<Write> {
    let stored = found.records.get(addon);
    let ours = record_unless_removed(addon, known, found);
    let theirs = record_unless_removed(addon, found, known);
    let key = Key::Record(addon.clone());
    match (ours, theirs) {
        (Some(ours), Some(theirs)) if is_damaged(theirs) && !is_damaged(ours) => {
            Write::record(stored, Record::clone(ours))
        }
        (Some(ours), Some(theirs)) if ours.is_understood() && theirs.is_understood() => {
            Write::record(stored, merged(ours, theirs))
        }
        (Some(ours), Some(theirs)) if theirs.written >= ours.written || theirs.written.is_none() => None,
        (Some(ours), _) => Some(Write::swap(&key, stored, Change::put(&key, ours.text(), None))),
        (None, Some(_)) => None,
        (None, None) => Some(Write::swap(&key, Some(stored?), Change::delete(&key))),
    }
}

/// The note of a removal is what undoes the next restore of the same backup.
fn lost_removal(addon: &AddonId, known: &Snapshot, found: &Snapshot) -> Option<Write> {
    let ours = known.removals.get(addon)?;
    let stored = found.removals.get(addon);
    // The coordinator may have deleted an old one on purpose.
    if stored.is_some_and(|theirs| **theirs >= **ours) || ours.age() > REMOVAL_LIFETIME - MAX_CLOCK_SKEW {
        return None;
    }
    let key = Key::Removal(addon.clone());
    Some(Write::swap(&key, stored, Change::put(&key, ours.text(), None)))
}

/// The record in `snapshot`, unless only `other` knows that it has been removed since.
fn record_unless_removed<'a>(
    addon: &AddonId,
    snapshot: &'a Snapshot,
    other: &Snapshot,
) -> Option<&'a Stored<Record>> {
    let record = snapshot.records.get(addon)?;
    let removal_in = |snapshot: &Snapshot| snapshot.removals.get(addon).map(|stamp| **stamp);
    if removal_in(other) > removal_in(snapshot).max(Some(record.registered.or_zero())) {
        None
    } else {
        Some(record)
    }
}

/// The earliest registration and the latest promotion win, even if a new node has registered the addon afresh.
fn merged(ours: &Record, theirs: &Record) -> Record {
    let (newer, older) = if ours.written > theirs.written { (ours, theirs) } else { (theirs, ours) };
    Record {
        registered: ours.registered.min(theirs.registered),
        promoted: ours.promoted.max(theirs.promoted),
        definitions: newer.definitions.clone().or_else(|| older.definitions.clone()),
        ..newer.clone()
    }
}
