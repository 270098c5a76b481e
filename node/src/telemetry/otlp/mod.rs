//! Exports traces, metrics and logs with `opentelemetry-otlp`, when the standard `OTEL_*` variables ask for it.
//!
//! A call only adds a record to a bounded queue. The export thread converts records to the SDK's data and sends
//! them, so no collector can slow a call. The SDK's batch processors are not used: they take spans that are
//! already converted, through one queue for all threads, and do not tell how many they drop.

mod collector;
mod convert;
mod http_client;
mod metrics;
mod queue;
mod rejections;
mod signal;
mod tls_files;

use std::io;
use std::time::Duration;

use opentelemetry::logs::LoggerProvider;
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::ExporterBuildError;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::{LogBatch, LogExporter, SdkLoggerProvider};
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::SpanExporter;
use percent_encoding::percent_decode_str;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::collector::Collector;
use self::metrics::{HistogramLayout, MetricBridge};
use self::queue::Queue;
pub use self::rejections::RejectionCounter;
use self::signal::Signal;
use super::logs::LogEntry;
use super::metrics::Point;
use super::record::{Attribute, Clock, Record};
use super::{HttpClientFactory, variables};

/// How long a collector can delay a node's exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const DEFAULT_METRIC_INTERVAL: Duration = Duration::from_secs(60);
const VERSION: &str = env!("CARGO_PKG_VERSION");

static SPANS: Queue<SampledSpan> = Queue::new();
static LOGS: Queue<LogEntry> = Queue::new();

/// The parts of a span that are recorded only if it is exported.
#[derive(Default)]
pub struct ExportDetails {
    /// The id of the parent span, which may be a client's or an addon's. Zero for none.
    pub parent: u64,
    pub tracestate: String,
    pub attributes: Vec<Attribute>,
}

struct SampledSpan {
    record: Record,
    details: ExportDetails,
}

pub fn export_span(record: Record, details: ExportDetails) {
    SPANS.push(SampledSpan { record, details });
}

pub(super) fn export_log(entry: LogEntry) {
    LOGS.push(entry);
}

/// How many spans and log records have been lost.
pub fn dropped() -> Vec<Point<f64>> {
    let point = |signal: Signal, count: u64| Point {
        labels: vec![("signal", signal.to_string())],
        value: count as f64,
    };
    vec![point(Signal::Traces, SPANS.dropped()), point(Signal::Logs, LOGS.dropped())]
}

/// Where each signal goes. `None` if it is not exported.
pub struct Collectors {
    pub traces: Option<Collector>,
    metrics: Option<Collector>,
    logs: Option<Collector>,
}

impl Collectors {
    pub fn from_variables(http_client: HttpClientFactory) -> Self {
        Self {
            traces: Collector::from_variables(Signal::Traces, http_client),
            metrics: Collector::from_variables(Signal::Metrics, http_client),
            logs: Collector::from_variables(Signal::Logs, http_client),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.traces.is_none() && self.metrics.is_none() && self.logs.is_none()
    }
}

pub struct ExportThread {
    stop: CancellationToken,
    finished: oneshot::Receiver<()>,
}

impl ExportThread {
    pub fn start(collectors: Collectors, node: &str) -> io::Result<Self> {
        if collectors.traces.is_some() {
            SPANS.open("OTEL_BSP");
        }
        if collectors.logs.is_some() {
            LOGS.open("OTEL_BLRP");
        }
        let stop = CancellationToken::new();
        let export = Export {
            resource: resource(node),
            scope: InstrumentationScope::builder("hivemesh").with_version(VERSION).build(),
            stop: stop.clone(),
        };
        let (on_finish, finished) = oneshot::channel();
        std::thread::Builder::new().name("exporter".to_owned()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(async {
                    export.run(collectors).await;
                    on_finish.send(()).ok();
                }),
                Err(error) => tracing::error!("cannot export telemetry: {error}"),
            }
        })?;
        Ok(Self { stop, finished })
    }

    pub async fn flush(self) {
        self.stop.cancel();
        if tokio::time::timeout(FLUSH_TIMEOUT, self.finished).await.is_err() {
            tracing::warn!("the collector did not take the last telemetry in time");
        }
    }
}

/// What the loops of the three signals share.
struct Export {
    resource: Resource,
    scope: InstrumentationScope,
    /// Makes each loop export what is left, and return.
    stop: CancellationToken,
}

impl Export {
    async fn run(&self, collectors: Collectors) {
        tokio::join!(
            run_signal(collectors.traces, async |collector| self.traces(collector).await),
            run_signal(collectors.metrics, async |collector| self.metrics(collector).await),
            run_signal(collectors.logs, async |collector| self.logs(collector).await),
        );
    }

    async fn traces(&self, mut collector: Collector) -> Result<(), ExporterBuildError> {
        let build = |collector: &Collector| {
            let mut exporter = collector.span_exporter()?;
            exporter.set_resource(&self.resource);
            Ok(exporter)
        };
        let mut exporter = build(&collector)?;
        let send = async |batch: Vec<SampledSpan>| {
            collector.reload_certificates(&mut exporter, build);
            let clock = Clock::read();
            let spans = batch.into_iter().map(|span| convert::span_data(span, &self.scope, clock));
            collector.deliver(exporter.export(spans.collect())).await
        };
        SPANS.drain_until(&self.stop, send).await;
        Ok(())
    }

    async fn logs(&self, mut collector: Collector) -> Result<(), ExporterBuildError> {
        let build = |collector: &Collector| {
            let mut exporter = collector.log_exporter()?;
            exporter.set_resource(&self.resource);
            Ok(exporter)
        };
        let mut exporter = build(&collector)?;
        // Only a logger can make the SDK's log records.
        let logger = SdkLoggerProvider::builder().build().logger_with_scope(self.scope.clone());
        let send = async |batch: Vec<LogEntry>| {
            collector.reload_certificates(&mut exporter, build);
            let records: Vec<_> =
                batch.into_iter().map(|entry| convert::log_record(entry, &logger)).collect();
            let scoped: Vec<_> = records.iter().map(|record| (record, &self.scope)).collect();
            collector.deliver(exporter.export(LogBatch::new(&scoped))).await
        };
        LOGS.drain_until(&self.stop, send).await;
        Ok(())
    }

    async fn metrics(&self, mut collector: Collector) -> Result<(), ExporterBuildError> {
        let mut exporter = collector.metric_exporter()?;
        let interval =
            variables::milliseconds("OTEL_METRIC_EXPORT_INTERVAL").unwrap_or(DEFAULT_METRIC_INTERVAL);
        let layout = HistogramLayout::from_variables();
        let mut bridge =
            MetricBridge::new(self.resource.clone(), self.scope.clone(), exporter.temporality(), layout);
        // This creates the instruments, which sets the start time of their points.
        bridge.update(super::metrics::read_all()).await;
        loop {
            let is_last = self.stop.run_until_cancelled(tokio::time::sleep(interval)).await.is_none();
            bridge.update(super::metrics::read_all()).await;
            collector.reload_certificates(&mut exporter, Collector::metric_exporter);
            collector.deliver(async { exporter.export(&bridge.collect()?).await }).await;
            if is_last {
                return Ok(());
            }
        }
    }
}

async fn run_signal(
    collector: Option<Collector>,
    export: impl AsyncFnOnce(Collector) -> Result<(), ExporterBuildError>,
) {
    let Some(collector) = collector else { return };
    let signal = collector.signal;
    if let Err(error) = export(collector).await {
        tracing::warn!("not exporting {signal}: {error}");
    }
}

/// The variables override the node's own attributes.
fn resource(node: &str) -> Resource {
    let mut resource = Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_service_name("hivemesh")
        .with_attribute(KeyValue::new("service.instance.id", node.to_owned()))
        .with_attribute(KeyValue::new("service.version", VERSION));
    variables::check_pairs("OTEL_RESOURCE_ATTRIBUTES", |_, _| true);
    // The specification allows percent escapes, which the detector does not decode.
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    for (key, value) in &EnvResourceDetector::new().detect() {
        resource = resource.with_attribute(KeyValue::new(decode(key.as_str()), decode(&value.as_str())));
    }
    if let Some(name) = variables::text("OTEL_SERVICE_NAME") {
        resource = resource.with_service_name(name);
    }
    resource.build()
}
