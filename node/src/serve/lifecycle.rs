//! A node's life: it joins the registry, works until it is told to stop, drains, and leaves.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use hivemesh_addon_sdk::AddonId;
use hivemesh_addon_sdk::grpc::Certificates;
use hivemesh_registry::store::Store;
use hivemesh_registry::{Presence, Registry, Role};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::identity::NodeIdentity;
use super::web::Web;
use super::{Settings, name, readiness};
use crate::backend::{self, NodeSettings, Tickets};
use crate::catalog::Publisher;
use crate::cluster::{Dialing, Peers, ViewBuilder};
use crate::host::{self, Host, Roster};
use crate::mcp::List;
use crate::net::server::Server;
use crate::router::Router;
use crate::wait::when;
use crate::workers::{self, Workers};
use crate::{coordinator, discovery, memory};

/// How long each last step of a shutdown may take: writing answers, and announcing that the node is leaving.
const EXIT_GRACE: Duration = Duration::from_secs(1);

pub struct Node {
    pub settings: Settings,
    pub identity: NodeIdentity,
    pub presence: Arc<Presence>,
    /// Of the mesh port.
    pub address: Option<String>,
    /// Of the HTTP port.
    pub url: Option<String>,
    pub workers: Workers,
    pub host: Arc<Host>,
    pub router: Arc<Router>,
    pub web: Arc<Web>,
    pub tickets: Tickets,
    pub certificates: Certificates,
    pub clients: Server,
    pub peers: Server,
}

impl Node {
    /// `stdio` is ready once the client on standard input has gone and been answered.
    pub async fn run(self, store: Arc<dyn Store>, stdio: Option<oneshot::Receiver<()>>) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut signalled =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        let stdio = stdio.map(FutureExt::shared);
        let registry = tokio::select! {
            registry = self.open_registry(store) => Arc::new(registry?),
            () = signalled() => return Ok(()),
            _ = when(stdio.clone()) => return Ok(()),
        };
        self.web.api.registry.get_or_init(|| registry.clone());

        let state_dir = self.identity.state_path().ok();
        let (mut inventory, follow_files) = discovery::watch(
            self.identity.paths.clone(),
            state_dir,
            crate::backend::flaw,
            self.recorded_files(&registry),
        );
        if self.settings.dev.is_some() {
            inventory = discovery::counting_saves(inventory, self.identity.paths.clone());
        }

        let roster = Roster::new(
            self.host.clone(),
            self.host_settings(),
            inventory,
            self.router.cluster.snapshots(),
            self.presence.clone(),
        );
        let control_plane = self.control_plane(registry.clone()).await?;
        let control_thread = workers::thread("control-plane".to_owned())?.handle();
        let front = &self.web.front;
        let release_memory = memory::return_to_system(
            [&front.request_budget, &front.result_budget, &front.stdio_budget],
            |work| self.workers.run_on_each(work),
        );
        let background = async {
            let report_lapsed = self.router.cluster.report_lapsed_nodes(&self.presence);
            tokio::join!(
                follow_files,
                front.relay_lists_wanted(),
                release_memory,
                report_lapsed,
                self.become_ready()
            );
        };

        let (replaced, is_replaced) = watch::channel(None);
        let announce = async {
            let error = registry.announce(&self.presence, self.router.cluster.view_snapshots()).await;
            replaced.send_replace(Some(error));
            std::future::pending().await
        };

        let (stop, stopped) = oneshot::channel();
        let until_stopped = async {
            let mut is_replaced = is_replaced.clone();
            tokio::select! {
                () = signalled() => {}
                _ = when(stdio.clone()) => {}
                _ = is_replaced.changed() => {}
            }

            tracing::info!("stopping");
            stop.send(()).ok();
            signalled().await;
            tracing::warn!("stopping at once");
        };
        let drain = async {
            stopped.await.ok();
            self.presence.update_node(|node| node.draining = true);
            self.drain_clients().await;
            timeout(EXIT_GRACE, OptionFuture::from(stdio.clone())).await.ok();
            let view = self.router.cluster.view();
            if view.fronts().all(|front| view.snapshot.nodes[&front.name].draining) {
                self.host.forget_parked_calls();
            }
            view.plan.order.to_vec()
        };
        let work = async {
            roster.run(drain).await;
            // Fronts must know that this node is leaving before its lease goes, or they would keep it in view.
            let is_known = |snapshot: &Arc<hivemesh_registry::Snapshot>| {
                !snapshot.is_live()
                    || snapshot.nodes.get(&self.identity.name).is_none_or(|node| node.draining)
            };
            timeout(EXIT_GRACE, registry.snapshots().wait_for(is_known)).await.ok();
        };
        tokio::select! {
            () = work => {}
            () = until_stopped => {}
            () = background => {}
            () = announce => {}
            _ = workers::run_on(&control_thread, control_plane) => bail!("the control plane has failed"),
        }
        tokio::join!(registry.close(), self.fail_remaining_requests(stdio));
        timeout(EXIT_GRACE, self.peers.close()).await.ok();
        match replaced.send_replace(None) {
            Some(error) => Err(error.into()),
            None => Ok(()),
        }
    }

    async fn open_registry(&self, store: Arc<dyn Store>) -> Result<Registry> {
        let registry = Registry::open(store, self.settings.cluster.lease).await?;
        if let Err(taken) = name::wait_until_free(&registry, &self.identity.name, self.dialing()).await {
            registry.close().await;
            return Err(taken.into());
        }
        Ok(registry)
    }

    /// The file in which this node's group last had each addon.
    fn recorded_files(&self, registry: &Registry) -> Vec<(AddonId, String)> {
        let mut files = Vec::new();
        for (addon, record) in &registry.snapshot().records {
            let origin = record.origins.iter().find(|origin| origin.group == self.identity.group);
            files.extend(origin.map(|origin| (addon.clone(), origin.file.clone())));
        }
        files
    }

    fn dialing(&self) -> Dialing {
        Dialing {
            certificates: self.certificates.clone(),
            max_message: self.settings.limits.max_message,
            results: self.web.front.result_budget.clone(),
        }
    }

    /// The work whose cost grows with the mesh. It has a thread of its own, so that it never delays the lease or
    /// new connections. It never ends.
    async fn control_plane(&self, registry: Arc<Registry>) -> Result<impl Future<Output = ()> + use<>> {
        let front = self.web.front.clone();
        let built_in = &self.router.built_in;
        let definitions = built_in.definitions().await.map_err(|error| anyhow!("{error}"))?;
        let peers = Peers::new(self.identity.name.clone(), self.dialing());
        let mut builder = ViewBuilder::new(peers, Publisher::built_in(built_in.identity().id, definitions));
        if self.settings.cluster.etcd.is_empty() {
            builder = builder.hiding_foreign_addons();
        }

        let build_views = self.router.cluster.clone().follow(builder, registry.snapshots());
        let coordinate = if self.identity.has(Role::Coordinator) {
            Some(coordinator::run(registry, self.identity.name.clone(), self.presence.boot))
        } else {
            None
        };
        Ok(async move {
            tokio::join!(build_views, front.follow_lists(), when(coordinate));
        })
    }

    /// Gives the requests that have outlasted the drain an error, and the time to read it.
    async fn fail_remaining_requests(&self, stdio: Option<impl Future>) {
        let front = &self.web.front;
        front.closing.cancel();
        front.exiting.cancel();
        let written = async { tokio::join!(self.clients.close(), OptionFuture::from(stdio)) };
        timeout(EXIT_GRACE, written).await.ok();
    }

    fn host_settings(&self) -> host::Settings {
        let node = NodeSettings {
            tickets: self.tickets.clone(),
            certificates: self.certificates.clone(),
            limits: self.settings.limits,
            serves_stdio: self.settings.stdio,
            results: self.web.front.result_budget.clone(),
            lists_wanted: self.web.front.lists_wanted.clone(),
        };
        let router = self.router.clone();
        host::Settings {
            mesh_for: Arc::new(move |manifest| router.mesh_for(manifest)),
            workers: self.workers.clone(),
            prepare_backend: Arc::new(move |manifest, output| {
                backend::prepare(manifest, backend::Context { node: node.clone(), output })
            }),
            results: self.web.front.result_budget.clone(),
            retries_edits: self.settings.dev.is_none(),
            drain_timeout: self.settings.drain_timeout,
        }
    }

    /// Lets clients in once the node has settled, and says how to connect.
    async fn become_ready(&self) {
        let name = &self.identity.name;
        let mesh = self.address.as_deref().unwrap_or("none");
        tracing::info!(
            "node {name} is starting: http {}, mesh {mesh}",
            self.url.as_deref().unwrap_or("none")
        );
        readiness::settled(&self.router.cluster, self.presence.boot).await;
        if self.identity.has(Role::Front) {
            self.web.front.catch_up().await;
        }
        self.web.front.settled.cancel();
        readiness::ready(&self.router.cluster, self.presence.boot).await;
        self.web.is_ready.store(true, Relaxed);

        if let Some(dev) = &self.settings.dev {
            dev.send_replace(self.url.clone());
        }
        let view = self.router.cluster.view();
        let tools = view
            .catalog
            .table(List::Tools)
            .entries()
            .iter()
            .filter(|entry| entry.listing().is_some())
            .count();
        tracing::info!("node {name} is ready: addons {}, tools {tools}", view.plan.order.len());
        if let Some(url) = &self.url
            && self.identity.has(Role::Front)
        {
            tracing::info!("the dashboard is at {url}/");
            tracing::info!(
                "connect an MCP client to {url}/mcp, for example: claude mcp add --transport http hivemesh {url}/mcp"
            );
        }
    }

    async fn drain_clients(&self) {
        let front = &self.web.front;
        self.web.draining.cancel();
        sleep(self.settings.drain_delay).await;
        front.closing.cancel();
        front.requests.close();
        let drained = async {
            self.clients.close().await;
            front.requests.wait().await;
        };
        if timeout(self.settings.drain_timeout, drained).await.is_err() {
            tracing::warn!("{} requests did not finish within --drain-timeout", front.requests.len());
        }
    }
}
