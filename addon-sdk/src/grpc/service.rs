//! An [`Addon`] as the gRPC service of `addon.proto`.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hivemesh_proto as proto;
use hivemesh_proto::convert;
use tokio::sync::{RwLock, mpsc, watch};
use tonic::{Request, Response, Status};

use super::gateway::Gateways;
use super::{CallEvents, Certificates, respond};
use crate::{Addon, AddonId, Call, Error, Health, Host, Json, Notice, catch_panic};

pub(super) struct Service {
    build: Box<dyn Fn() -> Box<dyn Addon> + Send + Sync>,
    running: RwLock<Option<Arc<Running>>>,
    gateways: Gateways,
}

/// An initialized addon.
struct Running {
    addon: Box<dyn Addon>,
    config: Json,
    host: Host,
    /// Marked as changed for each change of definitions. Holds the cause once the addon has ended.
    ended: watch::Sender<Option<String>>,
}

impl Service {
    pub(super) fn new<A: Addon>(
        build: impl Fn() -> A + Send + Sync + 'static,
        certificates: Certificates,
    ) -> Self {
        Self {
            build: Box::new(move || Box::new(build())),
            running: RwLock::default(),
            gateways: Gateways::new(certificates),
        }
    }

    pub(super) fn id(&self) -> AddonId {
        (self.build)().identity().id
    }

    pub(super) async fn stop(&self) {
        if let Some(running) = self.running.write().await.take() {
            running.stop().await;
        }
    }

    async fn running(&self) -> Result<Arc<Running>, Status> {
        self.running.read().await.clone().ok_or_else(|| Status::failed_precondition("it is not initialized"))
    }
}

impl Running {
    async fn stop(&self) {
        self.ended.send_replace(Some("it was shut down".to_owned()));
        catch_panic(self.addon.shutdown()).await.ok();
    }

    /// Runs the addon's code. A panic ends the addon.
    async fn catch_panic<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        catch_panic(work).await.map_err(|cause| {
            self.host.failed(cause.to_string());
            Error::from(cause)
        })
    }
}

async fn forward_notices(mut notices: mpsc::UnboundedReceiver<Notice>, ended: watch::Sender<Option<String>>) {
    while let Some(notice) = notices.recv().await {
        ended.send_modify(|ended| {
            if let Notice::Failed(cause) = notice {
                ended.get_or_insert(cause);
            }
        });
    }
}

fn internal(error: Error) -> Status {
    Status::internal(error.message)
}

#[async_trait]
impl proto::addon_server::Addon for Service {
    type WatchStream = BoxStream<'static, Result<proto::Definitions, Status>>;
    type CallStream = CallEvents;

    async fn describe(
        &self,
        _: Request<proto::DescribeRequest>,
    ) -> Result<Response<proto::Description>, Status> {
        Ok(Response::new((self.build)().identity().into()))
    }

    async fn initialize(
        &self,
        request: Request<proto::InitializeRequest>,
    ) -> Result<Response<proto::InitializeResponse>, Status> {
        let proto::InitializeRequest { config, ticket } = request.into_inner();
        let mesh = self.gateways.reset(ticket);
        let config = convert::optional_json("config", config).map_err(internal)?;
        let config = config.unwrap_or(Json::EMPTY_OBJECT);
        let mut running = self.running.write().await;
        let is_stale =
            |running: &mut Arc<Running>| running.config != config || running.ended.borrow().is_some();
        if let Some(stale) = running.take_if(is_stale) {
            stale.stop().await;
        }
        if running.is_none() {
            let mut addon = (self.build)();
            let (host, notices) = Host::new(config.clone());
            let host = host.with_mesh(mesh);
            catch_panic(addon.initialize(host.clone()))
                .await
                .map_err(|panic| internal(panic.into()))?
                .map_err(internal)?;
            let ended = watch::Sender::new(None);
            tokio::spawn(forward_notices(notices, ended.clone()));
            *running = Some(Arc::new(Running { addon, config, host, ended }));
        }
        Ok(Response::new(proto::InitializeResponse {}))
    }

    async fn watch(&self, _: Request<proto::WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let running = self.running().await?;
        let mut changes = running.ended.subscribe();
        changes.mark_changed();
        let updates = stream::try_unfold((running, changes), |(running, mut changes)| async move {
            changes.changed().await.ok();
            if let Some(cause) = changes.borrow_and_update().clone() {
                return Err(Status::aborted(cause));
            }
            let definitions =
                running.catch_panic(running.addon.definitions()).await.flatten().map_err(internal)?;
            Ok(Some((definitions.into(), (running, changes))))
        });
        Ok(Response::new(updates.boxed()))
    }

    async fn call(&self, request: Request<proto::CallRequest>) -> Result<Response<CallEvents>, Status> {
        let running = self.running().await?;
        let mut request = request.into_inner();
        let mesh = self.gateways.mesh(request.ticket.take());
        respond(request, |call| async move {
            running.catch_panic(crate::replay::run(&*running.addon, Call { mesh, ..call })).await?
        })
    }

    async fn health(
        &self,
        _: Request<proto::HealthRequest>,
    ) -> Result<Response<proto::HealthResponse>, Status> {
        let running = self.running().await?;
        let health = running.catch_panic(running.addon.health()).await;
        Ok(Response::new(health.unwrap_or_else(|error| Health::Down(error.message)).into()))
    }

    async fn shutdown(
        &self,
        _: Request<proto::ShutdownRequest>,
    ) -> Result<Response<proto::ShutdownResponse>, Status> {
        self.stop().await;
        Ok(Response::new(proto::ShutdownResponse {}))
    }
}
