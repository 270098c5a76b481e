//! Exports traces, metrics and logs over OTLP, when the standard `OTEL_*` variables ask for it.
//!
//! It has a thread of its own. A call only adds to a bounded queue, so no collector can slow it.

mod collector;
mod encode;
mod queue;
mod variables;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
pub use variables::{Signal, is_true, variable};

use self::collector::Collector;
use self::encode::Origin;
use self::queue::Queue;
use self::variables::milliseconds;
use super::logs::Entry;
use super::metrics;
use super::record::{Attribute, Record};
use crate::workers;

/// The longest that a collector can delay a node's exit.
const FLUSH: Duration = Duration::from_secs(3);

static SPANS: Queue<(Record, Outline)> = Queue::new();
static LOGS: Queue<Entry> = Queue::new();

/// What only a backend is told of a span.
#[derive(Default)]
pub struct Outline {
    /// It may be the caller's span, or an addon's. Zero for none.
    pub parent: u64,
    pub state: String,
    pub attributes: Vec<Attribute>,
}

pub fn export_span(record: Record, outline: Outline) {
    SPANS.add((record, outline));
}

pub(super) fn export_log(entry: Entry) {
    LOGS.add(entry);
}

/// How many items have been lost, by signal.
pub fn dropped() -> [(&'static str, u64); 2] {
    [(Signal::Traces.name(), SPANS.dropped()), (Signal::Logs.name(), LOGS.dropped())]
}

pub struct Exporter {
    stop: CancellationToken,
    done: oneshot::Receiver<()>,
}

impl Exporter {
    pub fn start(node: &str) -> Result<Option<Self>> {
        let collectors = [Signal::Traces, Signal::Metrics, Signal::Logs].map(Collector::of);
        let [traces, metrics, logs] = collectors;
        let (traces, metrics, logs) = (traces?, metrics?, logs?);
        if traces.is_none() && metrics.is_none() && logs.is_none() {
            return Ok(None);
        }
        let traces = traces.map(|it| SPANS.open("OTEL_BSP").map(|pace| (it, pace))).transpose()?;
        let logs = logs.map(|it| LOGS.open("OTEL_BLRP").map(|pace| (it, pace))).transpose()?;
        let interval = milliseconds("OTEL_METRIC_EXPORT_INTERVAL", 60_000)?;
        let (origin, stop, (finished, done)) =
            (Origin::new(node)?, CancellationToken::new(), oneshot::channel());
        let exporter = Self { stop: stop.clone(), done };
        workers::thread("exporter".to_owned())?.spawn(async move {
            let (origin, stop) = (&origin, &stop);
            let traces = traces.map(|(to, pace)| SPANS.forward(to, pace, stop, |batch| origin.spans(batch)));
            let logs = logs.map(|(to, pace)| LOGS.forward(to, pace, stop, |batch| origin.logs(batch)));
            let metrics = metrics.map(|mut collector| async move {
                loop {
                    let is_last = stop.run_until_cancelled(tokio::time::sleep(interval)).await.is_none();
                    collector.send(origin.metrics(metrics::all())).await;
                    if is_last {
                        return;
                    }
                }
            });
            tokio::join!(OptionFuture::from(traces), OptionFuture::from(logs), OptionFuture::from(metrics));
            finished.send(()).ok();
        });
        Ok(Some(exporter))
    }

    pub async fn flush(self) {
        self.stop.cancel();
        if tokio::time::timeout(FLUSH, self.done).await.is_err() {
            tracing::warn!("the collector did not take the last telemetry in time");
        }
    }
}
