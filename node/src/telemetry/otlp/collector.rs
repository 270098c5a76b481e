//! Where one signal goes, over gRPC or HTTP.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::header::CONTENT_TYPE;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::Url;
use tonic::metadata::MetadataMap;
use tonic::transport::{self, Channel, ClientTlsConfig, Endpoint};

use super::variables::{Signal, is_true, milliseconds, pairs, variable};
use crate::net::http_client;

/// A request of one of OTLP's services.
pub trait Export: prost::Message + 'static {
    /// The gRPC method.
    const PATH: &str;
    type Response: prost::Message + Default + 'static;

    /// How many items the collector has turned away.
    fn rejected(response: Self::Response) -> i64;
}

pub struct Collector {
    signal: Signal,
    transport: Transport,
    headers: HeaderMap,
    timeout: Duration,
    is_failing: bool,
}

enum Transport {
    /// The channel is made on the thread that uses it.
    Grpc(Box<Endpoint>, Option<Channel>),
    Http(reqwest::Client, Url),
}

impl Collector {
    /// `None` if the signal is not to be exported.
    pub fn of(signal: Signal) -> Result<Option<Self>> {
        if !signal.is_wanted()? {
            return Ok(None);
        }
        let name = signal.setting("HEADERS");
        let header = |(key, value): (String, String)| {
            HeaderName::try_from(key).ok().zip(HeaderValue::try_from(value).ok())
        };
        let headers = pairs(&name)?.into_iter().map(header).collect::<Option<_>>();
        let headers = headers.with_context(|| format!("{name} holds what no HTTP header can"))?;
        let timeout = milliseconds(&signal.setting("TIMEOUT"), 10_000)?;
        Ok(Some(Self { signal, transport: Transport::new(signal)?, headers, timeout, is_failing: false }))
    }

    /// How many items were turned away, or `None` if none arrived. An outage is logged once.
    pub async fn send<E: Export>(&mut self, request: E) -> Option<u64> {
        let sending = tokio::time::timeout(self.timeout, self.transport.send(request, self.headers.clone()));
        let outcome = sending.await.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        let (signal, was_failing) =
            (self.signal.name(), std::mem::replace(&mut self.is_failing, outcome.is_err()));
        match &outcome {
            Err(error) if !was_failing => {
                tracing::warn!("the collector takes no {signal}: {}", error.root_cause())
            }
            Ok(_) if was_failing => tracing::info!("the collector takes {signal} again"),
            _ => {}
        }
        outcome.ok().map(|response| E::rejected(response).max(0) as u64)
    }
}

impl Transport {
    fn new(signal: Signal) -> Result<Self> {
        let name = signal.setting("PROTOCOL");
        let is_grpc = match variable(&name).map(|it| it.to_lowercase()).as_deref() {
            Some("grpc") => true,
            Some("http/protobuf") | None => false,
            Some(other) => bail!("{name} is {other:?}, and hivemesh knows `grpc` and `http/protobuf`"),
        };
        let url = url(signal, is_grpc)?;
        let pem = |setting| {
            let name = signal.setting(setting);
            variable(&name)
                .map(std::fs::read)
                .transpose()
                .with_context(|| format!("cannot read the file in {name}"))
        };
        let (authority, identity) = (pem("CERTIFICATE")?, pem("CLIENT_CERTIFICATE")?.zip(pem("CLIENT_KEY")?));
        if is_grpc {
            let mut tls = match authority {
                Some(pem) => ClientTlsConfig::new().ca_certificate(transport::Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((certificate, key)) = identity {
                tls = tls.identity(transport::Identity::from_pem(certificate, key));
            }
            let endpoint = Endpoint::from_shared(url.origin().ascii_serialization())?;
            let endpoint = if url.scheme() == "https" { endpoint.tls_config(tls)? } else { endpoint };
            return Ok(Self::Grpc(Box::new(endpoint), None));
        }
        // A redirect would take the headers to another host.
        let mut client = http_client::builder(&url).redirect(reqwest::redirect::Policy::none());
        if let Some(pem) = authority {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
        }
        if let Some((certificate, key)) = identity {
            client = client.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
        }
        Ok(Self::Http(client.build()?, url))
    }

    async fn send<E: Export>(&mut self, message: E, headers: HeaderMap) -> Result<E::Response> {
        match self {
            Self::Grpc(endpoint, channel) => {
                let mut client =
                    tonic::client::Grpc::new(channel.get_or_insert_with(|| endpoint.connect_lazy()).clone());
                let request = tonic::Request::from_parts(
                    MetadataMap::from_headers(headers),
                    Default::default(),
                    message,
                );
                client.ready().await?;
                let codec = tonic_prost::ProstCodec::default();
                Ok(client.unary(request, PathAndQuery::from_static(E::PATH), codec).await?.into_inner())
            }
            Self::Http(client, url) => {
                let request =
                    client.post(url.clone()).headers(headers).header(CONTENT_TYPE, "application/x-protobuf");
                let response =
                    request.body(message.encode_to_vec()).send().await.map_err(|it| it.without_url())?;
                if !response.status().is_success() {
                    bail!("it answers with HTTP {}", response.status());
                }
                // Some backends answer with JSON.
                Ok(prost::Message::decode(response.bytes().await.unwrap_or_default()).unwrap_or_default())
            }
        }
    }
}

fn url(signal: Signal, is_grpc: bool) -> Result<Url> {
    let name = signal.setting("ENDPOINT");
    let default = if is_grpc { "http://localhost:4317" } else { "http://localhost:4318" };
    let mut text = variable(&name).unwrap_or_else(|| default.to_owned());
    if is_grpc && !text.contains("://") {
        text.insert_str(0, if is_true(&signal.setting("INSECURE")) { "http://" } else { "https://" });
    }
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.with_context(|| format!("{name} must be a URL, such as {default}"))?;
    if name != signal.own("ENDPOINT") {
        url.set_path(&format!("{}/v1/{}", url.path().trim_end_matches('/'), signal.name()));
    }
    Ok(url)
}
