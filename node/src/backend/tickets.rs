//! Nested calls from addons in other processes. A ticket stands for the call that it was issued with, so an addon
//! cannot choose its own caller, deadline or depth.

use std::sync::Arc;

use async_trait::async_trait;
use dashmap::DashMap;
use futures_util::stream;
use hivemesh_addon_sdk::grpc::{nested_call, outcome_event};
use hivemesh_addon_sdk::{Call, Error, Result};
use hivemesh_proto::gateway_server::{Gateway, GatewayServer};
use hivemesh_proto::{CallEvent, InvokeRequest, Ticket};
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

#[derive(Clone)]
pub struct Tickets {
    issued: Arc<DashMap<String, (Call, CancellationToken)>>,
    /// Where addons find this table's service.
    gateway: Arc<str>,
    max_message: usize,
}

/// Dropping it withdraws the ticket, and cancels the nested calls that were made with it.
pub struct Issued {
    tickets: Tickets,
    pub ticket: Ticket,
}

impl Drop for Issued {
    fn drop(&mut self) {
        self.tickets.issued.remove(&self.ticket.secret).inspect(|(_, (_, ended))| ended.cancel());
    }
}

impl Tickets {
    pub fn new(gateway: &str, max_message: usize) -> Self {
        Self { issued: Arc::default(), gateway: gateway.into(), max_message }
    }

    /// A table of its own for one child, served on a socket in that child's private folder.
    pub fn private(folder: &std::path::Path, max_message: usize) -> Result<(Self, AbortOnDropHandle<()>)> {
        let path = folder.join("gateway.sock");
        let (listener, tickets) =
            (UnixListener::bind(&path)?, Self::new(&format!("unix:{}", path.display()), max_message));
        let incoming =
            stream::poll_fn(move |cx| listener.poll_accept(cx).map_ok(|(stream, _)| stream).map(Some));
        let server = tonic::transport::Server::builder().serve_with_incoming(tickets.service(), incoming);
        Ok((tickets, AbortOnDropHandle::new(tokio::spawn(async { drop(server.await) }))))
    }

    pub fn service(&self) -> GatewayServer<Self> {
        GatewayServer::new(self.clone()).max_decoding_message_size(self.max_message + super::ENVELOPE)
    }

    pub fn issue(&self, parent: Call) -> Issued {
        let secret = format!("{:032x}", crate::private::nonce());
        self.issued.insert(secret.clone(), (parent, CancellationToken::new()));
        Issued { tickets: self.clone(), ticket: Ticket { gateway: self.gateway.to_string(), secret } }
    }
}

#[async_trait]
impl Gateway for Tickets {
    async fn invoke(&self, request: Request<InvokeRequest>) -> Result<Response<CallEvent>, Status> {
        let (request, over) =
            (request.into_inner(), || Error::new("the call that this ticket came with is over"));
        let outcome = async {
            let (parent, ended) =
                self.issued.get(&request.secret).map(|issued| issued.clone()).ok_or_else(over)?;
            let mesh = parent.mesh.clone();
            let (reach, call) = nested_call(request, parent)?;
            ended.run_until_cancelled(mesh.invoke(reach, call)).await.ok_or_else(over)?
        };
        Ok(Response::new(outcome_event(outcome.await)))
    }
}
