//! Both ends of a nested call from an addon in its own process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use hivemesh_proto::convert::{self, json_bytes, optional_json};
use hivemesh_proto::gateway_client::GatewayClient;
use hivemesh_proto::invoke_request::Reach as Wire;
use hivemesh_proto::{CallEvent, InvokeRequest, Ticket};
use tonic::transport::Channel;

use super::{Certificates, Holder, node_endpoint, status_error};
use crate::{Call, Error, Gateway, Mesh, Method, Object, Reach, Reply, Result, Step, TraceContext};

/// An addon's connections to the nodes that host it.
#[derive(Clone)]
pub(super) struct Gateways {
    state: Arc<Mutex<GatewayState>>,
    certificates: Certificates,
}

#[derive(Default)]
struct GatewayState {
    /// For nested calls outside any call. Each `Initialize` replaces it, so it is valid after a move to another node.
    default_ticket: Option<Ticket>,
    /// By gateway address.
    channels: HashMap<String, Channel>,
}

struct RemoteGateway {
    gateways: Gateways,
    /// `None` to use the default ticket.
    ticket: Option<Ticket>,
}

impl Gateways {
    pub fn new(certificates: Certificates) -> Self {
        Self { state: Arc::default(), certificates }
    }

    /// Replaces the default ticket and forgets all channels. Returns the mesh for use outside any call.
    pub fn reset(&self, default_ticket: Option<Ticket>) -> Mesh {
        *self.lock() = GatewayState { default_ticket, channels: HashMap::new() };
        self.mesh(None)
    }

    /// The mesh for a call that came with `ticket`.
    pub fn mesh(&self, ticket: Option<Ticket>) -> Mesh {
        Mesh::new(RemoteGateway { gateways: self.clone(), ticket })
    }

    fn lock(&self) -> MutexGuard<'_, GatewayState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RemoteGateway {
    /// The channel to the ticket's gateway, and the ticket's secret.
    fn connect(&self) -> Result<(Channel, String)> {
        let mut state = self.gateways.lock();
        let Ticket { gateway, secret } = match self.ticket.as_ref().or(state.default_ticket.as_ref()) {
            Some(ticket) if !ticket.gateway.is_empty() => ticket.clone(),
            _ => return Err(Error::new("its node has no mesh port, so it can reach no other addon")),
        };
        if let Some(channel) = state.channels.get(&gateway) {
            return Ok((channel.clone(), secret));
        }
        let endpoint = node_endpoint(&gateway)?;
        let channel = self.gateways.certificates.towards(&gateway).connect(&endpoint, Holder::Node);
        state.channels.insert(gateway, channel.clone());
        Ok((channel, secret))
    }
}

#[async_trait]
impl Gateway for RemoteGateway {
    async fn invoke(&self, reach: Reach, call: Call) -> Result<Reply> {
        let (channel, secret) = self.connect()?;
        let (reach, addon) = match reach {
            Reach::Shadowed => (Wire::Shadowed, String::new()),
            Reach::Tool(addon) => (Wire::Tool, addon.to_string()),
            Reach::Function => (Wire::Function, String::new()),
            Reach::Value => (Wire::Value, String::new()),
            Reach::DataSchema => (Wire::DataSchema, String::new()),
        };
        let request = InvokeRequest {
            secret,
            reach: reach.into(),
            addon,
            name: call.name,
            arguments: json_bytes(call.arguments),
            answers: json_bytes(call.answers),
            state: call.state,
            traceparent: call.trace.map(|trace| trace.parent).unwrap_or_default(),
        };
        let response =
            GatewayClient::new(channel).max_decoding_message_size(usize::MAX).invoke(request).await;
        match response.map_err(status_error)?.into_inner().event.map(convert::decode).transpose()? {
            Some(Step::Done(reply)) => Ok(reply),
            _ => Err(Error::new("the node's answer is not an outcome")),
        }
    }
}

/// The nested call that `request` asks for. Its caller and deadline always come from `parent`.
pub fn nested_call(request: InvokeRequest, parent: Call) -> Result<(Reach, Call)> {
    let (reach, method) = match request.reach() {
        Wire::Shadowed => (Reach::Shadowed, Method::CallTool),
        Wire::Tool => (Reach::Tool(request.addon.parse()?), Method::CallTool),
        Wire::Function => (Reach::Function, Method::CallFunction),
        Wire::Value => (Reach::Value, Method::CallFunction),
        Wire::DataSchema => (Reach::DataSchema, Method::CallFunction),
        Wire::Unspecified => return Err(Error::invalid_params("`reach` is missing")),
    };
    let trace = if request.traceparent.is_empty() {
        parent.trace
    } else {
        let state = parent.trace.map(|trace| trace.state).unwrap_or_default();
        Some(TraceContext { parent: request.traceparent, state })
    };
    let call = Call {
        method,
        name: request.name,
        arguments: optional_json("arguments", request.arguments)?,
        params: Object::new(),
        answers: optional_json("answers", request.answers)?,
        state: request.state,
        trace,
        ..parent
    };
    Ok((reach, call))
}

/// A nested call's outcome as the answer to `Invoke`.
pub fn outcome_event(outcome: Result<Reply>) -> CallEvent {
    convert::encode(Step::Done(outcome))
}
