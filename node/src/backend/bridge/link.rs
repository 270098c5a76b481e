//! JSON-RPC to one server. Every request gets an id of the link's own, so callers' ids never meet.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use hivemesh_addon_sdk::{Call, Json, Object, Result};
use http::HeaderMap;
use tokio::sync::mpsc;

use super::connection::OnRefusedToken;
use super::error::RequestError;
use super::inbox::Inbox;
use super::pending::Inbound;
use super::subscriptions::LISTEN;
use crate::mcp::{self, Revision, meta};
use crate::wait::when;

pub struct Outgoing<'a> {
    pub text: Vec<u8>,
    /// Set for a request.
    pub id: Option<u64>,
    /// What a modern request mirrors into HTTP headers.
    pub mirrored: Option<(&'a str, &'a Object, HeaderMap)>,
    pub on_refused_token: OnRefusedToken,
}

/// The rest of sending a message. It may also feed the message's answers to the inbox.
pub type Sending = BoxFuture<'static, Result<(), RequestError>>;

/// Carries messages to a server, and hands what comes back to the inbox.
pub trait Transport: Send + Sync {
    /// Returns `None` if there is nothing left to do.
    fn send(&self, message: Outgoing) -> Option<Sending>;

    /// Takes a request back. Returns `false` if the server may have got any of it.
    fn withdraw(&self, _id: u64) -> bool {
        false
    }

    /// The handshake is over, and this is the revision.
    fn on_handshake(&self, _: Revision) {}

    /// Whether dropping a modern request's [`Sending`] cancels it.
    fn cancels_by_disconnecting(&self) -> bool {
        false
    }

    /// Ends the session or the process.
    fn close(&self) -> BoxFuture<'_, ()>;
}

/// Clones share the connection.
#[derive(Clone)]
pub struct Link {
    channel: Arc<Channel>,
    revision: Revision,
}

struct Channel {
    transport: Box<dyn Transport>,
    inbox: Arc<Inbox>,
    next_id: AtomicU64,
}

impl Link {
    pub fn new(transport: Box<dyn Transport>, inbox: Arc<Inbox>) -> Self {
        // Some servers take an id of 0 for none.
        let channel = Channel { transport, inbox, next_id: AtomicU64::new(1) };
        Self { channel: Arc::new(channel), revision: Revision::MODERN }
    }

    /// The same connection, with another revision.
    pub fn with_revision(&self, revision: Revision) -> Self {
        Self { channel: self.channel.clone(), revision }
    }

    pub fn is_modern(&self) -> bool {
        self.revision.is_modern()
    }

    pub fn transport(&self) -> &dyn Transport {
        &*self.channel.transport
    }

    pub fn inbox(&self) -> &Arc<Inbox> {
        &self.channel.inbox
    }

    /// Sends a request, for a client's `call` or for the bridge itself.
    pub fn open(
        &self,
        method: &str,
        mut params: Object,
        call: Option<(&Call, HeaderMap)>,
    ) -> Result<Exchange, RequestError> {
        let id = self.channel.next_id.fetch_add(1, Relaxed);
        let id_text = Json::of(&id);
        let (call, headers) = call.unzip();
        let meta = self.meta(&id_text, call);
        if !meta.is_empty() {
            params.set("_meta", meta);
        }
        let inbound = self.channel.inbox.expect(id, method, call)?;
        let mirrored =
            if self.is_modern() { Some((method, &params, headers.unwrap_or_default())) } else { None };
        let sending = self.channel.transport.send(Outgoing {
            text: mcp::request(&id_text, method, &params),
            id: Some(id),
            mirrored,
            on_refused_token: if call.is_some() { OnRefusedToken::Fail } else { OnRefusedToken::Resend },
        });
        let is_cancellable = call.is_some() || method == LISTEN;
        Ok(Exchange { id, link: self.clone(), inbound, sending, is_cancellable })
    }

    fn meta(&self, id: &Json, call: Option<&Call>) -> Object {
        let mut members = call.map(|call| call.meta.clone()).unwrap_or_default();
        if call.is_some_and(|call| call.wants_progress) {
            members.set(meta::PROGRESS_TOKEN, id.clone());
        }
        if let Some(trace) = call.and_then(|call| call.trace.as_ref()) {
            members.set(meta::TRACEPARENT, Json::of_str(&trace.parent));
            if !trace.state.is_empty() {
                members.set(meta::TRACESTATE, Json::of(&trace.state));
            }
        }
        if self.is_modern() {
            members.set(meta::VERSION, Json::of_str(self.revision.as_str()));
            members.set(
                meta::CAPABILITIES,
                call.map_or(Json::EMPTY_OBJECT, |call| call.client.capabilities.clone()),
            );
            members.set(
                meta::CLIENT_INFO,
                call.and_then(|call| call.client.info.clone()).unwrap_or_else(mcp::implementation),
            );
            if let Some(level) = call.and_then(|call| call.log_level) {
                members.set(meta::LOG_LEVEL, Json::of(&level));
            }
        }
        members
    }

    /// Makes a request for the bridge itself.
    pub async fn ask(&self, method: &str, params: Object) -> Result<Object, RequestError> {
        self.open(method, params, None)?.response().await
    }

    /// Sends a notification or a response. The future is ready once the server has taken it.
    pub fn post(&self, text: Vec<u8>) -> impl Future<Output = Result<(), RequestError>> + use<> {
        let sending = self.channel.transport.send(Outgoing {
            text,
            id: None,
            mirrored: None,
            on_refused_token: OnRefusedToken::Resend,
        });
        async {
            let Some(sending) = sending else { return Ok(()) };
            sending.await
        }
    }

    /// Like [`Link::post`], when nothing depends on the outcome.
    pub fn post_in_background(&self, text: Vec<u8>) {
        // The thread's event loop is gone if this runs while it is being torn down.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(tokio::time::timeout(crate::net::http_client::CONNECT_TIMEOUT, self.post(text)));
        }
    }

    /// Answers a question of the server's.
    pub fn answer(&self, id: &Json, outcome: &Result<Object>) {
        self.inbox().note_reply(id, outcome);
        self.post_in_background(mcp::response(Some(id), outcome));
    }
}

/// A request in flight. Dropping it cancels the request.
pub struct Exchange {
    pub id: u64,
    link: Link,
    inbound: mpsc::UnboundedReceiver<Inbound>,
    sending: Option<Sending>,
    is_cancellable: bool,
}

impl Exchange {
    /// The response, or a question that the server has for this request's client.
    pub async fn next(&mut self) -> Inbound {
        loop {
            tokio::select! {
                biased;
                Some(inbound) = self.inbound.recv() => return match inbound {
                    Inbound::Response(Err(RequestError::Lost(cause))) if self.link.transport().withdraw(self.id) => {
                        Inbound::Response(Err(RequestError::SessionEnded(cause)))
                    }
                    inbound => inbound,
                },
                sent = when(self.sending.as_mut()) => {
                    self.sending = None;
                    if let Err(error) = sent {
                        self.link.inbox().respond(self.id, Err(error));
                    }
                }
            }
        }
    }

    /// For a request that has no client, and so gets no questions.
    pub async fn response(mut self) -> Result<Object, RequestError> {
        loop {
            if let Inbound::Response(outcome) = self.next().await {
                return outcome;
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let link = &self.link;
        let is_at_the_server = link.inbox().cancel(self.id) && !link.transport().withdraw(self.id);
        let is_cancelled_by_drop = link.is_modern() && link.transport().cancels_by_disconnecting();
        if is_at_the_server && self.is_cancellable && !is_cancelled_by_drop {
            link.post_in_background(mcp::notification(
                "notifications/cancelled",
                &Object::new().with("requestId", Json::of(&self.id)),
            ));
        }
        while let Ok(Inbound::Question(question)) = self.inbound.try_recv() {
            link.answer(&question.id, &Err(super::inbox::unanswerable()));
        }
    }
}
