//! The last spans of each thread. Those of a slow or failed call move to a second ring when their time in the
//! first is up, so a flood of ordinary calls does not wash them out.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::record::Record;

/// Spans in each ring.
const ROOM: usize = 2048;

#[derive(Default)]
struct Rings {
    recent: VecDeque<Record>,
    kept: VecDeque<Record>,
}

static THREADS: ThreadLocal<Mutex<Rings>> = ThreadLocal::new();
/// The traces to keep, each in the slot that its id picks. It is how one thread tells the others.
static MARKED: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

fn slot(trace: u128) -> (&'static AtomicU64, u64) {
    let mark = trace as u64 ^ (trace >> 64) as u64;
    (&MARKED[mark as usize % MARKED.len()], mark)
}

/// Has every span of this trace kept, on this node.
pub fn keep(trace: u128) {
    let (slot, mark) = slot(trace);
    slot.store(mark, Relaxed);
}

fn is_marked(trace: u128) -> bool {
    let (slot, mark) = slot(trace);
    slot.load(Relaxed) == mark
}

/// Returns the record that had to make room.
fn push(ring: &mut VecDeque<Record>, record: Record) -> Option<Record> {
    let oldest = if ring.len() == ROOM { ring.pop_front() } else { None };
    ring.push_back(record);
    oldest
}

pub fn add(record: Record) {
    if record.is_notable() {
        keep(record.trace);
    }
    let mut rings = THREADS.get_or_default().lock();
    if let Some(old) = push(&mut rings.recent, record).filter(|it| it.is_notable() || is_marked(it.trace)) {
        push(&mut rings.kept, old);
    }
}

/// The latest records that pass `test`, latest first.
pub fn latest(count: usize, test: impl Fn(&Record) -> bool) -> Vec<Record> {
    let mut found = Vec::new();
    for rings in &THREADS {
        let rings = rings.lock();
        found.extend(rings.kept.iter().chain(&rings.recent).rev().filter(|it| test(it)).take(count).cloned());
    }
    found.sort_by_key(|record| std::cmp::Reverse(record.start + record.duration));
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
        (0..10 * ROOM as u128).for_each(|number| add(span(100 + number)));
        assert_eq!(latest(usize::MAX, |it| it.trace == 7).len(), 2);
        assert_eq!(latest(usize::MAX, |it| it.series.labels.addon == "flooded").len(), ROOM + 2);
    }
}
