//! The last spans of each thread. When a span of a slow or failed call leaves the first ring it moves to a second,
//! so that many ordinary calls do not evict it.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::record::Record;

const RING_CAPACITY: usize = 2048;

#[derive(Default)]
struct Rings {
    recent: VecDeque<Record>,
    kept: VecDeque<Record>,
}

static THREADS: ThreadLocal<Mutex<Rings>> = ThreadLocal::new();
/// Fingerprints of the traces to keep, shared by all threads. A later trace overwrites one that has the same slot.
static KEPT_TRACES: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

fn fingerprint(trace: u128) -> u64 {
    trace as u64 ^ (trace >> 64) as u64
}

fn slot(trace: u128) -> &'static AtomicU64 {
    &KEPT_TRACES[fingerprint(trace) as usize % KEPT_TRACES.len()]
}

/// Keeps every span of this trace on this node.
pub fn keep(trace: u128) {
    slot(trace).store(fingerprint(trace), Relaxed);
}

fn is_kept(trace: u128) -> bool {
    slot(trace).load(Relaxed) == fingerprint(trace)
}

/// Returns the record that was evicted, if the ring was full.
fn push(ring: &mut VecDeque<Record>, record: Record) -> Option<Record> {
    let evicted = if ring.len() == RING_CAPACITY { ring.pop_front() } else { None };
    ring.push_back(record);
    evicted
}

pub fn add(record: Record) {
    if record.is_slow_or_failed() {
        keep(record.trace);
    }
    let mut rings = THREADS.get_or_default().lock();
    if let Some(evicted) = push(&mut rings.recent, record)
        && (evicted.is_slow_or_failed() || is_kept(evicted.trace))
    {
        push(&mut rings.kept, evicted);
    }
}

/// Up to `count` records that match the filter, latest first.
pub fn latest(count: usize, filter: impl Fn(&Record) -> bool) -> Vec<Record> {
    let mut found = Vec::new();
    for rings in &THREADS {
        let rings = rings.lock();
        let latest_first = rings.kept.iter().chain(&rings.recent).rev();
        found.extend(latest_first.filter(|record| filter(record)).take(count).cloned());
    }
    found.sort_by_key(|record| Reverse(record.end()));
    found.truncate(count);
    found
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::Position;

    use super::super::record::Failure;
    use super::super::series::{Kind, Labels, Series};
    use super::*;

    #[test]
    fn a_flood_of_ordinary_calls_spares_every_span_of_a_failed_one() {
        let series = Series::of(Labels::new(Kind::Addon, "flooded"));
        let span = |trace| Record::begin(series, Position { trace, ..Position::default() });
        add(span(7));
        add(Record { failure: Some(Failure::Tool), ..span(7) });
        (0..10 * RING_CAPACITY as u128).for_each(|number| add(span(100 + number)));
        assert_eq!(latest(usize::MAX, |record| record.trace == 7).len(), 2);
        assert_eq!(
            latest(usize::MAX, |record| record.series.labels.addon == "flooded").len(),
            RING_CAPACITY + 2
        );
    }
}
