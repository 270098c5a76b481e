//! What this node has been doing, for the dashboard.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::record::{Clock, Record};
use super::series::{self, Kind, Outcome};
use super::{buffer, histogram};

const MAX_SLOW_OR_FAILED_CALLS: usize = 100;
const MAX_ORDINARY_CALLS: usize = 30;
const MAX_SPANS_OF_TRACE: usize = 1000;

/// This node's spans of one trace, or else its latest calls and its usage of each tool.
#[derive(Serialize, Deserialize)]
pub struct Report {
    tools: BTreeMap<String, ToolUsage>,
    spans: Vec<ReportedSpan>,
}

/// Counted since the node started.
#[derive(Serialize, Deserialize)]
struct ToolUsage {
    errors: u64,
    /// A count for each of [`bucket_bounds`], and one for longer calls.
    buckets: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct ReportedSpan {
    trace: String,
    id: String,
    parent: String,
    kind: String,
    name: String,
    /// Since the Unix epoch.
    start_us: u64,
    duration_us: u64,
    slow: bool,
    attributes: BTreeMap<String, String>,
}

/// The upper bounds of the buckets in a [`Report`], in seconds.
pub fn bucket_bounds() -> Vec<f64> {
    histogram::bounds().collect()
}

impl Report {
    /// `trace` is a trace id in hex, or empty.
    pub fn new(trace: &str) -> Self {
        let (tools, records) = if trace.is_empty() {
            (tool_usage(), latest_calls())
        } else {
            (BTreeMap::new(), spans_of(trace))
        };
        let clock = Clock::read();
        Self { tools, spans: records.iter().map(|record| ReportedSpan::new(record, clock)).collect() }
    }
}

fn tool_usage() -> BTreeMap<String, ToolUsage> {
    let mut tools = BTreeMap::new();
    for (labels, durations) in series::totals(Kind::Request) {
        if labels.method != "tools/call" || labels.name.is_empty() {
            continue;
        }
        let usage = tools
            .entry(labels.name.to_owned())
            .or_insert_with(|| ToolUsage { errors: 0, buckets: vec![0; histogram::bounds().len() + 1] });
        for outcome in Outcome::ALL {
            for bucket in durations.of(outcome).buckets() {
                usage.buckets[bucket.index] += bucket.count;
                if outcome != Outcome::Success {
                    usage.errors += bucket.count;
                }
            }
        }
    }
    tools
}

fn latest_calls() -> Vec<Record> {
    let is_call = |record: &Record| record.series.labels.kind == Kind::Request;
    let mut calls =
        buffer::latest(MAX_SLOW_OR_FAILED_CALLS, |record| is_call(record) && record.is_slow_or_failed());
    calls.extend(buffer::latest(MAX_ORDINARY_CALLS, |record| is_call(record) && !record.is_slow_or_failed()));
    calls
}

fn spans_of(trace: &str) -> Vec<Record> {
    match u128::from_str_radix(trace, 16) {
        Ok(id) if trace.len() == 32 => buffer::latest(MAX_SPANS_OF_TRACE, |record| record.trace == id),
        _ => Vec::new(),
    }
}

impl ReportedSpan {
    fn new(record: &Record, clock: Clock) -> Self {
        let start = clock.system_time(record.start).duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            trace: format!("{:032x}", record.trace),
            id: format!("{:016x}", record.id),
            parent: format!("{:016x}", record.parent),
            kind: format!("{:?}", record.series.labels.kind).to_lowercase(),
            name: record.series.labels.span_name(),
            start_us: start.as_micros() as u64,
            duration_us: record.duration.as_micros() as u64,
            slow: record.is_slow(),
            attributes: record
                .attributes()
                .map(|(key, value)| (key.to_owned(), value.into_owned()))
                .collect(),
        }
    }
}
