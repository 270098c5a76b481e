//! The spans that share their labels, and the counts of them. Each thread counts by itself.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hivemesh_addon_sdk::code;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::record::Failure;

/// The upper bounds of the histograms' buckets, in seconds. One more bucket has no bound.
pub const BOUNDS: [f64; 17] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 10., 30., 120.,
];
/// An addon chooses its own codes, so most of them share the last label.
pub const ERROR_TYPES: [&str; 5] = ["tool_error", "cancelled", "-32602", "-32603", OTHER];
const OTHER: &str = "_OTHER";
/// Series are never freed, so names that come and go for ever must share one in the end.
const MOST: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A front serves a client's request.
    Request,
    /// A call crosses to the node with the name.
    Hop,
    /// A host runs a call on an addon.
    Addon,
    /// A call waits for its turn.
    Queue,
    /// Something waits for an addon to be ready.
    Wait,
    StartUp,
    /// An addon's part of a start-up.
    Start,
    /// An addon is started on the node with the name.
    Initialize,
}

/// What does not apply is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels<'a> {
    pub kind: Kind,
    pub method: &'static str,
    pub name: &'a str,
    pub addon: &'a str,
}

impl<'a> Labels<'a> {
    pub fn new(kind: Kind, addon: &'a str) -> Self {
        Self { kind, method: "", name: "", addon }
    }

    pub fn span_name(&self) -> String {
        match self.kind {
            Kind::Request | Kind::Addon if self.name.is_empty() => self.method.to_owned(),
            Kind::Request | Kind::Addon => [self.method, self.name].join(" "),
            Kind::Hop => "hivemesh.v1.Peer/Call".to_owned(),
            Kind::Queue => "queued".to_owned(),
            Kind::Wait => ["wait for", self.addon].join(" "),
            Kind::StartUp => "start-up".to_owned(),
            Kind::Start => ["start", self.addon].join(" "),
            Kind::Initialize => "initialize".to_owned(),
        }
    }

    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, &'a str)> + use<'a> {
        let name = match (self.kind, self.method) {
            (Kind::Hop | Kind::Initialize, _) => "hivemesh.node",
            (_, "tools/call") => "gen_ai.tool.name",
            (_, "prompts/get") => "gen_ai.prompt.name",
            _ => "hivemesh.function",
        };
        let system = if self.kind == Kind::Hop { "grpc" } else { "" };
        [
            ("mcp.method.name", self.method),
            (name, self.name),
            ("hivemesh.addon", self.addon),
            ("rpc.system", system),
        ]
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
    }
}

pub struct Series {
    pub labels: Labels<'static>,
    buckets: [AtomicU64; BOUNDS.len() + 1],
    errors: [AtomicU64; ERROR_TYPES.len()],
    micros: AtomicU64,
}

/// By a keyed hash of the labels, so that a look-up copies no text.
static THREADS: ThreadLocal<Mutex<HashMap<u64, &'static Series>>> = ThreadLocal::new();

impl Series {
    /// The labels must not be of a client's choosing.
    pub fn of(labels: Labels) -> &'static Self {
        let mut known = THREADS.get_or_default().lock();
        let mut key = known.hasher().hash_one(labels);
        let mut labels = labels;
        if known.len() >= MOST && !known.contains_key(&key) {
            (labels.name, labels.addon) = (OTHER, OTHER);
            key = known.hasher().hash_one(labels);
        }
        known.entry(key).or_insert_with(|| {
            let (name, addon) = (labels.name.to_owned().leak(), labels.addon.to_owned().leak());
            Box::leak(Box::new(Self {
                labels: Labels { kind: labels.kind, method: labels.method, name, addon },
                buckets: Default::default(),
                errors: Default::default(),
                micros: AtomicU64::new(0),
            }))
        })
    }

    pub fn count(&self, duration: Duration, failure: Option<Failure>) {
        let seconds = duration.as_secs_f64();
        self.buckets[BOUNDS.partition_point(|bound| *bound < seconds)].fetch_add(1, Relaxed);
        self.micros.fetch_add((seconds * 1e6 + 0.5) as u64, Relaxed);
        let error = match failure {
            None => return,
            Some(Failure::Tool) => 0,
            Some(Failure::Cancelled) => 1,
            Some(Failure::Code(code::INVALID_PARAMS)) => 2,
            Some(Failure::Code(code::INTERNAL)) => 3,
            Some(Failure::Code(_)) => 4,
        };
        self.errors[error].fetch_add(1, Relaxed);
    }
}

#[derive(Default)]
pub struct Totals {
    pub buckets: [u64; BOUNDS.len() + 1],
    pub errors: [u64; ERROR_TYPES.len()],
    pub seconds: f64,
}

/// The counts of every thread, added up.
pub fn totals(kind: Kind) -> BTreeMap<Labels<'static>, Totals> {
    let add = |sums: &mut [u64], counts: &[AtomicU64]| {
        sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count.load(Relaxed));
    };
    let mut all = BTreeMap::<_, Totals>::new();
    let series = THREADS.iter().flat_map(|known| known.lock().values().copied().collect::<Vec<_>>());
    for series in series.filter(|series| series.labels.kind == kind) {
        let totals = all.entry(series.labels).or_default();
        add(&mut totals.buckets, &series.buckets);
        add(&mut totals.errors, &series.errors);
        totals.seconds += series.micros.load(Relaxed) as f64 / 1e6;
    }
    all
}
