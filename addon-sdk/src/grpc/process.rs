//! The `main` of an addon that runs as its own process.

use std::process::ExitCode;
use std::sync::Arc;
use std::{env, io};

use futures_util::{FutureExt, Stream, StreamExt, stream};
use hivemesh_proto::JoinRequest;
use hivemesh_proto::addon_server::AddonServer;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::server::TlsStream;
use tonic::transport::{Server, server::TcpIncoming};

use super::{
    Acceptor, CONNECTION_WINDOW, Certificates, EARLY_CANCELLATIONS, Holder, STREAM_WINDOW, join::stay_joined,
    service::Service,
};
use crate::{Addon, Error, Result};

/// The variable that tells an addon where to serve.
pub const LISTEN_VARIABLE: &str = "HIVEMESH_ADDON_LISTEN";

const ALLOW_UNAUTHENTICATED_VARIABLE: &str = "HIVEMESH_ALLOW_UNAUTHENTICATED";
const MAX_CONCURRENT_HANDSHAKES: usize = 1024;

/// Serves an addon over gRPC until SIGTERM or SIGINT. `build` makes a fresh one for each start.
///
/// | Variable | Meaning |
/// |---|---|
/// | `HIVEMESH_ADDON_LISTEN` | `HOST:PORT` or `unix:PATH` to serve on. A node sets it for an addon that it starts |
/// | `HIVEMESH_JOIN` | Mesh addresses of nodes to join, separated by commas |
/// | `HIVEMESH_ADDON_ADVERTISE` | Where those nodes reach this addon, if not where it listens |
/// | `HIVEMESH_CERTS` | The addon's folder from `hivemesh certs`, for mutual TLS. Only nodes can then call it |
///
/// With none of them set, the addon joins the node at `127.0.0.1:7701`.
pub fn serve<A: Addon>(build: impl Fn() -> A + Send + Sync + 'static) -> ExitCode {
    match try_serve(build) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn try_serve<A: Addon>(build: impl Fn() -> A + Send + Sync + 'static) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let certificates = match env::var_os("HIVEMESH_CERTS") {
        Some(folder) => Certificates::load(folder.as_ref())?,
        None => Certificates::default(),
    };
    let service = Arc::new(Service::new(build, certificates.clone()));
    let outcome = runtime.block_on(run(service, &certificates));
    runtime.shutdown_background();
    outcome
}

async fn run(service: Arc<Service>, certificates: &Certificates) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = listen(service.clone(), certificates) => outcome?,
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    service.stop().await;
    Ok(())
}

async fn listen(service: Arc<Service>, certificates: &Certificates) -> Result<()> {
    let listen_address = env::var(LISTEN_VARIABLE).ok();
    let nodes = match env::var("HIVEMESH_JOIN") {
        Ok(nodes) => Some(nodes),
        Err(_) if listen_address.is_none() => Some("127.0.0.1:7701".to_owned()),
        Err(_) => None,
    };
    let address = listen_address.unwrap_or_else(|| "127.0.0.1:0".to_owned());
    let cannot_listen = |error| Error::new(format!("cannot listen on {address}: {error}"));
    let id = service.id().to_string();
    let join = async |bound: String| {
        let request =
            JoinRequest { endpoint: env::var("HIVEMESH_ADDON_ADVERTISE").unwrap_or(bound), id: id.clone() };
        match &nodes {
            Some(nodes) => stay_joined(nodes, &request, certificates).await,
            None => std::future::pending().await,
        }
    };

    // The node has already enforced its own limit on message size.
    let service = AddonServer::from_arc(service).max_decoding_message_size(usize::MAX);
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .http2_max_pending_accept_reset_streams(Some(EARLY_CANCELLATIONS));
    if let Some(path) = address.strip_prefix("unix:") {
        let listener = UnixListener::bind(path).map_err(cannot_listen)?;
        let incoming = stream::poll_fn(|cx| listener.poll_accept(cx).map_ok(|(stream, _)| stream).map(Some));
        tokio::select! {
            outcome = server.serve_with_incoming(service, incoming) => Ok(outcome?),
            () = join(address.clone()) => Ok(()),
        }
    } else {
        let listener = TcpListener::bind(&address).await.map_err(cannot_listen)?;
        let bound = listener.local_addr()?;
        let is_allowed = bound.ip().is_loopback()
            || certificates.acceptor().is_some()
            || env::var_os(ALLOW_UNAUTHENTICATED_VARIABLE).is_some_and(|value| value == "true");
        if !is_allowed {
            return Err(Error::new(format!(
                "anyone who can reach {bound} could call this addon: set HIVEMESH_CERTS, or {ALLOW_UNAUTHENTICATED_VARIABLE}=true behind a sidecar"
            )));
        }
        eprintln!("listening on {bound}");
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let serve = match certificates.acceptor().cloned() {
            None => server.serve_with_incoming(service, incoming).left_future(),
            Some(acceptor) => {
                server.serve_with_incoming(service, connections_from_nodes(incoming, acceptor)).right_future()
            }
        };
        tokio::select! {
            outcome = serve => Ok(outcome?),
            () = join(bound.to_string()) => Ok(()),
        }
    }
}

/// The connections whose other end proves to be a node. Another addon's certificate is not enough.
fn connections_from_nodes(
    incoming: TcpIncoming,
    acceptor: Acceptor,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let handshake = move |stream: io::Result<TcpStream>| {
        let acceptor = acceptor.clone();
        async move {
            let (stream, presented) = acceptor.accept(stream.ok()?).await.ok()?;
            if presented?.is(Holder::Node) { Some(Ok(stream)) } else { None }
        }
    };
    incoming.map(handshake).buffer_unordered(MAX_CONCURRENT_HANDSHAKES).filter_map(std::future::ready)
}
