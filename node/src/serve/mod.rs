//! Puts a node together from its parts, and takes it apart in the right order.

mod control_socket;
mod cors;
mod identity;
mod lifecycle;
mod mesh;
mod name;
mod ports;
mod readiness;

mod security;
mod settings;

mod web;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
pub use control_socket::ControlSocket;
use futures_util::FutureExt;
use hivemesh_registry::{Role, Stamp};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use settings::Settings;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::identity::NodeIdentity;
use self::lifecycle::Node;
use self::mesh::MeshPort;
use self::ports::Ports;
use self::web::{Reach, Web};
use crate::admin::api::Api;
use crate::backend::Tickets;
use crate::builtin::BuiltIn;
use crate::cluster::Cluster;
use crate::front::{Front, stdio};
use crate::host::Host;
use crate::net::server::{Protocol, Server};
use crate::router::Router;
use crate::telemetry;
use crate::wait::when;
use crate::workers::Workers;

/// Runs a node until a signal or the end of its input. This thread becomes its control plane.
pub async fn run(settings: Settings) -> Result<()> {
    let _log = telemetry::logs::start(settings.log_level, settings.log_format);
    let output = if settings.stdio { Some(stdio::Output::claim()?) } else { None };
    // Each linked addon has an event loop of its own, and the usual soft limit is 1,024 descriptors.
    let descriptors = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors }).ok();

    let security = &settings.security;
    let limits = settings.limits;
    let credentials = security.load()?;
    let identity = NodeIdentity::new(&settings)?;
    let ports = Ports::bind(&settings, &credentials)?;
    let boot = Stamp::now();
    let _audit = match &security.audit_log {
        Some(path) => Some(telemetry::audit::start(path, &identity.name, security.audit_arguments)?),
        None => None,
    };
    let store = identity.store(&settings)?;
    let workers = Workers::start()?;
    let host = Arc::new(Host::default());
    let draining = CancellationToken::new();
    let cluster = Arc::new(Cluster::new(identity.name.clone()));
    let built_in = Arc::new(BuiltIn { cluster: cluster.clone() });
    let router = Arc::new(Router::new(cluster.clone(), host.clone(), built_in));
    let telemetry = crate::reporting::start(&cluster, &host, settings.slow_call)?;
    let front = Arc::new(Front::new(router.clone(), credentials.access.clone(), limits));
    let presence = Arc::new(identity.presence(&settings, boot, ports.advertised.clone()));
    let web = Arc::new(Web {
        front: front.clone(),
        is_front: identity.has(Role::Front),
        api: Api {
            cluster: cluster.clone(),
            host: host.clone(),
            front: front.clone(),
            registry: OnceLock::new(),
            presence: presence.clone(),
        },
        access: credentials.access.clone(),
        is_ready: AtomicBool::new(false),
        draining: draining.clone(),
        allowed_hosts: security.allowed_hosts.clone(),
        checks_host: settings.listen.is_none_or(|address| address.ip().is_loopback())
            || !security.allowed_hosts.is_empty(),
    });

    let tickets = Tickets::new(ports.advertised.as_deref().unwrap_or_default(), limits.max_message);
    let scheme = if credentials.front.is_some() { "https" } else { "http" };
    let url = match &ports.http {
        Some(listener) => Some(format!("{scheme}://{}", listener.local_addr()?)),
        None => None,
    };
    let clients = Server::new(workers.clone(), Protocol::Http1, credentials.front, limits);
    let peers = Server::new(workers.clone(), Protocol::Grpc, credentials.mesh.acceptor().cloned(), limits);
    if let Some(listener) = ports.http {
        tokio::spawn(clients.clone().serve_tcp(listener, web.service(Reach::Anyone)));
    }
    if let Some(listener) = ports.mesh {
        let port = MeshPort {
            name: identity.name.clone(),
            boot,
            host: host.clone(),
            is_host: identity.has(Role::Host),
            certificates: credentials.mesh.clone(),
            cluster: cluster.clone(),
            front: front.clone(),
            draining: draining.clone(),
        };
        tokio::spawn(peers.clone().serve_tcp(listener, port.service(&tickets, limits.max_message)));
    }
    let control = when(
        ports
            .control
            .as_ref()
            .map(|socket| clients.clone().serve_unix(&socket.listener, web.service(Reach::Owner))),
    );
    let stdio = output.map(|output| spawn_stdio(&workers, front.clone(), output));

    let node = Node {
        settings,
        identity,
        presence,
        address: ports.advertised,
        url,
        workers,
        host,
        router,
        web,
        tickets,
        certificates: credentials.mesh,
        clients,
        peers,
    };
    let outcome = tokio::select! {
        outcome = node.run(store, stdio) => outcome,
        never = control.then(|()| std::future::pending()) => never,
    };
    telemetry.flush().await;
    outcome
}

/// Serves the client on standard input from a worker. The receiver is ready once that has ended.
fn spawn_stdio(workers: &Workers, front: Arc<Front>, output: stdio::Output) -> oneshot::Receiver<()> {
    let (done, finished) = oneshot::channel();
    workers.next().spawn_fn(|| {
        tokio::task::spawn_local(async move {
            stdio::serve(front, output).await;
            done.send(()).ok();
        });
    });
    finished
}
