//! Traces, metrics and logs. This module imports no other part of the node: callers pass in plain values.
//!
//! A call only writes small records into memory of its own thread. Everything else is derived from those later.
//!
//! ```text
//! span -> record -> series -> metrics -> prometheus, otlp
//!                -> buffer -> activity (the dashboard)
//!                -> otlp
//! ```

pub mod activity;
pub mod audit;
mod buffer;
mod context;
mod histogram;
pub mod logs;
pub mod metrics;
mod otlp;
pub mod prometheus;
mod record;
mod series;
mod span;
mod startup;
mod variables;

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry_sdk::trace::Sampler;

use self::metrics::MetricSource;
use self::otlp::{Collectors, ExportThread};
pub use self::span::{Span, Wait};
pub use self::startup::{StartupStep, StartupTrace};

/// Starts to build a client for requests to a URL.
pub type HttpClientFactory = fn(&reqwest::Url) -> reqwest::ClientBuilder;

/// What telemetry needs from the node. The rest comes from the `OTEL_*` variables.
pub struct Config {
    pub node: String,
    /// A call that takes this long is logged, and kept for the dashboard.
    pub slow_call: Duration,
    /// Reads the metrics that are not derived from calls.
    pub mesh_metrics: MetricSource,
    pub http_client: HttpClientFactory,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot start the thread that exports telemetry")]
pub struct StartError(#[source] std::io::Error);

/// How spans are recorded. It is global because spans are made all over the node.
struct SpanPolicy {
    slow_call: Duration,
    /// `None` if no traces are exported.
    sampler: Option<Sampler>,
    /// Whether arguments, results and addons' own error messages are recorded.
    records_content: bool,
}

static POLICY: OnceLock<SpanPolicy> = OnceLock::new();

fn policy() -> &'static SpanPolicy {
    static BEFORE_START: SpanPolicy =
        SpanPolicy { slow_call: Duration::MAX, sampler: None, records_content: false };
    POLICY.get().unwrap_or(&BEFORE_START)
}

pub fn exports_traces() -> bool {
    policy().sampler.is_some()
}

pub struct Telemetry {
    /// `None` if no signal is exported.
    export: Option<ExportThread>,
}

impl Telemetry {
    pub fn start(config: Config) -> Result<Self, StartError> {
        let collectors = Collectors::from_variables(config.http_client);
        context::check_propagators();
        POLICY.get_or_init(|| SpanPolicy {
            slow_call: config.slow_call,
            sampler: collectors.traces.is_some().then(context::sampler_from_variables),
            records_content: variables::flag("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
        });
        metrics::register(config.mesh_metrics);
        if collectors.is_empty() {
            return Ok(Self { export: None });
        }
        let export = ExportThread::start(collectors, &config.node).map_err(StartError)?;
        Ok(Self { export: Some(export) })
    }

    /// Exports what is left, within a few seconds.
    pub async fn flush(self) {
        if let Some(export) = self.export {
            export.flush().await;
        }
    }
}
