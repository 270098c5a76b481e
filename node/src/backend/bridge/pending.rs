//! The requests that a server has not answered yet, and which of them a message that names none is about.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::{Call, Events, Json, Level, Object};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::error::RequestError;
use crate::mcp::ClientKey;

/// How long after a cancellation a server's message is still attributed to that call.
const CANCEL_GRACE: Duration = Duration::from_secs(5);
const MAX_REMEMBERED_UNANSWERED: usize = 256;

pub enum Inbound {
    Response(Result<Object, RequestError>),
    Question(Question),
}

/// A request from a legacy server to its client.
pub struct Question {
    pub id: Json,
    pub method: String,
    pub params: Object,
}

/// The client's call that a request was made for.
pub struct Audience {
    client: ClientKey,
    deadline: Option<Instant>,
    pub events: Events,
    pub log_level: Option<Level>,
}

impl Audience {
    pub fn of(call: &Call) -> Self {
        Self {
            client: ClientKey::of(&call.client),
            deadline: call.deadline,
            events: call.events.clone(),
            log_level: call.log_level,
        }
    }
}

pub struct Request {
    pub inbound: mpsc::UnboundedSender<Inbound>,
    /// `None` for a request of the bridge's own.
    pub audience: Option<Audience>,
    pub is_parked: bool,
    /// It stays open for notifications, so no answer is expected.
    pub is_subscription: bool,
}

impl Request {
    pub fn respond(self, outcome: Result<Object, RequestError>) {
        self.inbound.send(Inbound::Response(outcome)).ok();
    }
}

/// An answer with no id. It is for one of the requests that were open when it came.
struct Unmatched {
    /// The newest of those requests.
    newest_id: u64,
    error: RequestError,
}

struct Cancelled {
    id: u64,
    client: ClientKey,
    at: Instant,
}

/// Whose calls a session has had. All anonymous clients are one caller.
#[derive(Default)]
enum Served {
    #[default]
    Nobody,
    OneCaller(Option<Arc<str>>),
    SeveralCallers,
}

#[derive(Default)]
pub struct Pending {
    requests: BTreeMap<u64, Request>,
    cancelled: VecDeque<Cancelled>,
    /// The last requests that were cancelled or timed out, and that the server may still answer.
    unanswered: VecDeque<u64>,
    /// Oldest first.
    unmatched: Vec<Unmatched>,
    served: Served,
    /// The last deadline of a cancelled call. A server that ignores cancellations may work on it until then.
    busy_until: Option<Instant>,
}

impl Pending {
    pub fn insert(&mut self, id: u64, request: Request) {
        if let Some(audience) = &request.audience {
            let caller = audience.client.caller();
            match &self.served {
                Served::Nobody => self.served = Served::OneCaller(caller.cloned()),
                Served::OneCaller(earlier) if earlier.as_ref() != caller => {
                    self.served = Served::SeveralCallers
                }
                Served::OneCaller(_) | Served::SeveralCallers => {}
            }
        }
        self.requests.insert(id, request);
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Request> {
        self.requests.get_mut(&id)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Request> + use<> {
        std::mem::take(&mut self.requests).into_values()
    }

    /// Hands a request its answer.
    pub fn finish(&mut self, id: u64, outcome: Result<Object, RequestError>) {
        match self.requests.remove(&id) {
            Some(request) => {
                request.respond(outcome);
                self.fail_unmatched();
            }
            None => {
                self.cancelled.retain(|cancelled| cancelled.id != id);
                self.unanswered.retain(|unanswered| *unanswered != id);
            }
        }
    }

    /// Takes an answer that has no id. Its request gets `error` once every other that it could be for is answered.
    pub fn finish_unknown(&mut self, error: RequestError) {
        // It may be for a request that nobody waits for, and then no open one must fail.
        if !self.unanswered.is_empty() {
            return;
        }
        let newest_id = self.awaiting_answers().next_back();
        if let Some(newest_id) = newest_id {
            self.unmatched.push(Unmatched { newest_id, error });
            self.fail_unmatched();
        }
    }

    fn fail_unmatched(&mut self) {
        // The first `count` answers are for as many requests, so if no more than that are left, it is those.
        let is_decided = |count: &usize| {
            let newest_id = self.unmatched[count - 1].newest_id;
            self.awaiting_answers().nth(*count).is_none_or(|id| id > newest_id)
        };
        let Some(count) = (1..=self.unmatched.len()).rfind(is_decided) else { return };
        let Some(Unmatched { newest_id, error }) = self.unmatched.drain(..count).next_back() else { return };
        let is_left = |_: &u64, request: &mut Request| !request.is_subscription;
        for (_, request) in self.requests.extract_if(..=newest_id, is_left) {
            request.respond(Err(error.clone()));
        }
    }

    /// The ids of the requests that an answer can be for, oldest first.
    fn awaiting_answers(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.requests.iter().filter(|(_, request)| !request.is_subscription).map(|(id, _)| *id)
    }

    /// Removes a request that nobody waits for any more, and returns whether it was unanswered.
    pub fn cancel(&mut self, id: u64) -> bool {
        let Some(request) = self.requests.remove(&id) else { return false };
        if !request.is_subscription {
            self.unmatched.retain(|answer| answer.newest_id < id);
            self.unanswered.truncate(MAX_REMEMBERED_UNANSWERED - 1);
            self.unanswered.push_front(id);
        }
        if let Some(audience) = request.audience {
            while self.cancelled.pop_front_if(|cancelled| cancelled.at.elapsed() > CANCEL_GRACE).is_some() {}
            self.cancelled.push_back(Cancelled { id, client: audience.client, at: Instant::now() });
            self.busy_until = self.busy_until.max(audience.deadline);
        }
        true
    }

    pub fn has_calls(&self) -> bool {
        self.calls().next().is_some()
    }

    pub fn may_be_busy(&self) -> bool {
        self.has_calls() || self.busy_until.is_some_and(|until| until > Instant::now())
    }

    /// The call that a question is about. `origin` is the request on whose stream it came, if the transport knows.
    /// Otherwise it is the newest call, provided that every call that the server may be working on is one client's.
    pub fn asker(&self, origin: Option<u64>) -> Option<&Request> {
        if let Some(origin) = origin {
            return self.requests.get(&origin).filter(|request| request.audience.is_some());
        }
        let (request, audience) = self.calls().rev().min_by_key(|(request, _)| request.is_parked)?;
        let mut recently_cancelled = self.cancelled.iter().filter(|call| call.at.elapsed() <= CANCEL_GRACE);
        let is_single_client = self.calls().all(|(_, other)| other.client == audience.client)
            && recently_cancelled.all(|other| other.client == audience.client);
        if is_single_client { Some(request) } else { None }
    }

    /// Whom a log message is for. Unlike a question, one may be about a call that has ended, so a message that
    /// names no call goes to nobody once another caller has used the session.
    pub fn listener(&self, origin: Option<u64>) -> Option<&Audience> {
        if origin.is_none() && matches!(self.served, Served::SeveralCallers) {
            return None;
        }
        self.asker(origin)?.audience.as_ref()
    }

    fn calls(&self) -> impl DoubleEndedIterator<Item = (&Request, &Audience)> {
        self.requests.values().filter_map(|request| Some((request, request.audience.as_ref()?)))
    }
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::{Method, json};
    use tokio::time::advance;

    use super::*;

    fn begin(pending: &mut Pending, id: u64, caller: Option<&str>, program: &str) {
        let mut call = Call::new(Method::CallTool, "tool");
        call.client.caller = caller.map(Into::into);
        call.client.info = Some(json!({"name": program}).into());
        call.deadline = Some(Instant::now() + Duration::from_secs(60));
        let (inbound, _) = mpsc::unbounded_channel();
        let audience = Some(Audience::of(&call));
        pending.insert(id, Request { inbound, audience, is_parked: false, is_subscription: false });
    }

    fn with_calls(ids: impl IntoIterator<Item = u64>) -> Pending {
        let mut pending = Pending::default();
        for id in ids {
            begin(&mut pending, id, None, "editor");
        }
        pending
    }

    fn open_ids(pending: &Pending) -> Vec<u64> {
        pending.requests.keys().copied().collect()
    }

    #[test]
    fn answers_with_no_id_fail_the_calls_that_are_left_and_no_later_one() {
        let mut pending = with_calls(1..=4);
        pending.get_mut(1).unwrap().is_subscription = true;
        pending.finish_unknown(RequestError::answered("cut"));
        begin(&mut pending, 5, None, "editor");
        pending.finish_unknown(RequestError::answered("cut"));
        begin(&mut pending, 6, None, "editor");
        pending.finish(3, Ok(Object::new()));
        assert_eq!(open_ids(&pending), [1, 2, 4, 5, 6]);
        pending.finish(5, Ok(Object::new()));
        assert_eq!(open_ids(&pending), [1, 6]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_with_no_id_fails_no_call_if_it_may_be_for_one_that_was_cancelled_or_timed_out() {
        let mut pending = with_calls(1..=3);
        pending.finish_unknown(RequestError::answered("cut"));
        pending.cancel(1);
        pending.finish(2, Ok(Object::new()));
        advance(Duration::from_secs(3600)).await;
        pending.finish_unknown(RequestError::answered("cut"));
        assert_eq!(open_ids(&pending), [3]);

        pending.finish(1, Ok(Object::new()));
        pending.finish_unknown(RequestError::answered("cut"));
        assert!(open_ids(&pending).is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_question_has_no_asker_while_another_clients_call_runs_or_was_just_cancelled() {
        let mut pending = Pending::default();
        begin(&mut pending, 1, None, "editor");
        begin(&mut pending, 2, None, "editor");
        assert!(std::ptr::eq(pending.asker(None).unwrap(), &pending.requests[&2]));
        begin(&mut pending, 3, None, "terminal");
        assert!(pending.asker(None).is_none() && pending.asker(Some(3)).is_some());
        pending.cancel(3);
        assert!(pending.asker(None).is_none());
        advance(CANCEL_GRACE * 2).await;
        assert!(pending.asker(None).is_some());
    }

    #[test]
    fn a_log_message_that_names_no_call_goes_to_nobody_once_another_caller_has_called() {
        let mut pending = Pending::default();
        for (id, caller, is_delivered) in
            [(1, "ann", true), (2, "ann", true), (3, "bob", false), (4, "bob", false)]
        {
            begin(&mut pending, id, Some(caller), "editor");
            assert_eq!(pending.listener(None).is_some(), is_delivered);
            assert!(pending.listener(Some(id)).is_some());
            pending.finish(id, Ok(Object::new()));
        }
    }
}
