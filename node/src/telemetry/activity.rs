//! What the cluster has been doing, for the dashboard. Each node answers from its own counts and buffer when it is
//! asked, so nothing crosses the network while nobody looks.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use hivemesh_addon_sdk::Json;
use hivemesh_registry::NodeName;
use serde::{Deserialize, Serialize};

use super::record::{Clock, Record};
use super::series::{self, BOUNDS, Kind};
use super::{buffer, context, policy};
use crate::cluster::Cluster;

/// From each node.
const NOTABLE_CALLS: usize = 100;
const OTHER_CALLS: usize = 30;
const MOST_SPANS: usize = 1000;

#[derive(Serialize)]
pub struct Activity {
    /// The upper bounds of [`Usage::buckets`], in seconds.
    bounds: &'static [f64],
    /// `None` for a node that does not answer.
    nodes: BTreeMap<NodeName, Option<Report>>,
}

/// One node's spans of a trace, or else its latest calls and its usage of each tool.
#[derive(Serialize, Deserialize)]
pub struct Report {
    tools: BTreeMap<String, Usage>,
    spans: Vec<Shown>,
}

/// Since the node started.
#[derive(Default, Serialize, Deserialize)]
struct Usage {
    errors: u64,
    buckets: [u64; BOUNDS.len() + 1],
}

#[derive(Serialize, Deserialize)]
struct Shown {
    trace: String,
    id: String,
    parent: String,
    kind: String,
    name: String,
    /// From 1970.
    start_us: u64,
    duration_us: u64,
    slow: bool,
    attributes: BTreeMap<String, String>,
}

impl Shown {
    fn new(record: &Record, clock: Clock) -> Self {
        Self {
            trace: format!("{:032x}", record.trace),
            id: format!("{:016x}", record.id),
            parent: format!("{:016x}", record.parent),
            kind: format!("{:?}", record.series.labels.kind).to_lowercase(),
            name: record.series.labels.span_name(),
            start_us: clock.date(record.start).as_micros() as u64,
            duration_us: record.duration.as_micros() as u64,
            slow: record.duration >= policy().slow,
            attributes: record
                .attributes()
                .map(|(key, value)| (key.to_owned(), value.into_owned()))
                .collect(),
        }
    }
}

impl Report {
    /// `trace` is an id in hex, or empty.
    pub fn new(trace: &str) -> Self {
        let mut tools = BTreeMap::<_, Usage>::new();
        let records = if trace.is_empty() {
            for (labels, totals) in series::totals(Kind::Request) {
                if labels.method == "tools/call" && !labels.name.is_empty() {
                    let usage = tools.entry(labels.name.to_owned()).or_default();
                    usage.errors += totals.errors.iter().sum::<u64>();
                    usage.buckets.iter_mut().zip(totals.buckets).for_each(|(sum, count)| *sum += count);
                }
            }
            let calls = |count, is_notable| {
                buffer::latest(count, |it| {
                    it.series.labels.kind == Kind::Request && it.is_notable() == is_notable
                })
            };
            [calls(NOTABLE_CALLS, true), calls(OTHER_CALLS, false)].concat()
        } else {
            let trace = context::hex_id(trace, 32);
            buffer::latest(MOST_SPANS, |record| Some(record.trace) == trace)
        };
        let clock = Clock::read();
        Self { tools, spans: records.iter().map(|record| Shown::new(record, clock)).collect() }
    }
}

impl Activity {
    /// Every node's [`Report`].
    pub async fn gather(cluster: &Cluster, trace: &str) -> Self {
        let view = cluster.view();
        let asking = view.peers.iter().map(|(name, peer)| async move {
            let text = if peer.answers() { peer.activity(trace).await.ok() } else { None };
            (name.clone(), text.and_then(|text: Json| text.parse().ok()))
        });
        let mut nodes: BTreeMap<_, _> = join_all(asking.collect::<Vec<_>>()).await.into_iter().collect();
        nodes.insert(cluster.node.clone(), Some(Report::new(trace)));
        Self { bounds: &BOUNDS, nodes }
    }
}
