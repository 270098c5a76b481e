//! Puts a node together from its parts, and takes it apart in the right order.

mod control_socket;
mod lifecycle;
mod mesh;
mod place;
mod ports;
mod server;
mod settings;
mod settle;
mod web;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
pub use control_socket::ControlSocket;
use futures_util::FutureExt;
use hivemesh_registry::{Role, Stamp};
use hyper::service::service_fn;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use settings::Settings;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::lifecycle::Node;
use self::mesh::MeshPort;
use self::place::Place;
use self::ports::Ports;
use self::server::Server;
use self::web::Web;
use crate::admin::api::Api;
use crate::admin::health;
use crate::backend::Tickets;
use crate::front::{Front, stdio};
use crate::host::Host;
use crate::router::Router;
use crate::telemetry::{self, Traces};
use crate::wait::when;
use crate::workers::Workers;

/// Runs a node until a signal or the end of its input. This thread becomes its control plane.
pub async fn run(settings: Settings) -> Result<()> {
    let _log = telemetry::logs::start(settings.log_level);
    let output = settings.stdio.then(stdio::Output::claim).transpose()?;
    // Each linked addon has an event loop of its own, and the usual soft limit is 1,024 descriptors.
    let descriptors = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors }).ok();

    let (place, ports, boot) = (Place::new(&settings)?, Ports::bind(&settings)?, Stamp::now());
    let store = place.store(&settings)?;
    let traces = Traces::start(&place.name)?;
    let (workers, host, draining) = (Workers::start()?, Arc::new(Host::default()), CancellationToken::new());
    let router = Arc::new(Router::new(place.name.clone(), host.clone(), health::answer));
    let front = Arc::new(Front::new(router.clone(), settings.max_message));
    let web = Arc::new(Web {
        front: front.clone(),
        is_front: place.has(Role::Front),
        api: Api { router: router.clone(), host: host.clone(), registry: OnceLock::new() },
        draining: draining.clone(),
        allowed_hosts: settings.allowed_hosts.clone(),
        checks_host: settings.listen.is_none_or(|it| it.ip().is_loopback())
            || !settings.allowed_hosts.is_empty(),
    });

    let tickets = Tickets::new(ports.advertised.as_deref().unwrap_or_default(), settings.max_message);
    let (clients, peers) = (Server::new(workers.clone()), Server::new(workers.clone()));
    let pages = service_fn({
        let web = web.clone();
        move |request| web.clone().serve(request).map(Ok::<_, Infallible>)
    });
    let url = ports
        .http
        .as_ref()
        .map(|listener| listener.local_addr())
        .transpose()?
        .map(|at| format!("http://{at}"));
    if let Some(listener) = ports.http {
        tokio::spawn(clients.clone().serve_tcp(listener, pages.clone()));
    }
    if let Some(listener) = ports.mesh {
        let (name, is_host) = (place.name.clone(), place.has(Role::Host));
        let port = MeshPort {
            name,
            boot,
            host: host.clone(),
            is_host,
            front: front.clone(),
            draining: draining.clone(),
        };
        tokio::spawn(peers.clone().serve_tcp(listener, port.service(&tickets, settings.max_message)));
    }
    let control =
        when(ports.control.as_ref().map(|socket| clients.clone().serve_unix(&socket.listener, pages)));
    let stdio = output.map(|output| {
        let (front, (done, finished)) = (front.clone(), oneshot::channel());
        workers
            .next()
            .spawn_fn(|| drop(tokio::task::spawn_local(stdio::serve(front, output).map(|()| done.send(())))));
        finished
    });

    let node = Node {
        settings,
        place,
        boot,
        address: ports.advertised,
        url,
        workers,
        host,
        router,
        web,
        tickets,
        clients,
        peers,
    };
    let outcome = tokio::select! {
        outcome = node.live(store, stdio) => outcome,
        never = control.then(|()| std::future::pending()) => never,
    };
    traces.flush().await;
    outcome
}
