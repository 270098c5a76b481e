//! One run of another node: the way to it, and whether it answers.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};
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
use crate::memory::grpc::waiting_for_room;
use crate::memory::{self, Budget};
use crate::telemetry::Span;

/// Together, how soon new calls avoid a node that has frozen or been cut off.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_millis(1500);

/// How this node connects to others.
#[derive(Clone)]
pub struct Dialing {
    pub certificates: Certificates,
    pub max_message: usize,
    pub results: Budget,
}

pub struct Peer {
    pub name: NodeName,
    pub boot: Stamp,
    endpoint: Endpoint,
    dialing: Dialing,
    /// A connection for each thread, so that a call never waits for another thread.
    clients: ThreadLocal<RefCell<Option<Connection>>>,
    answers: AtomicBool,
    /// A call has found no way to it since the last ping that it answered.
    refuses: AtomicBool,
}

/// A channel works only while the thread that opened it runs.
struct Connection {
    thread: ThreadId,
    channel: Channel,
}

#[derive(PartialEq, Eq)]
pub enum Ping {
    Answered,
    /// Nothing listens at its address, or another run of a node does.
    Gone,
    Unanswered,
}

fn is_connection_refused(status: &tonic::Status) -> bool {
    let mut causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.any(|cause| {
        cause
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    })
}

impl Peer {
    pub fn new(name: NodeName, boot: Stamp, address: &str, dialing: Dialing) -> Result<Self> {
        Ok(Self {
            name,
            boot,
            endpoint: node_endpoint(address)?,
            dialing,
            clients: ThreadLocal::new(),
            answers: AtomicBool::new(true),
            refuses: AtomicBool::new(false),
        })
    }

    fn channel(&self) -> Channel {
        let thread = thread::current().id();
        let mut connection = self.clients.get_or_default().borrow_mut();
        // A new thread, such as a restarted addon's, inherits the slot of one that has ended.
        connection.take_if(|connection| connection.thread != thread);
        let connect = || Connection {
            thread,
            channel: self.dialing.certificates.connect(&self.endpoint, Holder::Node),
        };
        connection.get_or_insert_with(connect).channel.clone()
    }

    fn client(&self) -> PeerClient<Channel> {
        PeerClient::new(self.channel()).max_decoding_message_size(self.dialing.max_message + ENVELOPE)
    }

    pub fn answers(&self) -> bool {
        self.answers.load(Relaxed)
    }

    #[cfg(test)]
    pub fn set_answers(&self, answers: bool) {
        self.answers.store(answers, Relaxed);
    }

    /// Whether a call had better go elsewhere.
    pub fn is_silent(&self) -> bool {
        !self.answers() || self.refuses.load(Relaxed)
    }

    pub async fn ping(&self) -> Ping {
        match timeout(REQUEST_TIMEOUT, self.client().ping(PingRequest {})).await {
            Ok(Ok(pong)) if pong.get_ref().boot == self.boot.0 => Ping::Answered,
            Ok(Ok(_)) => Ping::Gone,
            Ok(Err(status)) if is_connection_refused(&status) => Ping::Gone,
            _ => Ping::Unanswered,
        }
    }

    /// Keeps [`Peer::answers`] current, and signals each change.
    pub async fn monitor(self: Arc<Self>, changed: Arc<Notify>) {
        loop {
            let answers = self.ping().await == Ping::Answered;
            if answers && self.refuses.swap(false, Relaxed) {
                changed.notify_one();
            }
            if self.answers.swap(answers, Relaxed) != answers {
                if answers {
                    tracing::info!("node {} answers again", self.name);
                } else {
                    tracing::warn!("node {} does not answer at {}", self.name, self.endpoint.uri());
                }
                changed.notify_one();
            }
            sleep(PING_INTERVAL).await;
        }
    }

    pub async fn call(&self, addon: &AddonId, mut call: Box<Call>) -> Result<Reply> {
        let span = Span::hop(&mut call, &self.name);
        let events = std::mem::take(&mut call.events);
        let position = call.routing.position;
        let is_nested = call.routing.is_nested();
        let request = PeerCall {
            addon: addon.to_string(),
            call: Some((*call).into()),
            trace_high: (position.trace >> 64) as u64,
            trace_low: position.trace as u64,
            span: position.span,
        };
        let results = self.dialing.results.account(memory::Holder::Addon(addon.clone()));
        let mut client = PeerClient::new(waiting_for_room(self.channel(), results.clone()))
            .max_decoding_message_size(self.dialing.max_message + ENVELOPE);
        let mut outcome = receive(client.call(request).await, &events).await.unwrap_or_else(|error| {
            self.refuses.fetch_or(error.delivery == Delivery::Refused, Relaxed);
            let message = format!("{addon} cannot be reached on {}: {error}", self.name);
            Err(Error { message, ..error })
        });
        if !is_nested {
            results.admit(&mut outcome).await;
        }
        span.end(&outcome);
        outcome
    }

    pub async fn relay(&self, message: Json) -> Result<Json> {
        let response =
            timeout(REQUEST_TIMEOUT, self.client().relay(RelayRequest { message: message.into_bytes() }))
                .await?;
        Ok(Json::from_text(response.map_err(status_error)?.into_inner().reply)?)
    }

    pub async fn activity(&self, trace: &str) -> Result<Json> {
        let response =
            timeout(REQUEST_TIMEOUT, self.client().activity(ActivityRequest { trace: trace.to_owned() }))
                .await?;
        Ok(Json::from_text(response.map_err(status_error)?.into_inner().report)?)
    }

    pub async fn output(&self, addon: &AddonId) -> Result<Vec<String>> {
        let response =
            timeout(REQUEST_TIMEOUT, self.client().output(OutputRequest { addon: addon.to_string() }))
                .await?;
        Ok(response.map_err(status_error)?.into_inner().lines)
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::limits::Limits;

    #[test]
    fn a_thread_does_not_inherit_the_channel_of_one_that_has_ended() {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let node = runtime();
        let listener = node.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let limits = Limits::default();
        let dialing = Dialing {
            certificates: Certificates::default(),
            max_message: limits.max_message,
            results: limits.result_budget(),
        };
        let address = listener.local_addr().unwrap().to_string();
        let peer = Peer::new("other".to_owned().into(), Stamp::now(), &address, dialing).unwrap();
        let incoming = tonic::transport::server::TcpIncoming::from(listener);
        let serve =
            tonic::transport::Server::builder().add_routes(Default::default()).serve_with_incoming(incoming);
        thread::spawn(move || node.block_on(serve));

        // The server has no services, so a ping that arrives is answered with "unimplemented".
        let ping =
            || runtime().block_on(async { peer.client().ping(PingRequest {}).await.unwrap_err().code() });
        for _ in 0..8 {
            assert_eq!(thread::scope(|scope| scope.spawn(ping).join()).unwrap(), Code::Unimplemented);
        }
    }
}
