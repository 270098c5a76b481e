//! A series is the spans that share their labels, and their durations. Each thread has its own copy of a series.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use hivemesh_addon_sdk::code;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::histogram::Histogram;
use super::record::Failure;

/// The label value that stands for all that have no value of their own.
const OTHER: &str = "_OTHER";
/// For each thread. Series are never freed, so beyond this all new names share one series.
const MAX_SERIES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A front serves a client's request.
    Request,
    /// A call crosses to another node.
    Hop,
    /// A host runs a call on an addon.
    Addon,
    /// A call waits because all of the addon's `concurrency` is taken.
    Queue,
    /// Something waits for an addon to be ready.
    Wait,
    /// The root of a start-up trace.
    StartUp,
    /// An addon's part of a start-up.
    Start,
    /// A node starts an addon.
    Initialize,
}

/// A field that does not apply to the kind is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels<'a> {
    pub kind: Kind,
    pub method: &'static str,
    /// The tool, prompt or function. For [`Kind::Hop`] and [`Kind::Initialize`], the node.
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
        let name_key = match (self.kind, self.method) {
            (Kind::Hop | Kind::Initialize, _) => "hivemesh.node",
            (_, "tools/call") => "gen_ai.tool.name",
            (_, "prompts/get") => "gen_ai.prompt.name",
            _ => "hivemesh.function",
        };
        let system = if self.kind == Kind::Hop { "grpc" } else { "" };
        [
            ("mcp.method.name", self.method),
            (name_key, self.name),
            ("hivemesh.addon", self.addon),
            ("rpc.system", system),
        ]
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
    }
}

/// How a span ended, as metrics tell it apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Success,
    ToolError,
    Cancelled,
    InvalidParams,
    InternalError,
    /// An addon chooses its own codes, so the remaining ones share a label.
    OtherError,
}

impl Outcome {
    pub const ALL: [Self; 6] = [
        Self::Success,
        Self::ToolError,
        Self::Cancelled,
        Self::InvalidParams,
        Self::InternalError,
        Self::OtherError,
    ];

    fn of(failure: Option<Failure>) -> Self {
        match failure {
            None => Self::Success,
            Some(Failure::Tool) => Self::ToolError,
            Some(Failure::Cancelled) => Self::Cancelled,
            Some(Failure::Code(code::INVALID_PARAMS)) => Self::InvalidParams,
            Some(Failure::Code(code::INTERNAL)) => Self::InternalError,
            Some(Failure::Code(_)) => Self::OtherError,
        }
    }

    /// The value of the `error.type` label.
    pub fn error_type(self) -> Option<&'static str> {
        match self {
            Self::Success => None,
            Self::ToolError => Some("tool_error"),
            Self::Cancelled => Some("cancelled"),
            Self::InvalidParams => Some("-32602"),
            Self::InternalError => Some("-32603"),
            Self::OtherError => Some(OTHER),
        }
    }
}

/// A histogram for each outcome.
#[derive(Clone, Default)]
pub struct Durations([Histogram; Outcome::ALL.len()]);

impl Durations {
    pub fn of(&self, outcome: Outcome) -> &Histogram {
        &self.0[outcome as usize]
    }

    fn merge(&mut self, other: &Self) {
        for (histogram, addition) in self.0.iter_mut().zip(&other.0) {
            histogram.merge(addition);
        }
    }
}

pub struct Series {
    pub labels: Labels<'static>,
    durations: Mutex<Durations>,
}

/// Each thread's series by a hash of their labels, so that a look-up copies no text.
static THREADS: ThreadLocal<Mutex<HashMap<u64, &'static Series>>> = ThreadLocal::new();
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

impl Series {
    /// This thread's series with these labels. A client must not be able to choose them.
    pub fn of(mut labels: Labels) -> &'static Self {
        let mut known = THREADS.get_or_default().lock();
        let mut key = HASHER.hash_one(labels);
        if known.len() >= MAX_SERIES && !known.contains_key(&key) {
            labels = Labels { name: OTHER, addon: OTHER, ..labels };
            key = HASHER.hash_one(labels);
        }
        known.entry(key).or_insert_with(|| Self::leak(labels))
    }

    fn leak(labels: Labels) -> &'static Self {
        let name = labels.name.to_owned().leak();
        let addon = labels.addon.to_owned().leak();
        let labels = Labels { kind: labels.kind, method: labels.method, name, addon };
        Box::leak(Box::new(Self { labels, durations: Mutex::default() }))
    }

    pub fn record(&self, duration: Duration, failure: Option<Failure>) {
        let Durations(histograms) = &mut *self.durations.lock();
        histograms[Outcome::of(failure) as usize].record(duration);
    }
}

/// The durations of all series of one kind, added up over the threads.
pub fn totals(kind: Kind) -> BTreeMap<Labels<'static>, Durations> {
    let mut totals = BTreeMap::<_, Durations>::new();
    for thread in &THREADS {
        // Calls take these locks too, so each is held only for a copy.
        let known: Vec<_> = thread.lock().values().copied().collect();
        for series in known.into_iter().filter(|series| series.labels.kind == kind) {
            let durations = series.durations.lock().clone();
            totals.entry(series.labels).or_default().merge(&durations);
        }
    }
    totals
}
