//! Sorts what a server sends: each message goes to the request that it belongs to, and never to another client's.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use hivemesh_addon_sdk::{Call, ClientId, Delivery, Error, Event, Events, Json, Level, Object, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::backend::Context;
use crate::mcp::lines::{Line, id_at_ends};
use crate::mcp::{Message, meta};

/// For this long, a cancelled call may still be the one that speaks.
const AFTERLIFE: Duration = Duration::from_secs(5);
const MOST_UNSOLICITED: usize = 1024;

pub enum Inbound {
    Response(Result<Object>),
    Question(Question),
}

/// A request from a legacy server to its client.
pub struct Question {
    pub id: Json,
    pub method: String,
    pub params: Object,
}

/// The client that a request was made for.
pub struct Audience {
    client: ClientId,
    events: Events,
    log_level: Option<Level>,
}

impl Audience {
    pub fn of(call: &Call) -> Self {
        Self { client: call.client.id, events: call.events.clone(), log_level: call.log_level }
    }
}

struct Waiter {
    inbound: mpsc::UnboundedSender<Inbound>,
    audience: Option<Audience>,
    is_parked: bool,
}

#[derive(Default)]
struct Requests {
    waiters: BTreeMap<u64, Waiter>,
    cancelled: VecDeque<(u64, ClientId, Instant)>,
}

pub struct Inbox {
    context: Context,
    requests: Mutex<Requests>,
    /// Messages that belong to no request.
    unsolicited: mpsc::Sender<Message>,
    /// Why the connection has ended.
    ended: watch::Sender<Option<String>>,
}

pub fn unanswerable() -> Error {
    Error::new("hivemesh cannot tell which client this request is for, or that client has gone")
}

impl Inbox {
    pub fn new(context: Context) -> (Self, mpsc::Receiver<Message>) {
        let (unsolicited, receiver) = mpsc::channel(MOST_UNSOLICITED);
        (Self { context, requests: Mutex::default(), unsolicited, ended: watch::Sender::new(None) }, receiver)
    }

    pub fn max_message(&self) -> usize {
        self.context.node.limits.max_message
    }

    pub fn expect(&self, id: u64, audience: Option<Audience>) -> Result<mpsc::UnboundedReceiver<Inbound>> {
        let mut requests = self.requests.lock();
        if let Some(cause) = self.cause_of_end() {
            return Err(Error::new(cause).with_delivery(Delivery::Early));
        }
        let (inbound, receiver) = mpsc::unbounded_channel();
        requests.waiters.insert(id, Waiter { inbound, audience, is_parked: false });
        Ok(receiver)
    }

    /// Marks a request as parked, or with a `call`, as taken up again by that one.
    pub fn hand_over(&self, id: u64, call: Option<&Call>) {
        if let Some(waiter) = self.requests.lock().waiters.get_mut(&id) {
            waiter.is_parked = call.is_none();
            waiter.audience = call.map(Audience::of).or(waiter.audience.take());
        }
    }

    /// Returns whether the request was still unanswered.
    pub fn forget(&self, id: u64) -> bool {
        let mut requests = self.requests.lock();
        let Some(waiter) = requests.waiters.remove(&id) else { return false };
        while requests.cancelled.pop_front_if(|(.., at)| at.elapsed() > AFTERLIFE).is_some() {}
        requests.cancelled.extend(waiter.audience.map(|audience| (id, audience.client, Instant::now())));
        true
    }

    pub fn awaits(&self, id: u64) -> bool {
        self.requests.lock().waiters.contains_key(&id)
    }

    pub fn respond(&self, id: u64, outcome: Result<Object>) {
        let outcome = outcome
            .map_err(|error| Error { message: self.context.output.secrets.hide(&error.message), ..error });
        let mut requests = self.requests.lock();
        match requests.waiters.remove(&id) {
            Some(waiter) => drop(waiter.inbound.send(Inbound::Response(outcome))),
            None => requests.cancelled.retain(|(cancelled, ..)| *cancelled != id),
        }
    }

    /// Takes no more requests. The session's owner starts over.
    pub fn end(&self, cause: &str) {
        self.ended
            .send_if_modified(|ended| ended.is_none().then(|| *ended = Some(cause.to_owned())).is_some());
    }

    /// Like [`Inbox::end`], when no answer can come any more either.
    pub fn break_off(&self, cause: &str) {
        let mut requests = self.requests.lock();
        self.end(cause);
        for waiter in std::mem::take(&mut requests.waiters).into_values() {
            waiter.inbound.send(Inbound::Response(Err(Error::new(cause).with_delivery(Delivery::Lost)))).ok();
        }
    }

    pub fn cause_of_end(&self) -> Option<String> {
        self.ended.borrow().clone()
    }

    pub async fn ended(&self) -> String {
        self.ended
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|it| it.clone())
            .unwrap_or_default()
    }

    /// Takes in one message. `origin` is the request on whose stream it came, if the transport knows.
    pub async fn deliver(&self, line: Line, origin: Option<u64>) {
        let text = match line {
            Line::Whole(text) => text,
            Line::TooLong { head, tail } => {
                return self.refuse(origin.or_else(|| number(&id_at_ends(&head, &tail)?)));
            }
        };
        let batch = Message::batch(&text);
        for text in batch.as_deref().unwrap_or(std::slice::from_ref(&text)) {
            match Message::parse(text) {
                Ok(message) => {
                    if let Some(message) = self.sort(message, origin) {
                        self.unsolicited.send(message).await.ok();
                    }
                }
                Err(invalid) => match invalid.id.as_ref().and_then(number).filter(|_| is_versioned(text)) {
                    Some(id) => self.respond(
                        id,
                        Err(Error::new(format!("the server's answer is malformed: {}", invalid.error))),
                    ),
                    // Many servers log to their standard output.
                    None => self.context.output.add(text),
                },
            }
        }
    }

    fn refuse(&self, id: Option<u64>) {
        let problem = format!(
            "the server sent a message over the limit of {} bytes (--max-message)",
            self.max_message()
        );
        match id {
            Some(id) => self.respond(id, Err(Error::new(problem))),
            None => self.context.output.add(problem.as_bytes()),
        }
    }

    /// Returns the message if it belongs to no request.
    fn sort(&self, message: Message, origin: Option<u64>) -> Option<Message> {
        match message {
            Message::Response { id, outcome } => {
                self.respond(id.as_ref().and_then(number).or(origin)?, outcome)
            }
            Message::Notification { method, mut params } if method == "notifications/progress" => {
                let id = number(&params.remove(meta::PROGRESS_TOKEN)?)?;
                self.requests
                    .lock()
                    .waiters
                    .get(&id)?
                    .audience
                    .as_ref()?
                    .events
                    .send(Event::Progress(params));
            }
            Message::Notification { method, params } if method == "notifications/message" => {
                let requests = self.requests.lock();
                let audience = requests.cause(origin)?.audience.as_ref()?;
                if params.get("level")?.parse::<Level>().ok()? >= audience.log_level? {
                    audience.events.send(Event::Log(params));
                }
            }
            Message::Request { id, method, params } if method != "ping" => {
                match self.requests.lock().cause(origin) {
                    Some(waiter) => {
                        drop(waiter.inbound.send(Inbound::Question(Question { id, method, params })))
                    }
                    None => return Some(Message::Request { id, method, params }),
                }
            }
            message => return Some(message),
        }
        None
    }
}

impl Requests {
    /// The call that a question or a log line is about. Where the transport does not say, it is known only if
    /// every call that the server may be working on is one client's.
    fn cause(&self, origin: Option<u64>) -> Option<&Waiter> {
        if let Some(origin) = origin {
            return self.waiters.get(&origin).filter(|waiter| waiter.audience.is_some());
        }
        let calls =
            || self.waiters.values().filter_map(|waiter| Some((waiter, waiter.audience.as_ref()?.client)));
        let (waiter, client) = calls().rev().min_by_key(|(waiter, _)| waiter.is_parked)?;
        let cancelled =
            self.cancelled.iter().filter(|(.., at)| at.elapsed() <= AFTERLIFE).map(|(_, client, _)| *client);
        calls().map(|(_, client)| client).chain(cancelled).all(|other| other == client).then_some(waiter)
    }
}

/// One of our ids. Some servers hand it back as a string.
fn number(id: &Json) -> Option<u64> {
    id.parse().ok().or_else(|| id.string()?.parse().ok())
}

/// Tells a malformed message from a log line that is JSON and has an `id`.
fn is_versioned(text: &bytes::Bytes) -> bool {
    Object::from_text(text)
        .is_ok_and(|members| members.get("jsonrpc").is_some() && members.get("method").is_none())
}
