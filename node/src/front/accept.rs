//! Takes in one message from any transport. Each request becomes a task that writes to the transport's outbox.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use futures_util::future::{AbortHandle, Abortable};
use hivemesh_addon_sdk::{ClientId, Error, Json, Object, catch_panic, code};
use http::HeaderMap;
use tokio::sync::mpsc;

use super::legacy::session::Session;
use super::relay::Relay;
use super::request::Request;
use super::{Front, Outbox, Outgoing, Verdict};
use crate::limits::Limits;
use crate::mcp::{self, Invalid, Message};
use crate::memory::Room;
use crate::telemetry::audit::CallRecord;

/// What a transport must know of a message that it has handed in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Accepted {
    /// Nothing will come back.
    NoResponse,
    /// The client's handshake is over.
    Initialized,
    /// An answer will come, unless the request is cancelled.
    Answering,
    /// An answer will come, and the message has started a session.
    Initializing,
}

/// The requests that `notifications/cancelled` can name. Ids are the client's own, so the client is part of the key.
#[derive(Default)]
pub struct InFlight {
    requests: DashMap<RequestKey, AbortHandle>,
}

#[derive(PartialEq, Eq, Hash)]
struct RequestKey {
    client: ClientId,
    id: Json,
}

impl InFlight {
    fn insert(&self, client: ClientId, id: Json, handle: AbortHandle) {
        self.requests.insert(RequestKey { client, id }, handle);
    }

    fn remove(&self, client: ClientId, id: Json) -> Option<AbortHandle> {
        let (_, handle) = self.requests.remove(&RequestKey { client, id })?;
        Some(handle)
    }

    /// Returns `false` if this front has no such request.
    pub fn cancel(&self, client: ClientId, id: Json) -> bool {
        let Some(handle) = self.remove(client, id) else { return false };
        handle.abort();
        true
    }

    pub fn cancel_all(&self, client: ClientId) {
        for request in &self.requests {
            if request.key().client == client {
                request.value().abort();
            }
        }
    }
}

impl Front {
    /// A large message's `room` is kept until its requests are answered.
    pub(super) fn accept(
        self: &Arc<Self>,
        text: &Bytes,
        room: Option<Room>,
        session: &mut Session,
        http: Option<&HeaderMap>,
        outbox: Outbox,
    ) -> Accepted {
        let Limits { max_depth, max_batch, .. } = self.limits;
        if crate::json_scan::is_deeper_than(text, max_depth.get()) {
            let error = Error::coded(
                code::INVALID_REQUEST,
                format!("Invalid request: it nests deeper than {max_depth} levels (--max-depth)"),
            );
            self.fail_questions(session.client.id, text, &error);
            return self.reject(Invalid { id: mcp::lines::id_at_ends(text, text), error }, outbox);
        }
        let room = room.map(Arc::new);
        match Message::batch(text) {
            None => self.accept_one(text, room, session, http, outbox),
            Some(batch)
                if session.revision.allows_batches() && (1..=max_batch.get()).contains(&batch.len()) =>
            {
                let (inner, answers) = mpsc::channel(1);
                let accepted = batch
                    .iter()
                    .map(|text| self.accept_one(text, room.clone(), session, http, inner.clone()))
                    .max();
                self.requests.spawn(self.batches.clone().gather(answers, outbox));
                accepted.unwrap_or(Accepted::NoResponse)
            }
            Some(_) => {
                let why = format!(
                    "Invalid request: only revision 2025-03-26 has batches, of 1 to {max_batch} messages (--max-batch)"
                );
                let error = Error::coded(code::INVALID_REQUEST, why);
                self.fail_questions(session.client.id, text, &error);
                self.reject(Invalid { id: None, error }, outbox)
            }
        }
    }

    fn accept_one(
        self: &Arc<Self>,
        text: &Bytes,
        room: Option<Arc<Room>>,
        session: &mut Session,
        http: Option<&HeaderMap>,
        outbox: Outbox,
    ) -> Accepted {
        let client = session.client.id;
        match Message::parse(text) {
            Err(invalid) => {
                self.fail_questions(client, text, &invalid.error);
                self.reject(invalid, outbox)
            }
            Ok(Message::Request { id, method, params }) => {
                let request = Request::new(id.clone(), method, params, session, http);
                match request.and_then(|request| apply_handshake(request, session)) {
                    Ok((request, accepted)) => {
                        self.start(request, room, outbox);
                        accepted
                    }
                    Err(error) => self.reject(Invalid { id: Some(id), error }, outbox),
                }
            }
            Ok(Message::Notification { method, .. }) if method == "notifications/initialized" => {
                Accepted::Initialized
            }
            Ok(Message::Notification { method, mut params }) => {
                if method == "notifications/cancelled"
                    && let Some(id) = params.remove("requestId")
                    && !self.in_flight.cancel(client, id.clone())
                    && http.is_some()
                {
                    let front = self.clone();
                    tokio::spawn(
                        async move { front.broadcast(&Relay::Cancel { client: client.0, id }).await },
                    );
                }
                Accepted::NoResponse
            }
            Ok(Message::Response { id, outcome }) => {
                self.route_answer(client, id, outcome);
                Accepted::NoResponse
            }
        }
    }

    pub(super) fn reject(&self, Invalid { id, error }: Invalid, outbox: Outbox) -> Accepted {
        let answer = Outgoing::response(id.as_ref(), &Err(error), Verdict::Malformed);
        self.requests.spawn(async move { outbox.send(answer).await.ok() });
        Accepted::Answering
    }

    /// A request of a lasting client runs until it is cancelled by name. Any other ends when its client hangs up.
    fn start(self: &Arc<Self>, mut request: Request, room: Option<Arc<Room>>, outbox: Outbox) {
        let front = self.clone();
        let client = request.client.id;
        let is_lasting = request.client.lasts;
        let (handle, registration) = AbortHandle::new_pair();
        if is_lasting {
            self.in_flight.insert(client, request.id.clone(), handle);
        }
        // Boxed, or spawning would copy its kilobytes several times.
        self.requests.spawn(Box::pin(async move {
                        let id = request.id.clone();
            let is_modern = request.revision.is_modern();
            let mut record = CallRecord::default();
            let outcome = {
                // Pinned here, so that the futures around it do not each hold a copy.
                let answer = pin!(front.answer(&mut request, &outbox, &mut record));
                tokio::select! {
                    biased;
                    ended = Abortable::new(catch_panic(answer), registration) => match ended {
                        Ok(Ok(outcome)) => Some(outcome),
                        Ok(Err(panic)) => Some(Err(Error::new(format!("The node has failed: {panic}")))),
                        Err(_) if front.sessions.has_ended(client) => Some(Err(Error::new("The session has ended"))),
                        // A request that its client has cancelled gets no response.
                        Err(_) => None,
                    },
                    () = outbox.closed(), if !is_lasting && is_modern => None,
                    () = front.exiting.cancelled() => Some(Err(Error::new("The node has stopped before the request ended"))),
                }
            };
if is_lasting {
                front.in_flight.remove(client, id.clone());
            }
            let Some(outcome) = outcome else { return };
            record.answered(&outcome);
            let verdict = if is_modern { verdict(&outcome) } else { Verdict::Answered };
            let mut answer = Outgoing::response(Some(&id), &outcome, verdict);
            if !record.is_empty() {
                answer.records.push(record);
            }
            // These may be parts of the request's buffer.
            drop((request, id, outcome, room));
            outbox.send(answer).await.ok();
        }));
    }
}

/// If the request is a legacy `initialize`, starts the session from it.
fn apply_handshake(mut request: Request, session: &mut Session) -> Result<(Request, Accepted), Error> {
    if request.method != "initialize" || request.revision.is_modern() {
        return Ok((request, Accepted::Answering));
    }
    session.initialize(&request.params)?;
    request.revision = session.revision;
    Ok((request, Accepted::Initializing))
}

fn verdict(outcome: &Result<Object, Error>) -> Verdict {
    match outcome.as_ref().map_err(|error| error.code) {
        Err(code::METHOD_NOT_FOUND) => Verdict::UnknownMethod,
        Err(code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION) => {
            Verdict::Malformed
        }
        _ => Verdict::Answered,
    }
}
