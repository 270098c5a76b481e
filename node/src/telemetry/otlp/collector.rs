//! The connection to one signal's collector. `opentelemetry-otlp` encodes, compresses, sends and retries over it.
//!
//! The connection is made here because the crate reads none of the certificate variables.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use opentelemetry_otlp::{
    Compression, ExporterBuildError, LogExporter, MetricExporter, Protocol, RetryPolicy, SpanExporter,
    WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tonic::transport::{self, ClientTlsConfig, Endpoint};

use super::http_client::HttpClient;
use super::signal::Signal;
use super::tls_files::{TlsFileError, TlsFiles};
use crate::telemetry::{HttpClientFactory, variables};

const DEFAULT_TIMEOUT: Duration = opentelemetry_otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT;

/// No message quotes the endpoint, which may hold a password.
#[derive(Debug, thiserror::Error)]
enum ConfigError {
    #[error("{variable} must be a URL, such as {example}")]
    Endpoint { variable: String, example: &'static str },
    #[error(transparent)]
    TlsFile(#[from] TlsFileError),
    #[error("the file of trusted certificates holds none")]
    NoAuthority,
    #[error("cannot set up the gRPC client: {}", root_cause(.0))]
    GrpcClient(#[from] transport::Error),
    #[error("cannot set up the HTTP client: {}", root_cause(.0))]
    HttpClient(#[from] reqwest::Error),
    #[error(transparent)]
    Exporter(#[from] ExporterBuildError),
}

pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

pub struct Collector {
    pub signal: Signal,
    destination: Destination,
    tls: TlsFiles,
    /// Made from the last usable contents of `tls`.
    transport: Transport,
    /// For one batch, with its retries.
    timeout: Duration,
    uses_gzip: bool,
    is_failing: bool,
}

enum Destination {
    Grpc(Url),
    Http { url: Url, http_client: HttpClientFactory },
}

enum Transport {
    Grpc(Box<Endpoint>),
    Http { client: HttpClient, url: Url },
}

/// The builders of the three exporters have the same methods, but no trait for them.
macro_rules! build_exporter {
    ($exporter:ty, $collector:expr) => {
        match &$collector.transport {
            Transport::Grpc(endpoint) => {
                let mut builder = <$exporter>::builder().with_tonic().with_channel(endpoint.connect_lazy());
                if $collector.uses_gzip {
                    builder = builder.with_compression(Compression::Gzip);
                }
                builder.with_timeout($collector.timeout).with_retry_policy(retry_until_timeout()).build()
            }
            Transport::Http { client, url } => {
                let mut builder = <$exporter>::builder()
                    .with_http()
                    .with_protocol(Protocol::HttpBinary)
                    .with_http_client(client.clone())
                    .with_endpoint(url.as_str());
                if $collector.uses_gzip {
                    builder = builder.with_compression(Compression::Gzip);
                }
                builder.with_timeout($collector.timeout).with_retry_policy(retry_until_timeout()).build()
            }
        }
    };
}

/// The default policy gives up within a second, which is less than a collector needs to restart.
fn retry_until_timeout() -> RetryPolicy {
    RetryPolicy::recommended().with_max_retries(usize::MAX)
}

impl Collector {
    /// `None` if the signal is not to be exported, or if its endpoint or certificates are unusable.
    pub fn from_variables(signal: Signal, http_client: HttpClientFactory) -> Option<Self> {
        if !signal.is_exported() {
            return None;
        }
        Self::new(signal, http_client)
            .inspect_err(|error| tracing::warn!("not exporting {signal}: {error}"))
            .ok()
    }

    fn new(signal: Signal, http_client: HttpClientFactory) -> Result<Self, ConfigError> {
        let destination = Destination::from_variables(signal, http_client)?;
        let tls = TlsFiles::open(signal)?;
        let transport = Transport::new(&destination, &tls)?;
        check_exporter_variables(signal);
        let timeout = signal.read("TIMEOUT", variables::milliseconds).unwrap_or(DEFAULT_TIMEOUT);
        let compression = signal.read("COMPRESSION", |name| variables::choice(name, &["gzip", "none"]));
        let uses_gzip = compression == Some("gzip");
        Ok(Self { signal, destination, tls, transport, timeout, uses_gzip, is_failing: false })
    }

    /// If the certificate files have changed, replaces `exporter` with one from `build` that uses them. While they
    /// are unusable, the last good ones stay in use.
    pub fn reload_certificates<E>(
        &mut self,
        exporter: &mut E,
        build: impl Fn(&Self) -> Result<E, ExporterBuildError>,
    ) {
        if !self.tls.refresh() {
            return;
        }
        let signal = self.signal;
        let renewed = Transport::new(&self.destination, &self.tls).and_then(|transport| {
            self.transport = transport;
            Ok(build(self)?)
        });
        match renewed {
            Ok(renewed) => {
                *exporter = renewed;
                tracing::info!("exporting {signal} with the renewed certificates");
            }
            Err(error) => tracing::warn!("exporting {signal} with the last good certificates: {error}"),
        }
    }

    pub fn span_exporter(&self) -> Result<SpanExporter, ExporterBuildError> {
        build_exporter!(SpanExporter, self)
    }

    pub fn metric_exporter(&self) -> Result<MetricExporter, ExporterBuildError> {
        build_exporter!(MetricExporter, self)
    }

    pub fn log_exporter(&self) -> Result<LogExporter, ExporterBuildError> {
        build_exporter!(LogExporter, self)
    }

    /// Runs one export within the timeout, and returns whether it succeeded. Logs when an outage begins and ends.
    pub async fn deliver(&mut self, export: impl Future<Output = OTelSdkResult>) -> bool {
        // The exporter checks its timeout only between tries.
        let outcome = tokio::time::timeout(self.timeout, export).await;
        let outcome = outcome.unwrap_or(Err(OTelSdkError::Timeout(self.timeout)));
        let is_failing = outcome.is_err();
        match outcome {
            Err(error) if !self.is_failing => {
                tracing::warn!("cannot export {}: {}", self.signal, self.describe(error));
            }
            Ok(()) if self.is_failing => tracing::info!("exporting {} again", self.signal),
            _ => {}
        }
        self.is_failing = is_failing;
        !is_failing
    }

    fn describe(&self, error: OTelSdkError) -> String {
        if let Transport::Http { client, .. } = &self.transport
            && let Some(cause) = client.last_network_error()
        {
            return cause;
        }
        match error {
            OTelSdkError::Timeout(timeout) => format!("the collector did not answer within {timeout:?}"),
            OTelSdkError::InternalFailure(message) => message,
            other => other.to_string(),
        }
    }
}

/// Warns about unusable values in the variables that the exporters read and apply themselves.
fn check_exporter_variables(signal: Signal) {
    variables::check_pairs(&signal.variable("HEADERS"), |key, value| {
        let value: Vec<u8> = percent_decode_str(value).collect();
        HeaderName::try_from(key).is_ok() && HeaderValue::try_from(value).is_ok()
    });
    if signal == Signal::Metrics {
        variables::choice(
            &signal.own_variable("TEMPORALITY_PREFERENCE"),
            &["cumulative", "delta", "lowmemory"],
        );
    }
}

impl Destination {
    fn from_variables(signal: Signal, http_client: HttpClientFactory) -> Result<Self, ConfigError> {
        let protocol = signal.read("PROTOCOL", |name| variables::choice(name, &["http/protobuf", "grpc"]));
        if protocol == Some("grpc") {
            Ok(Self::Grpc(grpc_url(signal)?))
        } else {
            Ok(Self::Http { url: http_url(signal)?, http_client })
        }
    }
}

impl Transport {
    fn new(destination: &Destination, tls: &TlsFiles) -> Result<Self, ConfigError> {
        // Both clients would take such a file, and then trust no collector.
        if let Some(pem) = tls.authority()
            && !reqwest::Certificate::from_pem_bundle(pem).is_ok_and(|certificates| !certificates.is_empty())
        {
            return Err(ConfigError::NoAuthority);
        }
        match destination {
            Destination::Grpc(url) => Self::grpc(url, tls),
            Destination::Http { url, http_client } => Self::http(url.clone(), tls, *http_client),
        }
    }

    fn grpc(url: &Url, tls: &TlsFiles) -> Result<Self, ConfigError> {
        let mut endpoint = Endpoint::from_shared(url.origin().ascii_serialization())?;
        if url.scheme() == "https" {
            let mut config = match tls.authority() {
                Some(pem) => ClientTlsConfig::new().ca_certificate(transport::Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((certificate, key)) = tls.identity() {
                config = config.identity(transport::Identity::from_pem(certificate, key));
            }
            endpoint = endpoint.tls_config(config)?;
        }
        Ok(Self::Grpc(Box::new(endpoint)))
    }

    fn http(url: Url, tls: &TlsFiles, http_client: HttpClientFactory) -> Result<Self, ConfigError> {
        // A redirect would take the headers to another host.
        let mut builder = http_client(&url).redirect(reqwest::redirect::Policy::none());
        if let Some(pem) = tls.authority() {
            builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem)?);
        }
        if let Some((certificate, key)) = tls.identity() {
            builder = builder.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
        }
        Ok(Self::Http { client: HttpClient::new(builder.build()?), url })
    }
}

fn grpc_url(signal: Signal) -> Result<Url, ConfigError> {
    const DEFAULT: &str = "http://localhost:4317";
    let variable = signal.variable("ENDPOINT");
    let mut text = variables::text(&variable).unwrap_or_else(|| DEFAULT.to_owned());
    if !text.contains("://") {
        let scheme = if variables::flag(&signal.variable("INSECURE")) { "http" } else { "https" };
        text = format!("{scheme}://{text}");
    }
    parse_url(&text).ok_or(ConfigError::Endpoint { variable, example: DEFAULT })
}

/// A signal's own endpoint is used as it is. The shared one is a base for the signal's path.
fn http_url(signal: Signal) -> Result<Url, ConfigError> {
    const DEFAULT: &str = "http://localhost:4318";
    let variable = signal.variable("ENDPOINT");
    let is_base = variable != signal.own_variable("ENDPOINT");
    let text = variables::text(&variable).unwrap_or_else(|| DEFAULT.to_owned());
    let mut url = parse_url(&text).ok_or(ConfigError::Endpoint { variable, example: DEFAULT })?;
    if is_base {
        url.set_path(&format!("{}/v1/{signal}", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

fn parse_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    // The exporter parses it again as a `Uri`, and would quote it in its error.
    let is_usable = matches!(url.scheme(), "http" | "https") && url.as_str().parse::<http::Uri>().is_ok();
    is_usable.then_some(url)
}
