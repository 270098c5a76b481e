//! Every metric of this node, in the form that both the Prometheus page and the OTLP export start from.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::histogram::Histogram;
use super::otlp;
use super::series::{self, Durations, Kind, Labels, Outcome};

/// A key, with dots as in OpenTelemetry, and its value.
pub type Label = (&'static str, String);
pub type MetricSource = Box<dyn Fn() -> Vec<Metric> + Send + Sync>;

static MESH_METRICS: OnceLock<MetricSource> = OnceLock::new();

pub struct Metric {
    /// With dots and without a unit, as in OpenTelemetry.
    pub(super) name: &'static str,
    /// `s`, or empty.
    pub(super) unit: &'static str,
    pub(super) help: &'static str,
    pub(super) points: Points,
}

pub struct Point<T> {
    pub labels: Vec<Label>,
    pub value: T,
}

pub(super) enum Points {
    Gauge(Vec<Point<f64>>),
    Counter(Vec<Point<f64>>),
    Histogram(Vec<Point<Histogram>>),
}

impl Metric {
    pub fn gauge(name: &'static str, help: &'static str, points: Vec<Point<f64>>) -> Self {
        Self { name, unit: "", help, points: Points::Gauge(points) }
    }

    pub fn counter(name: &'static str, help: &'static str, points: Vec<Point<f64>>) -> Self {
        Self { name, unit: "", help, points: Points::Counter(points) }
    }

    pub(super) fn histogram(name: &'static str, help: &'static str, points: Vec<Point<Histogram>>) -> Self {
        Self { name, unit: "s", help, points: Points::Histogram(points) }
    }

    pub fn in_seconds(self) -> Self {
        Self { unit: "s", ..self }
    }
}

/// Sets where the metrics that are not derived from calls are read from.
pub(super) fn register(source: MetricSource) {
    MESH_METRICS.get_or_init(|| source);
}

pub(super) fn read_all() -> Vec<Metric> {
    let requests = series::totals(Kind::Request);
    let addon_calls = series::totals(Kind::Addon);
    let queue_waits = series::totals(Kind::Queue);
    let mut metrics = vec![
        Metric::counter(
            "hivemesh.request.errors",
            "Clients' calls that failed at this front.",
            error_counts(&requests),
        ),
        Metric::counter(
            "hivemesh.addon.errors",
            "Calls that failed on this node's instances.",
            error_counts(&addon_calls),
        ),
        Metric::histogram(
            "mcp.server.operation.duration",
            "How long clients' calls took at this front.",
            histograms(&requests),
        ),
        Metric::histogram(
            "mcp.client.operation.duration",
            "How long calls took on this node's instances.",
            histograms(&addon_calls),
        ),
        Metric::histogram(
            "hivemesh.queue.duration",
            "How long queued calls waited.",
            histograms(&queue_waits),
        ),
        Metric::counter(
            "hivemesh.export.dropped",
            "Spans and log records that no collector got.",
            otlp::dropped(),
        ),
    ];
    if let Some(read) = MESH_METRICS.get() {
        metrics.extend(read());
    }
    metrics
}

fn histograms(totals: &BTreeMap<Labels, Durations>) -> Vec<Point<Histogram>> {
    let mut points = Vec::new();
    for (labels, durations) in totals {
        for outcome in Outcome::ALL {
            let histogram = durations.of(outcome);
            if outcome == Outcome::Success || histogram.count() > 0 {
                points.push(Point { labels: point_labels(labels, outcome), value: histogram.clone() });
            }
        }
    }
    points
}

fn error_counts(totals: &BTreeMap<Labels, Durations>) -> Vec<Point<f64>> {
    let mut points = Vec::new();
    for (labels, durations) in totals {
        for outcome in Outcome::ALL {
            let count = durations.of(outcome).count();
            let is_published = match outcome {
                Outcome::Success => false,
                // A rate needs the zero before the first error, so the two common types are always there.
                Outcome::ToolError | Outcome::InternalError => true,
                _ => count > 0,
            };
            if is_published {
                points.push(Point { labels: point_labels(labels, outcome), value: count as f64 });
            }
        }
    }
    points
}

fn point_labels(labels: &Labels, outcome: Outcome) -> Vec<Label> {
    let error_type = outcome.error_type().map(|error_type| ("error.type", error_type));
    labels.attributes().chain(error_type).map(|(key, value)| (key, value.to_owned())).collect()
}
