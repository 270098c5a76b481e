//! Traces, metrics and logs. Each span is one small record, which feeds all that is made from calls.
//!
//! ```text
//! span -> record -> series -> metrics -> prometheus, otlp
//!                -> buffer -> activity -> the dashboard
//!                -> otlp
//! ```

pub mod activity;
pub mod audit;
mod buffer;
mod context;
mod gauges;
pub mod logs;
mod metrics;
mod otlp;
mod progress;
pub mod prometheus;
mod record;
mod series;
mod span;
mod startup;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
pub use span::{Span, Wait};

use self::context::Sampler;
use self::gauges::Gauges;
use self::otlp::{Exporter, Signal};
use crate::cluster::Cluster;
use crate::host::Host;

/// What every span needs to know. It is global because spans are made all over the node.
struct Policy {
    /// A call that takes this long is kept.
    slow: Duration,
    /// `None` if no traces are exported.
    sampler: Option<Sampler>,
    /// Whether arguments, results and addons' own error messages are recorded.
    records_content: bool,
}

static POLICY: OnceLock<Policy> = OnceLock::new();
static GAUGES: OnceLock<Gauges> = OnceLock::new();

fn policy() -> &'static Policy {
    POLICY.get().unwrap_or(&Policy { slow: Duration::MAX, sampler: None, records_content: false })
}

pub struct Telemetry(Option<Exporter>);

impl Telemetry {
    pub fn start(cluster: &Arc<Cluster>, host: &Arc<Host>, slow: Duration) -> Result<Self> {
        let sampler = Signal::Traces.is_wanted()?.then(Sampler::from_variables).transpose()?;
        let records_content = otlp::is_true("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        POLICY.get_or_init(|| Policy { slow, sampler, records_content });
        tokio::spawn(GAUGES.get_or_init(|| Gauges::new(cluster.clone(), host.clone())).follow_registry());
        tokio::spawn(progress::log(cluster.clone()));
        if sampler.is_some() {
            tokio::spawn(startup::trace(cluster.clone()));
        }
        Exporter::start(&cluster.node).map(Self)
    }

    /// Exports what is left, within a few seconds.
    pub async fn flush(self) {
        if let Some(exporter) = self.0 {
            exporter.flush().await;
        }
    }
}
