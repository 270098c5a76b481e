//! One run of another node: the way to it, and whether it answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hivemesh_addon_sdk::grpc::{Certificates, Holder, node_endpoint, receive, status_error};
use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Json, Reply, Result};
use hivemesh_proto::peer_client::PeerClient;
use hivemesh_proto::{ActivityRequest, OutputRequest, PeerCall, PingRequest, RelayRequest};
use hivemesh_registry::{NodeName, Stamp};
use thread_local::ThreadLocal;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};

use crate::backend::ENVELOPE;
use crate::telemetry::Span;

/// Together, how soon new calls avoid a node that has frozen or been cut off.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_millis(1500);

/// How this node connects to others.
#[derive(Clone)]
pub struct Dialing {
    pub certificates: Certificates,
    pub max_message: usize,
}

pub struct Peer {
    pub name: NodeName,
    pub boot: Stamp,
    endpoint: Endpoint,
    dialing: Dialing,
    /// A connection for each thread, so that a call never waits for another thread.
    clients: ThreadLocal<PeerClient<Channel>>,
    answers: AtomicBool,
    /// A call has found no way to it since the last ping that it answered.
    refuses: AtomicBool,
}

impl Peer {
    pub fn new(name: NodeName, boot: Stamp, address: &str, dialing: Dialing) -> Result<Self> {
        let (clients, answers, refuses) = (ThreadLocal::new(), AtomicBool::new(true), AtomicBool::new(false));
        Ok(Self { name, boot, endpoint: node_endpoint(address)?, dialing, clients, answers, refuses })
    }

    fn client(&self) -> PeerClient<Channel> {
        let connect = || {
            PeerClient::new(self.dialing.certificates.connect(&self.endpoint, Holder::Node))
                .max_decoding_message_size(self.dialing.max_message + ENVELOPE)
        };
        self.clients.get_or(connect).clone()
    }

    pub fn answers(&self) -> bool {
        self.answers.load(Relaxed)
    }

    /// Whether a call had better go elsewhere.
    pub fn is_silent(&self) -> bool {
        !self.answers() || self.refuses.load(Relaxed)
    }

    /// Keeps [`Peer::answers`] current, and signals each change.
    pub async fn monitor(self: Arc<Self>, changed: Arc<Notify>) {
        loop {
            let pong = timeout(PATIENCE, self.client().ping(PingRequest {})).await;
            let answers = matches!(pong, Ok(Ok(pong)) if pong.get_ref().boot == self.boot.0);
            self.refuses.fetch_and(!answers, Relaxed);
            if self.answers.swap(answers, Relaxed) != answers {
                match answers {
                    true => tracing::info!("node {} answers again", self.name),
                    false => tracing::warn!("node {} does not answer at {}", self.name, self.endpoint.uri()),
                }
                changed.notify_one();
            }
            sleep(PING_INTERVAL).await;
        }
    }

    pub async fn call(&self, addon: &AddonId, mut call: Call) -> Result<Reply> {
        let (span, events) = (Span::hop(&mut call, &self.name), std::mem::take(&mut call.events));
        let at = call.position;
        let request = PeerCall {
            addon: addon.to_string(),
            call: Some(call.into()),
            trace_high: (at.trace >> 64) as u64,
            trace_low: at.trace as u64,
            span: at.span,
        };
        let response = self.client().call(request).await;
        let outcome = receive(response, &events, |error| {
            self.refuses.fetch_or(error.delivery == Delivery::Refused, Relaxed);
            let message = format!("{addon} cannot be reached on {}: {error}", self.name);
            Error { message, ..error }
        });
        let outcome = outcome.await;
        span.end(&outcome);
        outcome
    }

    pub async fn relay(&self, message: Json) -> Result<Json> {
        let response =
            timeout(PATIENCE, self.client().relay(RelayRequest { message: message.into_bytes() })).await?;
        Ok(Json::from_text(response.map_err(status_error)?.into_inner().reply)?)
    }

    pub async fn activity(&self, trace: &str) -> Result<Json> {
        let response =
            timeout(PATIENCE, self.client().activity(ActivityRequest { trace: trace.to_owned() })).await?;
        Ok(Json::from_text(response.map_err(status_error)?.into_inner().report)?)
    }

    pub async fn output(&self, addon: &AddonId) -> Result<Vec<String>> {
        let response =
            timeout(PATIENCE, self.client().output(OutputRequest { addon: addon.to_string() })).await?;
        Ok(response.map_err(status_error)?.into_inner().lines)
    }
}
