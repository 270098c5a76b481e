//! Converts the node's records of spans and log events to the SDK's data.

use opentelemetry::logs::{LogRecord, Logger, Severity};
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::logs::{SdkLogRecord, SdkLogger};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use tracing::Level;

use super::SampledSpan;
use crate::telemetry::logs::LogEntry;
use crate::telemetry::record::{Clock, Record};
use crate::telemetry::series::Kind;

pub fn span_data(span: SampledSpan, scope: &InstrumentationScope, clock: Clock) -> SpanData {
    let SampledSpan { record, details } = span;
    let labels = &record.series.labels;
    let span_kind = match labels.kind {
        Kind::Request => SpanKind::Server,
        Kind::Hop | Kind::Addon => SpanKind::Client,
        Kind::Queue | Kind::Wait | Kind::StartUp | Kind::Start | Kind::Initialize => SpanKind::Internal,
    };
    let status = match record.failure {
        Some(_) => Status::error(record.error_message().unwrap_or_default().to_owned()),
        None => Status::Unset,
    };
    // The error's message is in the status.
    let attributes =
        record.attributes().filter(|(key, _)| *key != Record::ERROR_MESSAGE).chain(details.attributes);
    let tracestate = details.tracestate.parse().unwrap_or_default();
    SpanData {
        span_context: SpanContext::new(
            record.trace.into(),
            record.id.into(),
            TraceFlags::SAMPLED,
            false,
            tracestate,
        ),
        parent_span_id: details.parent.into(),
        // The mesh counts as one service: a parent is remote if a client or an addon made it.
        parent_span_is_remote: details.parent != 0 && details.parent != record.parent,
        span_kind,
        name: labels.span_name().into(),
        start_time: clock.system_time(record.start),
        end_time: clock.system_time(record.end()),
        attributes: attributes.map(|(key, value)| KeyValue::new(key, value)).collect(),
        dropped_attributes_count: 0,
        events: SpanEvents::default(),
        links: SpanLinks::default(),
        status,
        instrumentation_scope: scope.clone(),
    }
}

pub fn log_record(entry: LogEntry, logger: &SdkLogger) -> SdkLogRecord {
    let mut record = logger.create_log_record();
    record.set_timestamp(entry.time);
    record.set_observed_timestamp(entry.time);
    record.set_severity_text(entry.level.as_str());
    record.set_severity_number(match entry.level {
        Level::ERROR => Severity::Error,
        Level::WARN => Severity::Warn,
        Level::INFO => Severity::Info,
        Level::DEBUG => Severity::Debug,
        Level::TRACE => Severity::Trace,
    });
    let mut trace_id = None;
    let mut span_id = SpanId::INVALID;
    for (key, value) in entry.fields {
        match key {
            "message" => record.set_body(value.into()),
            "trace_id" => trace_id = TraceId::from_hex(&value).ok(),
            "span_id" => span_id = SpanId::from_hex(&value).unwrap_or(SpanId::INVALID),
            _ => record.add_attribute(key, value),
        }
    }
    if let Some(trace_id) = trace_id {
        record.set_trace_context(trace_id, span_id, None);
    }
    record
}
