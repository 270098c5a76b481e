//! A legacy server asks its questions in the middle of a request. The request is parked here while the
//! question goes out as `input_required`, and the next round takes it up again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::{Call, Error, InputRequired, Json, Object, Reply, Result};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::inbox::unanswerable;
use super::link::{Exchange, Link};
use super::pending::Question;
use crate::mcp::{ANSWER_ERROR, Message};

const KEY: &str = "question";

pub struct Parking {
    link: Link,
    timeout: Duration,
    max_calls: usize,
    calls: Arc<Mutex<HashMap<String, Parked>>>,
}

struct Parked {
    exchange: Exchange,
    question: OpenQuestion,
    _expiry: AbortOnDropHandle<()>,
}

/// A question that the server is owed an answer to. It gets an error if this is dropped.
struct OpenQuestion {
    link: Link,
    id: Json,
    request: Json,
    outcome: Result<Object>,
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        self.link.answer(&self.id, &self.outcome);
    }
}

/// What a round with a parked call's state leads to.
pub enum Resumed {
    Running(Exchange),
    /// The answer was left out, so the question stands.
    StillAsking(Reply),
}

fn ask(request: Json, ticket: String) -> Reply {
    let questions = Object::new().with(KEY, request);
    Reply::InputRequired(InputRequired { questions, state: Some(ticket), parked: true, rest: Object::new() })
}

impl Parking {
    pub fn new(link: Link, timeout: Duration, max_calls: usize) -> Self {
        Self { link, timeout, max_calls, calls: Arc::default() }
    }

    pub fn park(&self, exchange: Exchange, Question { id, method, params }: Question) -> Result<Reply> {
        let request = Object::new().with("method", Json::of(&method)).with("params", params).to_json();
        let question = OpenQuestion {
            link: self.link.clone(),
            id,
            request: request.clone(),
            outcome: Err(unanswerable()),
        };
        if self.calls.lock().len() >= self.max_calls {
            return Err(Error::new(format!(
                "{} calls already wait for their clients' answers (--max-parked)",
                self.max_calls
            )));
        }
        // The front seals it, so it need only differ from the tickets of earlier runs.
        let ticket = format!("{:032x}", fastrand::u128(..));
        let calls = Arc::downgrade(&self.calls);
        let expired = ticket.clone();
        let timeout = self.timeout;
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(timeout).await;
            if let Some(calls) = calls.upgrade() {
                let parked = calls.lock().remove(&expired);
                drop(parked);
            }
        }));
        self.link.inbox().park(exchange.id);
        self.calls.lock().insert(ticket.clone(), Parked { exchange, question, _expiry: expiry });
        Ok(ask(request, ticket))
    }

    pub fn resume(&self, ticket: &str, call: &Call) -> Result<Resumed> {
        let gone = || {
            Error::invalid_params(
                "The call that this `requestState` belongs to is over: call again without it",
            )
        };
        let Some(answer) =
            call.answers.as_ref().and_then(Json::object).and_then(|answers| answers.get(KEY)?.object())
        else {
            let request = self.calls.lock().get(ticket).ok_or_else(gone)?.question.request.clone();
            return Ok(Resumed::StillAsking(ask(request, ticket.to_owned())));
        };
        let Parked { exchange, mut question, .. } = self.calls.lock().remove(ticket).ok_or_else(gone)?;
        self.link.inbox().resume(exchange.id, call);
        question.outcome = match answer.get(ANSWER_ERROR) {
            Some(error) => Err(Message::error_from(error)),
            None => Ok(answer),
        };
        Ok(Resumed::Running(exchange))
    }

    pub fn is_empty(&self) -> bool {
        self.calls.lock().is_empty()
    }

    pub fn abandon(&self, ticket: &str) {
        let parked = self.calls.lock().remove(ticket);
        drop(parked);
    }
}
