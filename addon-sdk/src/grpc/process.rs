//! The `main` of an addon that runs as its own process.

use std::env;
use std::process::ExitCode;
use std::sync::Arc;

use futures_util::stream;
use hivemesh_proto::addon_server::AddonServer;
use tokio::net::{TcpListener, UnixListener};
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::{Server, server::TcpIncoming};

use super::{CONNECTION_WINDOW, EARLY_CANCELLATIONS, STREAM_WINDOW, join::stay_joined, service::Service};
use crate::{Addon, Error, Result};

/// The variable that tells an addon where to serve.
pub const LISTEN_VARIABLE: &str = "HIVEMESH_ADDON_LISTEN";

/// Serves an addon over gRPC until SIGTERM or SIGINT. `build` makes a fresh one for each start.
///
/// | Variable | Meaning |
/// |---|---|
/// | `HIVEMESH_ADDON_LISTEN` | `HOST:PORT` or `unix:PATH` to serve on. A node sets it for an addon that it starts |
/// | `HIVEMESH_JOIN` | Mesh addresses of nodes to join, separated by commas |
/// | `HIVEMESH_ADDON_ADVERTISE` | Where those nodes reach this addon, if not where it listens |
///
/// With none of them set, the addon joins the node at `127.0.0.1:7701`.
pub fn serve<A: Addon>(build: impl Fn() -> A + Send + Sync + 'static) -> ExitCode {
    let service = Arc::new(Service::new(build));
    let outcome = tokio::runtime::Runtime::new().map_err(Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(service));
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run(service: Arc<Service>) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = listen(service.clone()) => outcome?,
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    service.stop().await;
    Ok(())
}

async fn listen(service: Arc<Service>) -> Result<()> {
    let given = env::var(LISTEN_VARIABLE).ok();
    let nodes =
        env::var("HIVEMESH_JOIN").ok().or_else(|| given.is_none().then(|| "127.0.0.1:7701".to_owned()));
    let address = given.unwrap_or_else(|| "127.0.0.1:0".to_owned());
    let cannot_listen = |error| Error::new(format!("cannot listen on {address}: {error}"));
    let join = async |bound: String| match &nodes {
        Some(nodes) => stay_joined(nodes, &env::var("HIVEMESH_ADDON_ADVERTISE").unwrap_or(bound)).await,
        None => std::future::pending().await,
    };

    // The node has already held each message to its own limit.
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
        eprintln!("listening on {bound}");
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        tokio::select! {
            outcome = server.serve_with_incoming(service, incoming) => Ok(outcome?),
            () = join(bound.to_string()) => Ok(()),
        }
    }
}
