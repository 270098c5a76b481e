//! Records, metrics and log entries as OTLP's messages.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use opentelemetry_proto::tonic::collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};
use opentelemetry_proto::tonic::metrics::v1::{self as wire, ResourceMetrics, ScopeMetrics, metric::Data};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{
    ResourceSpans, ScopeSpans, Span, Status, span::SpanKind, status::StatusCode,
};
use tracing::Level;

use super::Outline;
use super::collector::Export;
use super::variables::{pairs, variable};
use crate::telemetry::context::hex_id;
use crate::telemetry::logs::Entry;
use crate::telemetry::metrics::{Labelled, Metric, Points};
use crate::telemetry::record::{Clock, Record};
use crate::telemetry::series::{BOUNDS, Kind};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Who sends.
pub struct Origin {
    resource: Option<Resource>,
    scope: Option<InstrumentationScope>,
    /// When its counters were zero.
    started: u64,
}

fn text(value: impl Into<String>) -> Option<AnyValue> {
    Some(AnyValue { value: Some(any_value::Value::StringValue(value.into())) })
}

fn attributes(all: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Vec<KeyValue> {
    all.into_iter()
        .map(|(key, value)| KeyValue { key: key.into(), value: text(value), ..KeyValue::default() })
        .collect()
}

impl Origin {
    pub fn new(node: &str) -> Result<Self> {
        let own = [("service.name", "hivemesh"), ("service.instance.id", node), ("service.version", VERSION)];
        let mut all = BTreeMap::from(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
        all.extend(pairs("OTEL_RESOURCE_ATTRIBUTES")?);
        all.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));
        Ok(Self {
            resource: Some(Resource { attributes: attributes(all), ..Resource::default() }),
            scope: Some(InstrumentationScope {
                name: "hivemesh".to_owned(),
                version: VERSION.to_owned(),
                ..Default::default()
            }),
            started: Clock::read().now().as_nanos() as u64,
        })
    }

    pub fn spans(&self, batch: Vec<(Record, Outline)>) -> ExportTraceServiceRequest {
        let clock = Clock::read();
        let spans = batch.into_iter().map(|(record, outline)| span(&record, outline, clock)).collect();
        let scope_spans = vec![ScopeSpans { scope: self.scope.clone(), spans, ..Default::default() }];
        let all = ResourceSpans { resource: self.resource.clone(), scope_spans, ..Default::default() };
        ExportTraceServiceRequest { resource_spans: vec![all] }
    }

    pub fn logs(&self, batch: Vec<Entry>) -> ExportLogsServiceRequest {
        let log_records = batch.into_iter().map(log_record).collect();
        let scope_logs = vec![ScopeLogs { scope: self.scope.clone(), log_records, ..Default::default() }];
        let all = ResourceLogs { resource: self.resource.clone(), scope_logs, ..Default::default() };
        ExportLogsServiceRequest { resource_logs: vec![all] }
    }

    pub fn metrics(&self, all: Vec<Metric>) -> ExportMetricsServiceRequest {
        let metrics = all.into_iter().filter_map(|it| metric(it, self.started)).collect();
        let scope_metrics = vec![ScopeMetrics { scope: self.scope.clone(), metrics, ..Default::default() }];
        let all = ResourceMetrics { resource: self.resource.clone(), scope_metrics, ..Default::default() };
        ExportMetricsServiceRequest { resource_metrics: vec![all] }
    }
}

fn span(record: &Record, outline: Outline, clock: Clock) -> Span {
    let (start, labels) = (clock.date(record.start), &record.series.labels);
    let kind = match labels.kind {
        Kind::Request => SpanKind::Server,
        Kind::Hop | Kind::Addon => SpanKind::Client,
        _ => SpanKind::Internal,
    };
    let failed =
        |_| Status { code: StatusCode::Error.into(), message: record.cause().unwrap_or_default().to_owned() };
    Span {
        trace_id: record.trace.to_be_bytes().into(),
        span_id: record.id.to_be_bytes().into(),
        parent_span_id: if outline.parent == 0 { Vec::new() } else { outline.parent.to_be_bytes().into() },
        trace_state: outline.state,
        flags: 1,
        name: labels.span_name(),
        kind: kind.into(),
        start_time_unix_nano: start.as_nanos() as u64,
        end_time_unix_nano: (start + record.duration).as_nanos() as u64,
        attributes: attributes(
            record.attributes().filter(|(key, _)| *key != Record::CAUSE).chain(outline.attributes),
        ),
        status: record.failure.map(failed),
        ..Span::default()
    }
}

fn log_record(Entry { time, level, mut fields }: Entry) -> LogRecord {
    let mut take = |name| fields.iter().position(|(key, _)| *key == name).map(|at| fields.remove(at).1);
    let mut id = |name, bytes: usize| {
        let id = take(name).and_then(|text| hex_id(&text, 2 * bytes));
        id.map(|id| id.to_be_bytes()[16 - bytes..].to_vec()).unwrap_or_default()
    };
    let severity = match level {
        Level::ERROR => SeverityNumber::Error,
        Level::WARN => SeverityNumber::Warn,
        Level::INFO => SeverityNumber::Info,
        _ => SeverityNumber::Debug,
    };
    LogRecord {
        time_unix_nano: time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
        severity_number: severity.into(),
        severity_text: level.to_string(),
        trace_id: id("trace_id", 16),
        span_id: id("span_id", 8),
        body: take("message").and_then(text),
        attributes: attributes(fields),
        ..LogRecord::default()
    }
}

/// `None` if it has no points, which some backends refuse.
fn metric(metric: Metric, start_time_unix_nano: u64) -> Option<wire::Metric> {
    let time_unix_nano = Clock::read().now().as_nanos() as u64;
    let aggregation_temporality = wire::AggregationTemporality::Cumulative.into();
    let numbers = |points: Labelled<f64>| {
        let point = |(labels, number)| wire::NumberDataPoint {
            attributes: attributes(labels),
            start_time_unix_nano,
            time_unix_nano,
            value: Some(wire::number_data_point::Value::AsDouble(number)),
            ..Default::default()
        };
        (!points.is_empty()).then(|| points.into_iter().map(point).collect())
    };
    let data = match metric.points {
        Points::Gauge(points) => Data::Gauge(wire::Gauge { data_points: numbers(points)? }),
        Points::Counter(points) => Data::Sum(wire::Sum {
            data_points: numbers(points)?,
            aggregation_temporality,
            is_monotonic: true,
        }),
        Points::Histogram(points) if points.is_empty() => return None,
        Points::Histogram(points) => {
            let points = points.into_iter().map(|(labels, totals)| wire::HistogramDataPoint {
                attributes: attributes(labels),
                start_time_unix_nano,
                time_unix_nano,
                count: totals.buckets.iter().sum(),
                sum: Some(totals.seconds),
                bucket_counts: totals.buckets.into(),
                explicit_bounds: BOUNDS.into(),
                ..Default::default()
            });
            Data::Histogram(wire::Histogram { data_points: points.collect(), aggregation_temporality })
        }
    };
    let (name, description, unit) = (metric.name.into(), metric.help.into(), metric.unit.into());
    Some(wire::Metric { name, description, unit, data: Some(data), ..Default::default() })
}

impl Export for ExportTraceServiceRequest {
    const PATH: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
    type Response = ExportTraceServiceResponse;

    fn rejected(response: Self::Response) -> i64 {
        response.partial_success.map_or(0, |it| it.rejected_spans)
    }
}

impl Export for ExportLogsServiceRequest {
    const PATH: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";
    type Response = ExportLogsServiceResponse;

    fn rejected(response: Self::Response) -> i64 {
        response.partial_success.map_or(0, |it| it.rejected_log_records)
    }
}

impl Export for ExportMetricsServiceRequest {
    const PATH: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
    type Response = ExportMetricsServiceResponse;

    fn rejected(response: Self::Response) -> i64 {
        response.partial_success.map_or(0, |it| it.rejected_data_points)
    }
}
