//! An OTLP receiver of traces that speaks both protocols, in the clear or over TLS, and can be told to fail.

use std::convert::Infallible;
use std::io::Read;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use hivemesh_e2e::harness::*;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;

pub const PROTOCOLS: [&str; 2] = ["http/protobuf", "grpc"];

/// Each is also the name of the file that it gives.
pub const TLS_VARIABLES: [&str; 3] = [
    "OTEL_EXPORTER_OTLP_CERTIFICATE",
    "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
    "OTEL_EXPORTER_OTLP_CLIENT_KEY",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Security {
    Clear,
    /// The node has to show a certificate too.
    MutualTls,
}

#[derive(Default)]
pub struct State {
    /// How many more requests are answered with 503 or `UNAVAILABLE`.
    pub failures_left: usize,
    /// Whether it answers with a partial success that rejects every span.
    pub rejects_spans: bool,
    pub spans: Vec<Span>,
    /// The content encoding of each request.
    pub encodings: Vec<Option<String>>,
    acceptor: Option<TlsAcceptor>,
    /// Closes the connections that are open.
    disconnect: CancellationToken,
}

#[derive(Clone)]
pub struct Receiver {
    state: Arc<Mutex<State>>,
    host: String,
    variables: Vec<(&'static str, String)>,
}

impl Receiver {
    pub async fn start(world: &World, protocol: &str, security: Security) -> Self {
        let listener = TcpListener::bind((world.address(), 4318)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let scheme = if security == Security::Clear { "http" } else { "https" };
        let mut receiver = Self {
            state: Arc::default(),
            host: address.ip().to_string(),
            variables: vec![
                ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{scheme}://{address}")),
                ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.to_owned()),
                ("OTEL_METRICS_EXPORTER", "none".to_owned()),
                ("OTEL_LOGS_EXPORTER", "none".to_owned()),
            ],
        };
        if security == Security::MutualTls {
            receiver.renew_certificates(world);
            receiver
                .variables
                .extend(TLS_VARIABLES.map(|name| (name, world.path(name).display().to_string())));
        }
        tokio::spawn(receiver.clone().accept(listener));
        receiver
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Has a node export its traces to this receiver.
    pub fn export(&self, mut serve: Command) -> Command {
        serve.envs(self.variables.clone());
        serve
    }

    /// Makes a self-signed certificate for each side, which is all that the other side trusts from now on.
    pub fn renew_certificates(&self, world: &World) {
        let server = rcgen::generate_simple_self_signed([self.host.clone()]).unwrap();
        let client = rcgen::generate_simple_self_signed(["node".to_owned()]).unwrap();
        let contents = [server.cert.pem(), client.cert.pem(), client.signing_key.serialize_pem()];
        for (file, pem) in TLS_VARIABLES.into_iter().zip(contents) {
            world.write(file, pem);
        }
        let mut clients = RootCertStore::empty();
        clients.add(client.cert.der().clone()).unwrap();
        let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(vec![server.cert.der().clone()], key)
            .unwrap();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let mut state = self.state();
        state.acceptor = Some(TlsAcceptor::from(Arc::new(config)));
        std::mem::take(&mut state.disconnect).cancel();
    }

    async fn accept(self, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let Some(acceptor) = self.state().acceptor.clone() else {
                tokio::spawn(self.clone().serve(stream));
                continue;
            };
            if let Ok(stream) = acceptor.accept(stream).await {
                tokio::spawn(self.clone().serve(stream));
            }
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let disconnect = self.state().disconnect.clone();
        let service = service_fn(move |request| self.clone().answer(request));
        let server = auto::Builder::new(TokioExecutor::new());
        disconnect.run_until_cancelled(server.serve_connection(TokioIo::new(stream), service)).await;
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let is_http = request.uri().path() == "/v1/traces";
        let encoding = request.headers().get(if is_http { "content-encoding" } else { "grpc-encoding" });
        let encoding = encoding.map(|value| value.to_str().unwrap().to_owned());
        self.state().encodings.push(encoding.clone());
        if !is_http {
            let grpc = TraceServiceServer::new(self).accept_compressed(CompressionEncoding::Gzip);
            return TowerToHyperService::new(grpc).call(request).await;
        }
        let mut body = request.into_body().collect().await.unwrap().to_bytes();
        if encoding.is_some() {
            let mut plain = Vec::new();
            flate2::read::GzDecoder::new(&*body).read_to_end(&mut plain).unwrap();
            body = plain.into();
        }
        let response = match self.receive(ExportTraceServiceRequest::decode(body).unwrap()) {
            Some(answer) => {
                Response::builder().body(Body::new(Full::new(Bytes::from(answer.encode_to_vec()))))
            }
            None => Response::builder().status(StatusCode::SERVICE_UNAVAILABLE).body(Body::empty()),
        };
        Ok(response.unwrap())
    }

    /// `None` while the receiver is unavailable.
    fn receive(&self, request: ExportTraceServiceRequest) -> Option<ExportTraceServiceResponse> {
        let mut state = self.state();
        if state.failures_left > 0 {
            state.failures_left -= 1;
            return None;
        }
        let scopes = request.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        let spans: Vec<_> = scopes.flat_map(|scope| scope.spans).collect();
        let mut response = ExportTraceServiceResponse::default();
        if state.rejects_spans {
            let rejected_spans = spans.len() as i64;
            response.partial_success =
                Some(ExportTracePartialSuccess { rejected_spans, ..Default::default() });
        }
        state.spans.extend(spans);
        Some(response)
    }
}

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        match self.receive(request.into_inner()) {
            Some(response) => Ok(tonic::Response::new(response)),
            None => Err(tonic::Status::unavailable("restarting")),
        }
    }
}
