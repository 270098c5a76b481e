//! Every metric of this node, in a form that both Prometheus and OTLP are written from.

use super::series::{self, ERROR_TYPES, Kind, Totals};
use super::{GAUGES, otlp};

pub struct Metric {
    /// As OpenTelemetry has it: with dots, and with no unit.
    pub name: &'static str,
    /// `s`, or empty.
    pub unit: &'static str,
    pub help: &'static str,
    pub points: Points,
}

pub type Labelled<T> = Vec<(Vec<(&'static str, String)>, T)>;

pub enum Points {
    Gauge(Labelled<f64>),
    Counter(Labelled<f64>),
    Histogram(Labelled<Totals>),
}

impl Metric {
    pub fn new(name: &'static str, help: &'static str, points: Points) -> Self {
        Self { name, unit: "", help, points }
    }

    pub fn in_seconds(self) -> Self {
        Self { unit: "s", ..self }
    }
}

fn totals(kind: Kind) -> Labelled<Totals> {
    let owned = |(key, value): (_, &str)| (key, value.to_owned());
    series::totals(kind)
        .into_iter()
        .map(|(it, totals)| (it.attributes().map(owned).collect(), totals))
        .collect()
}

/// A rate needs the zero before the first error, so the two common types are always there.
fn errors(all: &Labelled<Totals>) -> Points {
    let points = all.iter().flat_map(|(labels, totals)| {
        let counts = ERROR_TYPES.into_iter().zip(totals.errors);
        counts
            .filter(|(kind, count)| *count > 0 || matches!(*kind, "tool_error" | "-32603"))
            .map(|(kind, count)| ([&labels[..], &[("error.type", kind.to_owned())]].concat(), count as f64))
    });
    Points::Counter(points.collect())
}

pub fn all() -> Vec<Metric> {
    let (requests, runs) = (totals(Kind::Request), totals(Kind::Addon));
    let durations = |name, help, totals| Metric::new(name, help, Points::Histogram(totals)).in_seconds();
    let dropped = otlp::dropped().map(|(signal, count)| (vec![("signal", signal.to_owned())], count as f64));
    let mut all = vec![
        Metric::new(
            "hivemesh.request.errors",
            "Clients' calls that failed at this front.",
            errors(&requests),
        ),
        Metric::new("hivemesh.addon.errors", "Calls that failed on this node's instances.", errors(&runs)),
        durations("mcp.server.operation.duration", "How long clients' calls took at this front.", requests),
        durations("mcp.client.operation.duration", "How long calls took on this node's instances.", runs),
        durations(
            "hivemesh.queue.duration",
            "How long calls that had to wait for a turn waited.",
            totals(Kind::Queue),
        ),
        Metric::new(
            "hivemesh.export.dropped",
            "Spans and log records that no collector got.",
            Points::Counter(dropped.into()),
        ),
    ];
    all.extend(GAUGES.get().into_iter().flat_map(|gauges| gauges.read()));
    all
}
