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

    /// Removes a request that has its answer.
    pub fn finish(&mut self, id: u64) -> Option<Request> {
        let request = self.requests.remove(&id);
        if request.is_none() {
            self.cancelled.retain(|cancelled| cancelled.id != id);
        }
        request
    }

    /// Removes a request that nobody waits for any more, and returns whether it was unanswered.
    pub fn cancel(&mut self, id: u64) -> bool {
        let Some(request) = self.requests.remove(&id) else { return false };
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

    /// The id of the only request, if that is a call.
    pub fn only_call(&self) -> Option<u64> {
        let (id, request) = self.requests.first_key_value()?;
        if self.requests.len() == 1 && request.audience.is_some() { Some(*id) } else { None }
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
        let (inbound, _) = mpsc::unbounded_channel();
        pending.insert(id, Request { inbound, audience: Some(Audience::of(&call)), is_parked: false });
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
            pending.finish(id);
        }
    }
}
