//! Both ends of a nested call from an addon in its own process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use hivemesh_proto::gateway_client::GatewayClient;
use hivemesh_proto::invoke_request::Reach as Wire;
use hivemesh_proto::{CallEvent, InvokeRequest, Ticket};
use tonic::transport::Channel;

use super::{Certificates, Holder, node_endpoint, status_error};
use crate::{Call, Error, Gateway, Mesh, Method, Object, Reach, Reply, Result, Step, TraceContext};
use hivemesh_proto::convert::{self, json_bytes, optional_json};

/// An addon's connections to the nodes that host it.
#[derive(Clone)]
pub(super) struct Gateways(Arc<Mutex<Known>>, Certificates);

#[derive(Default)]
struct Known {
    /// From the last `Initialize`, so that it is still good after a move to another node.
    standing: Option<Ticket>,
    channels: HashMap<String, Channel>,
}

/// With no ticket of its own, it uses the standing one.
struct Remote(Gateways, Option<Ticket>);

impl Gateways {
    pub fn new(certificates: Certificates) -> Self {
        Self(Arc::default(), certificates)
    }

    pub fn standing(&self, ticket: Option<Ticket>) -> Mesh {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            Known { standing: ticket, channels: HashMap::new() };
        self.of_call(None)
    }

    pub fn of_call(&self, ticket: Option<Ticket>) -> Mesh {
        Mesh::new(Remote(self.clone(), ticket))
    }
}

impl Remote {
    fn connect(&self) -> Result<(Channel, String)> {
        let mut known = self.0.0.lock().unwrap_or_else(PoisonError::into_inner);
        let ticket =
            self.1.clone().or_else(|| known.standing.clone()).filter(|ticket| !ticket.gateway.is_empty());
        let Ticket { gateway, secret } =
            ticket.ok_or_else(|| Error::new("its node has no mesh port, so it can reach no other addon"))?;
        let channel = known.channels.get(&gateway).cloned().map_or_else(
            || node_endpoint(&gateway).map(|it| self.0.1.towards(&gateway).connect(&it, Holder::Node)),
            Ok,
        )?;
        known.channels.insert(gateway, channel.clone());
        Ok((channel, secret))
    }
}

#[async_trait]
impl Gateway for Remote {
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

/// The nested call that `request` asks for. Whose it is, and for how long, comes from `parent` alone.
pub fn nested_call(request: InvokeRequest, parent: Call) -> Result<(Reach, Call)> {
    let (reach, method) = match request.reach() {
        Wire::Shadowed => (Reach::Shadowed, Method::CallTool),
        Wire::Tool => (Reach::Tool(request.addon.parse()?), Method::CallTool),
        Wire::Function => (Reach::Function, Method::CallFunction),
        Wire::Value => (Reach::Value, Method::CallFunction),
        Wire::DataSchema => (Reach::DataSchema, Method::CallFunction),
        Wire::Unspecified => return Err(Error::invalid_params("`reach` is missing")),
    };
    let state = parent.trace.as_ref().map(|trace| trace.state.clone()).unwrap_or_default();
    let own_span =
        Some(TraceContext { parent: request.traceparent, state }).filter(|trace| !trace.parent.is_empty());
    let call = Call {
        method,
        name: request.name,
        arguments: optional_json("arguments", request.arguments)?,
        params: Object::new(),
        answers: optional_json("answers", request.answers)?,
        state: request.state,
        trace: own_span.or(parent.trace),
        ..parent
    };
    Ok((reach, call))
}

/// A nested call's outcome as the answer to `Invoke`.
pub fn outcome_event(outcome: Result<Reply>) -> CallEvent {
    convert::encode(Step::Done(outcome))
}
