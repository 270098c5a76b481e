//! Counts the spans and log records that a collector rejects from a batch that it otherwise accepts.

use std::fmt::Debug;

use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use super::{LOGS, SPANS};

/// The exporters report such a partial success only in a `tracing` event. This layer reads their events and keeps
/// them out of the log, where they would repeat for every batch.
pub struct RejectionCounter;

impl RejectionCounter {
    /// The target of the exporters' events.
    pub const TARGET: &str = "opentelemetry-otlp";
}

impl<S: Subscriber> Layer<S> for RejectionCounter {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if event.metadata().target() != Self::TARGET {
            return true;
        }
        event.record(&mut Self);
        false
    }
}

impl Visit for RejectionCounter {
    fn record_i64(&mut self, field: &Field, value: i64) {
        let count = u64::try_from(value).unwrap_or_default();
        match field.name() {
            "rejected_spans" => SPANS.count_dropped(count),
            "rejected_log_records" => LOGS.count_dropped(count),
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}
