//! Sorts what a server sends: each message goes to the request that it belongs to, and never to another client's.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use hivemesh_addon_sdk::{Call, Error, Event, Json, Level, Object, Value, code};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::error::RequestError;
use super::pending::{Audience, Inbound, Pending, Question, Request};
use super::received::{Parts, Problem, Received};
use super::subscriptions::LISTEN;
use crate::backend::Context;
use crate::mcp::lines::Line;
use crate::mcp::multiline::MAX_PAUSE;
use crate::mcp::{self, Message, meta};
use crate::memory::Intake;

const MAX_UNSOLICITED: usize = 1024;
const MAX_REMEMBERED_REPLIES: usize = 256;

pub struct Inbox {
    context: Context,
    pending: Mutex<Pending>,
    /// Messages that belong to no request.
    unsolicited: mpsc::Sender<Message>,
    /// Why the session has ended.
    ended: watch::Sender<Option<String>>,
    answers: AtomicU64,
    /// Fingerprints of the last replies to the server's own requests.
    replies: Mutex<VecDeque<u64>>,
    answer_cut_at: Mutex<Option<Instant>>,
}

pub fn unanswerable() -> Error {
    Error::new("hivemesh cannot tell which client this request is for, or that client has gone")
}

impl Inbox {
    pub fn new(context: Context) -> (Self, mpsc::Receiver<Message>) {
        let (unsolicited, receiver) = mpsc::channel(MAX_UNSOLICITED);
        let inbox = Self {
            context,
            pending: Mutex::default(),
            unsolicited,
            ended: watch::Sender::new(None),
            answers: AtomicU64::new(0),
            replies: Mutex::default(),
            answer_cut_at: Mutex::default(),
        };
        (inbox, receiver)
    }

    /// For reading one stream of the server's messages.
    pub fn intake(&self) -> Intake {
        Intake::new(self.context.results())
    }

    pub fn expect(
        &self,
        id: u64,
        method: &str,
        call: Option<&Call>,
    ) -> Result<mpsc::UnboundedReceiver<Inbound>, RequestError> {
        let mut pending = self.pending.lock();
        if let Some(cause) = self.cause_of_end() {
            return Err(RequestError::SessionEnded(cause));
        }
        let (inbound, receiver) = mpsc::unbounded_channel();
        let audience = call.map(Audience::of);
        pending
            .insert(id, Request { inbound, audience, is_parked: false, is_subscription: method == LISTEN });
        Ok(receiver)
    }

    pub fn park(&self, id: u64) {
        if let Some(request) = self.pending.lock().get_mut(id) {
            request.is_parked = true;
        }
    }

    /// `call` takes up a parked request.
    pub fn resume(&self, id: u64, call: &Call) {
        if let Some(request) = self.pending.lock().get_mut(id) {
            request.is_parked = false;
            request.audience = Some(Audience::of(call));
        }
    }

    /// Returns whether the request was still unanswered.
    pub fn cancel(&self, id: u64) -> bool {
        self.pending.lock().cancel(id)
    }

    pub fn is_pending(&self, id: u64) -> bool {
        self.pending.lock().get_mut(id).is_some()
    }

    pub fn has_calls(&self) -> bool {
        self.pending.lock().has_calls()
    }

    /// Whether the server may be working on a call, even one that has been cancelled.
    pub fn may_be_busy(&self) -> bool {
        self.pending.lock().may_be_busy()
    }

    /// How many responses the server has sent.
    pub fn answers(&self) -> u64 {
        self.answers.load(Relaxed)
    }

    pub fn respond(&self, id: u64, outcome: Result<Object, RequestError>) {
        self.pending.lock().finish(id, outcome);
    }

    /// Notes a reply to the server, so that a log line that quotes it is not taken for an answer with that id.
    pub fn note_reply(&self, id: &Json, outcome: &Result<Object, Error>) {
        let fingerprint = fingerprint(Some(id), outcome);
        let mut replies = self.replies.lock();
        replies.truncate(MAX_REMEMBERED_REPLIES - 1);
        replies.push_front(fingerprint);
    }

    /// Takes no more requests.
    pub fn end(&self, cause: &str) {
        self.ended.send_if_modified(|ended| {
            let is_first = ended.is_none();
            if is_first {
                *ended = Some(cause.to_owned());
            }
            is_first
        });
    }

    /// Like [`Inbox::end`], when no answer can come any more either.
    pub fn fail_all(&self, cause: &str) {
        let mut pending = self.pending.lock();
        self.end(cause);
        for request in pending.take_all() {
            request.respond(Err(RequestError::Lost(cause.to_owned())));
        }
    }

    pub fn cause_of_end(&self) -> Option<String> {
        self.ended.borrow().clone()
    }

    pub async fn ended(&self) -> String {
        self.ended.subscribe().wait_for(Option::is_some).await.ok();
        self.cause_of_end().unwrap_or_default()
    }

    /// Takes in one line. `origin` is the request on whose stream it came, if the transport knows.
    pub async fn deliver(&self, line: Line, origin: Option<u64>) {
        match line {
            Line::TooLong { head, tail } => {
                let limit = self.context.node.limits.max_message;
                self.receive(Received::broken(&head, &tail, Problem::TooLong { limit }), origin).await;
            }
            Line::Whole(text) => match Message::batch(&text) {
                None => self.receive_parts(text, origin).await,
                Some(batch) => {
                    for text in batch {
                        self.receive_parts(text, origin).await;
                    }
                }
            },
        }
    }

    async fn receive_parts(&self, text: Bytes, origin: Option<u64>) {
        let last_byte = text.trim_ascii_end().last().copied().unwrap_or(b' ');
        for received in Parts::of(text) {
            if !self.is_rest_of_cut_answer(&received, last_byte) {
                self.receive(received, origin).await;
            }
            // A line may have very many parts, and calls share this thread.
            tokio::task::consume_budget().await;
        }
    }

    /// A raw line break in a string cuts an answer. The lines after it are a caller's data, and not for the log.
    fn is_rest_of_cut_answer(&self, received: &Received, last_byte: u8) -> bool {
        match received {
            Received::BrokenAnswer { .. } if !b"{}[],:".contains(&last_byte) => {
                *self.answer_cut_at.lock() = Some(Instant::now());
                false
            }
            Received::Text(_) => {
                let mut cut_at = self.answer_cut_at.lock();
                let is_rest = cut_at.is_some_and(|time| time.elapsed() < MAX_PAUSE);
                if last_byte == b'}' {
                    *cut_at = None;
                }
                is_rest
            }
            _ => false,
        }
    }

    async fn receive(&self, received: Received, origin: Option<u64>) {
        let log_dropped = |problem: Problem| {
            self.context.output.add(format!("a message is dropped: it {problem}").as_bytes())
        };
        match received {
            Received::Message(Message::Response { id, outcome }) => self.on_response(id, outcome, origin),
            Received::ResponseAfterText { id, outcome } => {
                let is_quoted = {
                    let replies = self.replies.lock();
                    !replies.is_empty() && replies.contains(&fingerprint(id.as_ref(), &outcome))
                };
                if !is_quoted {
                    self.on_response(id, outcome, origin);
                }
            }
            Received::Message(Message::Notification { method, params })
                if method == "notifications/progress" =>
            {
                self.on_progress(params);
            }
            Received::Message(Message::Notification { method, params })
                if method == "notifications/message" =>
            {
                self.on_log(params, origin);
            }
            Received::Message(message) => {
                if let Some(unsolicited) = self.hand_to_asker(message, origin) {
                    Box::pin(self.unsolicited.send(unsolicited)).await.ok();
                }
            }
            Received::BrokenAnswer { id, has_outcome, problem } => {
                let error = RequestError::answered(problem.for_caller());
                match id.as_ref().and_then(number).or(origin) {
                    Some(id) => self.respond(id, Err(error)),
                    None => {
                        log_dropped(problem);
                        if id.is_none() && has_outcome {
                            self.pending.lock().finish_unknown(error);
                        }
                    }
                }
            }
            Received::BrokenMessage { problem } => log_dropped(problem),
            Received::Text(text) => self.context.output.add(&text),
        }
    }

    fn on_response(&self, id: Option<Json>, outcome: Result<Object, Error>, origin: Option<u64>) {
        self.answers.fetch_add(1, Relaxed);
        if let Some(id) = id.as_ref().and_then(number).or(origin) {
            return self.respond(id, outcome.map_err(RequestError::Answered));
        }
        // A server that cannot parse a request does not know its id.
        if outcome.is_err_and(|error| error.code == code::PARSE) {
            self.pending
                .lock()
                .finish_unknown(RequestError::answered("the server could not parse the request"));
        }
    }

    fn on_progress(&self, mut params: Object) {
        let Some(id) = params.remove(meta::PROGRESS_TOKEN).as_ref().and_then(number) else { return };
        if let Some(Request { audience: Some(audience), .. }) = self.pending.lock().get_mut(id) {
            audience.events.send(Event::Progress(params));
        }
    }

    fn on_log(&self, params: Object, origin: Option<u64>) {
        let Some(level) = params.get("level").and_then(|level| level.parse::<Level>().ok()) else { return };
        if let Some(audience) = self.pending.lock().listener(origin)
            && audience.log_level.is_some_and(|least| level >= least)
        {
            audience.events.send(Event::Log(params));
        }
    }

    /// Returns the message unless it is a question of a known call.
    fn hand_to_asker(&self, message: Message, origin: Option<u64>) -> Option<Message> {
        match (message, self.pending.lock().asker(origin)) {
            (Message::Request { id, method, params }, Some(asker)) if method != "ping" => {
                asker.inbound.send(Inbound::Question(Question { id, method, params })).ok();
                None
            }
            (message, _) => Some(message),
        }
    }
}

/// The same however the response is spaced or escaped.
fn fingerprint(id: Option<&Json>, outcome: &Result<Object, Error>) -> u64 {
    let response: Value = serde_json::from_slice(&mcp::response(id, outcome)).unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    response.hash(&mut hasher);
    hasher.finish()
}

/// One of our ids. Some servers hand it back as a string.
fn number(id: &Json) -> Option<u64> {
    id.parse().ok().or_else(|| id.string()?.parse().ok())
}
