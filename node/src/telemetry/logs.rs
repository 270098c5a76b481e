//! A node's log: on standard error as text or JSON, and to the exporter.

use std::cell::Cell;
use std::fmt::Debug;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant, SystemTime};

use hivemesh_addon_sdk::{Json, Object};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use super::otlp;
use super::record::{Failure, Record};

/// Lines that may wait to be written. More are dropped, so that a reader who stalls cannot stall calls.
const BACKLOG: usize = 8192;
/// Slow and failed calls that one thread logs in a second. The metrics count them all.
const CALLS_LOGGED: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// The log is flushed when the guard is dropped.
pub fn start(level: LevelFilter, format: Format) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).finish(io::stderr());
    let ours = Targets::new().with_target("hivemesh", level).with_default(level.min(LevelFilter::ERROR));
    let is_coloured =
        io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let text = tracing_subscriber::fmt::layer()
        .with_writer(writer.clone())
        .with_target(false)
        .with_ansi(is_coloured);
    let entries = Entries { json: (format == Format::Json).then_some(writer) };
    tracing_subscriber::registry()
        .with((format == Format::Text).then_some(text))
        .with(entries)
        .with(ours)
        .init();
    guard
}

/// Logs a client's call if it was slow, or failed for a cause that is neither the client's nor the tool's to mend.
pub(super) fn call(record: &Record) {
    thread_local!(static LOGGED: Cell<(Option<Instant>, u32)> = const { Cell::new((None, 0)) });
    let (is_slow, end) = (record.duration >= super::policy().slow, record.start + record.duration);
    let has_broken = record.failure == Some(Failure::Code(hivemesh_addon_sdk::code::INTERNAL));
    if !is_slow && !has_broken {
        return;
    }
    let (since, count) = match LOGGED.get() {
        (Some(since), count) if end - since < Duration::from_secs(1) => (since, count + 1),
        _ => (end, 1),
    };
    LOGGED.set((Some(since), count));
    if count > CALLS_LOGGED {
        return;
    }
    let (name, addon, took) = (record.series.labels.span_name(), record.series.labels.addon, record.duration);
    let (trace_id, span_id) = (format!("{:032x}", record.trace), format!("{:016x}", record.id));
    let cause =
        record.cause().map(|cause| format!(": {}", cause.replace(char::is_control, " "))).unwrap_or_default();
    match has_broken {
        true => tracing::warn!(%addon, %trace_id, %span_id, "{name} failed after {took:.1?}{cause}"),
        false => tracing::info!(%addon, %trace_id, %span_id, "{name} took {took:.1?}"),
    }
}

/// An event as data.
pub(super) struct Entry {
    pub time: SystemTime,
    pub level: Level,
    /// `message` is one of them.
    pub fields: Vec<(&'static str, String)>,
}

impl Visit for Entry {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.fields.push((field.name(), format!("{value:?}")));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.push((field.name(), value.to_owned()));
    }
}

struct Entries {
    json: Option<NonBlocking>,
}

impl<S: Subscriber> Layer<S> for Entries {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry =
            Entry { time: SystemTime::now(), level: *event.metadata().level(), fields: Vec::new() };
        event.record(&mut entry);
        if let Some(mut writer) = self.json.clone() {
            let time = humantime::format_rfc3339_micros(entry.time).to_string();
            let head = [("time", time), ("level", entry.level.as_str().to_lowercase())];
            let line: Object =
                head.iter().chain(&entry.fields).map(|(key, it)| (*key, Json::of(it))).collect();
            writer.write_all(format!("{}\n", line.to_json()).as_bytes()).ok();
        }
        otlp::export_log(entry);
    }
}
