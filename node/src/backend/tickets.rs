//! Nested calls from addons in other processes. A ticket refers to the call that it was issued for, so an addon
//! cannot choose its own caller, deadline or depth.

use std::sync::Arc;

use async_trait::async_trait;
use dashmap::DashMap;
use futures_util::stream;
use hivemesh_addon_sdk::grpc::{nested_call, outcome_event};
use hivemesh_addon_sdk::{Call, Error, Reply, Result};
use hivemesh_proto::gateway_server::{Gateway, GatewayServer};
use hivemesh_proto::{CallEvent, InvokeRequest, Ticket};
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

#[derive(Clone)]
pub struct Tickets {
    /// By the ticket's secret.
    issued: Arc<DashMap<String, ParentCall>>,
    /// Where addons find this table's service.
    gateway: Arc<str>,
    max_message: usize,
}

#[derive(Clone)]
struct ParentCall {
    call: Call,
    revoked: CancellationToken,
}

/// Dropping it revokes the ticket, and cancels the nested calls that were made with it.
pub struct IssuedTicket {
    tickets: Tickets,
    pub ticket: Ticket,
}

impl Drop for IssuedTicket {
    fn drop(&mut self) {
        if let Some((_, parent)) = self.tickets.issued.remove(&self.ticket.secret) {
            parent.revoked.cancel();
        }
    }
}

impl Tickets {
    pub fn new(gateway: &str, max_message: usize) -> Self {
        Self { issued: Arc::default(), gateway: gateway.into(), max_message }
    }

    /// A table of its own for one child, served on a socket in that child's private folder.
    pub fn serve_for_child(
        folder: &std::path::Path,
        max_message: usize,
    ) -> Result<(Self, AbortOnDropHandle<()>)> {
        let path = folder.join("gateway.sock");
        let listener = UnixListener::bind(&path)?;
        let tickets = Self::new(&format!("unix:{}", path.display()), max_message);
        let incoming =
            stream::poll_fn(move |cx| listener.poll_accept(cx).map_ok(|(stream, _)| stream).map(Some));
        let server = tonic::transport::Server::builder().serve_with_incoming(tickets.service(), incoming);
        let task = tokio::spawn(async {
            server.await.ok();
        });
        Ok((tickets, AbortOnDropHandle::new(task)))
    }

    pub fn service(&self) -> GatewayServer<Self> {
        GatewayServer::new(self.clone()).max_decoding_message_size(self.max_message + super::ENVELOPE)
    }

    pub fn issue(&self, parent: Call) -> IssuedTicket {
        let secret = format!("{:032x}", crate::private::nonce());
        self.issued.insert(secret.clone(), ParentCall { call: parent, revoked: CancellationToken::new() });
        IssuedTicket { tickets: self.clone(), ticket: Ticket { gateway: self.gateway.to_string(), secret } }
    }

    async fn run_nested_call(&self, request: InvokeRequest) -> Result<Reply> {
        let revoked = || Error::new("the call that this ticket came with is over");
        let parent = self.issued.get(&request.secret).map(|entry| entry.clone()).ok_or_else(revoked)?;
        let mesh = parent.call.mesh.clone();
        let (reach, call) = nested_call(request, parent.call)?;
        parent.revoked.run_until_cancelled(mesh.invoke(reach, call)).await.ok_or_else(revoked)?
    }
}

#[async_trait]
impl Gateway for Tickets {
    async fn invoke(&self, request: Request<InvokeRequest>) -> Result<Response<CallEvent>, Status> {
        let outcome = self.run_nested_call(request.into_inner()).await;
        Ok(Response::new(outcome_event(outcome)))
    }
}
