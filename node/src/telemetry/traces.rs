//! Exports spans over OTLP, when the standard `OTEL_*` variables ask for it.

use std::env;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

pub(super) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

pub struct Traces(Option<SdkTracerProvider>);

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

/// The exporter crate reads the other variables, but not these.
fn is_wanted() -> Result<bool> {
    if variable("OTEL_SDK_DISABLED").as_deref() == Some("true") {
        return Ok(false);
    }
    Ok(match variable("OTEL_TRACES_EXPORTER").as_deref() {
        Some("otlp") => true,
        Some("none") => false,
        Some(other) => bail!("OTEL_TRACES_EXPORTER is {other:?}, and hivemesh knows `otlp` and `none`"),
        None => ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
            .into_iter()
            .any(|it| variable(it).is_some()),
    })
}

impl Traces {
    pub fn start(node: &str) -> Result<Self> {
        if !is_wanted()? {
            return Ok(Self(None));
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().build().context("cannot export traces")?;
        let mut resource = Resource::builder().with_attributes([
            KeyValue::new("service.instance.id", node.to_owned()),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        ]);
        let is_named = |attributes: String| attributes.contains("service.name=");
        if variable("OTEL_SERVICE_NAME").is_none()
            && !variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(is_named)
        {
            resource = resource.with_service_name("hivemesh");
        }
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        TRACER.get_or_init(|| provider.tracer("hivemesh"));
        Ok(Self(Some(provider)))
    }

    pub async fn flush(self) {
        // It blocks, and the gRPC exporter needs this thread's event loop meanwhile.
        if let Some(provider) = self.0
            && let Ok(Err(error)) = tokio::task::spawn_blocking(move || provider.shutdown()).await
        {
            tracing::warn!("the last spans were not exported: {error}");
        }
    }
}
