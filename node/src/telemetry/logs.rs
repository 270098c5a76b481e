//! A node's log: on standard error as text or JSON, and to the exporter.

use std::cell::Cell;
use std::fmt::Debug;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant, SystemTime};

use hivemesh_addon_sdk::{Json, Object, code};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use super::otlp::{self, RejectionCounter};
use super::record::{Failure, Record};

/// Lines that may wait to be written. More are dropped, so that a reader that stalls cannot stall calls.
const MAX_PENDING_LINES: usize = 8192;
/// For each thread. The metrics count every call.
const MAX_CALLS_LOGGED_PER_SECOND: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// The log is flushed when the guard is dropped.
pub fn start(level: LevelFilter, format: Format) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_PENDING_LINES).finish(io::stderr());
    let filter = Targets::new()
        .with_target("hivemesh", level)
        .with_target(RejectionCounter::TARGET, LevelFilter::WARN)
        .with_default(level.min(LevelFilter::ERROR));
    let (text, json) = match format {
        Format::Text => {
            let text = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
            (Some(text.with_ansi(uses_colour())), None)
        }
        Format::Json => (None, Some(writer)),
    };
    tracing_subscriber::registry()
        .with(text)
        .with(StructuredLog { json })
        .with(RejectionCounter)
        .with(filter)
        .init();
    guard
}

fn uses_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Logs a client's call if it was slow, or failed with an internal error.
pub(super) fn log_call(record: &Record) {
    let is_internal_error = record.failure == Some(Failure::Code(code::INTERNAL));
    if !(is_internal_error || record.is_slow()) || !is_within_rate_limit(record.end()) {
        return;
    }
    let name = record.series.labels.span_name();
    let addon = record.series.labels.addon;
    let duration = record.duration;
    let trace_id = format!("{:032x}", record.trace);
    let span_id = format!("{:016x}", record.id);
    if is_internal_error {
        let cause = match record.error_message() {
            Some(message) => format!(": {}", message.replace(char::is_control, " ")),
            None => String::new(),
        };
        tracing::warn!(%addon, %trace_id, %span_id, "{name} failed after {duration:.1?}{cause}");
    } else {
        tracing::info!(%addon, %trace_id, %span_id, "{name} took {duration:.1?}");
    }
}

/// Counts one more call to log on this thread.
fn is_within_rate_limit(now: Instant) -> bool {
    #[derive(Clone, Copy)]
    struct Window {
        start: Instant,
        calls: u32,
    }
    thread_local!(static WINDOW: Cell<Option<Window>> = const { Cell::new(None) });

    let mut window = match WINDOW.get() {
        Some(window) if now - window.start < Duration::from_secs(1) => window,
        _ => Window { start: now, calls: 0 },
    };
    window.calls += 1;
    WINDOW.set(Some(window));
    window.calls <= MAX_CALLS_LOGGED_PER_SECOND
}

/// A log event as data.
pub(super) struct LogEntry {
    pub time: SystemTime,
    pub level: Level,
    /// `message` is one of them.
    pub fields: Vec<(&'static str, String)>,
}

impl LogEntry {
    fn json_line(&self) -> String {
        let time = humantime::format_rfc3339_micros(self.time).to_string();
        let head = [("time", time), ("level", self.level.as_str().to_lowercase())];
        let object: Object =
            head.iter().chain(&self.fields).map(|(key, value)| (*key, Json::of(value))).collect();
        format!("{}\n", object.to_json())
    }
}

impl Visit for LogEntry {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.fields.push((field.name(), format!("{value:?}")));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.push((field.name(), value.to_owned()));
    }
}

/// Passes each event to the exporter, and writes it as JSON if that is the format.
struct StructuredLog {
    json: Option<NonBlocking>,
}

impl<S: Subscriber> Layer<S> for StructuredLog {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry =
            LogEntry { time: SystemTime::now(), level: *event.metadata().level(), fields: Vec::new() };
        event.record(&mut entry);
        if let Some(mut writer) = self.json.clone() {
            writer.write_all(entry.json_line().as_bytes()).ok();
        }
        otlp::export_log(entry);
    }
}
