//! The node's mesh port: calls and relays from peers, and addons that join.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hivemesh_addon_sdk::grpc::{CallEvents, Certificates, Holder, Presented, respond};
use hivemesh_addon_sdk::{AddonId, Call, Json, Position, json};
use hivemesh_proto::mesh_server::{Mesh, MeshServer};
use hivemesh_proto::peer_server::{Peer, PeerServer};
use hivemesh_proto::{
    ActivityRequest, ActivityResponse, JoinRequest, Joined, OutputRequest, OutputResponse, PeerCall,
    PingRequest, Pong, RelayRequest, RelayResponse,
};
use hivemesh_registry::{NodeName, Stamp};
use hyper_util::service::TowerToHyperService;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::{Routes, interceptor::InterceptedService};
use tonic::{Request, Response, Status};
use tower::util::MapResponse;

use crate::backend::{self, ENVELOPE, Tickets};
use crate::catalog;
use crate::cluster::Cluster;
use crate::front::Front;
use crate::host::Host;
use crate::manifest::{Manifest, Source};
use crate::memory;
use crate::net::server::HttpService;
use crate::telemetry::activity::Report;
use crate::telemetry::audit;

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct MeshPort {
    pub name: NodeName,
    pub boot: Stamp,
    pub host: Arc<Host>,
    pub is_host: bool,
    pub front: Arc<Front>,
    pub cluster: Arc<Cluster>,
    pub certificates: Certificates,
    /// Cancelled at the first sign of shutdown, which sends joined addons to another node.
    pub draining: CancellationToken,
}

impl MeshPort {
    pub fn service(self, tickets: &Tickets, max_message: usize) -> impl HttpService {
        // A relayed message is JSON inside a JSON string.
        let peer = PeerServer::new(self.clone()).max_decoding_message_size(2 * max_message + ENVELOPE);
        let peer = InterceptedService::new(peer, |request: Request<()>| {
            require(&request, Holder::Node).map(|()| request)
        });
        let routes =
            Routes::new(peer).add_service(tickets.service()).add_service(MeshServer::new(self)).prepare();
        TowerToHyperService::new(MapResponse::new(routes, memory::grpc::count_until_written))
    }
}

fn refuse(why: String) -> Status {
    audit::record("refusal", || json!({"path": "mesh", "reason": why}));
    Status::permission_denied(why)
}

/// Under mutual TLS every connection has a certificate. Without it, the port is open to whoever can reach it.
fn require<T>(request: &Request<T>, holder: Holder) -> Result<(), Status> {
    if let Some(presented) = request.extensions().get::<Presented>()
        && !presented.is(holder)
    {
        return Err(refuse(format!("this takes the certificate of {}", holder.name())));
    }
    Ok(())
}

#[async_trait]
impl Peer for MeshPort {
    type CallStream = CallEvents;

    async fn call(&self, request: Request<PeerCall>) -> Result<Response<CallEvents>, Status> {
        let PeerCall { addon, call, trace_high, trace_low, span } = request.into_inner();
        let host = self.host.clone();
        let position =
            Position { trace: u128::from(trace_high) << 64 | u128::from(trace_low), span, retries: 0 };
        let holder = addon.parse().map_or(memory::Holder::Front, memory::Holder::Addon);
        let run = |call: Call| {
            let mut call = Box::new(call);
            call.routing.position = position;
            // In a task, so that the call goes on and ends even if the front stops reading.
            let task =
                AbortOnDropHandle::new(tokio::spawn(Box::pin(async move { host.call(&addon, call).await })));
            async { task.await? }
        };
        let mut response = respond(call.unwrap_or_default(), run)?;
        response.extensions_mut().insert(self.front.result_budget.account(holder));
        Ok(response)
    }

    async fn ping(&self, _: Request<PingRequest>) -> Result<Response<Pong>, Status> {
        Ok(Response::new(Pong { boot: self.boot.0 }))
    }

    async fn output(&self, request: Request<OutputRequest>) -> Result<Response<OutputResponse>, Status> {
        Ok(Response::new(OutputResponse { lines: self.host.output(&request.get_ref().addon) }))
    }

    async fn activity(
        &self,
        request: Request<ActivityRequest>,
    ) -> Result<Response<ActivityResponse>, Status> {
        Ok(Response::new(ActivityResponse {
            report: Json::of(&Report::new(&request.get_ref().trace)).into_bytes(),
        }))
    }

    async fn relay(&self, request: Request<RelayRequest>) -> Result<Response<RelayResponse>, Status> {
        let invalid = |error: hivemesh_addon_sdk::Error| Status::invalid_argument(error.message);
        let message = Json::from_text(request.into_inner().message).map_err(|error| invalid(error.into()))?;
        let reply = self.front.on_relay(&message).await.map_err(invalid)?;
        Ok(Response::new(RelayResponse { reply: reply.into_bytes() }))
    }
}

#[async_trait]
impl Mesh for MeshPort {
    type JoinStream = BoxStream<'static, Result<Joined, Status>>;

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<Self::JoinStream>, Status> {
        if !self.is_host || self.draining.is_cancelled() {
            return Err(Status::unavailable(format!("node {} hosts no addons, or is stopping", self.name)));
        }
        let id: AddonId =
            request.get_ref().id.parse().map_err(|error| Status::invalid_argument(format!("{error}")))?;
        require(&request, Holder::Addon(&id))?;
        let endpoint = request.into_inner().endpoint;
        if self.certificates.acceptor().is_some() && self.certificates.towards(&endpoint).acceptor().is_none()
        {
            return Err(refuse("under mutual TLS, the endpoint is HOST:PORT".to_owned()));
        }
        let identity =
            tokio::time::timeout(DESCRIBE_TIMEOUT, backend::describe(&endpoint, &id, &self.certificates))
                .await
                .map_err(Into::into)
                .flatten();
        let identity = identity
            .map_err(|error| Status::failed_precondition(format!("the addon at {endpoint}: {error}")))?;
        if identity.id != id {
            return Err(refuse(format!("{id} describes itself as {}", identity.id)));
        }
        let barred = catalog::barred(&self.cluster.view().snapshot, &id);
        if let Some(name) =
            identity.overrides.iter().find(|name| barred.iter().any(|pattern| pattern.matches(name)))
        {
            return Err(refuse(format!("{name:?} is protected, so {id} may not override it")));
        }
        let membership = self.host.join(Manifest::new(identity, Source::Endpoint(endpoint)));
        let membership = membership
            .ok_or_else(|| Status::already_exists(format!("node {} already has an addon {id}", self.name)))?;
        tracing::info!("{id} has joined");

        let joined = Joined { node: self.name.to_string() };
        let draining = self.draining.clone();
        let until_draining = async move {
            let _membership = membership;
            draining.cancelled().await;
        };
        Ok(Response::new(
            stream::iter([Ok(joined)]).chain(stream::pending()).take_until(until_draining).boxed(),
        ))
    }
}
