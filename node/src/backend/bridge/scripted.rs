//! A server in memory, whose behaviour a test sets for each session.
//!
//! Its tool `hold` never answers, `ask` answers once its question has a reply, and any other tool answers at once.
//! A result names the session that gave it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hivemesh_addon_sdk::{Value, json};
use http::StatusCode;
use parking_lot::Mutex;

use super::error::RequestError;
use super::inbox::Inbox;
use super::link::{Outgoing, Sending, Transport};
use crate::mcp::lines::Line;

#[derive(Clone, Copy, Debug, Default)]
pub enum Behaviour {
    #[default]
    Answers,
    /// Like `Answers`, and accepts `server/discover`.
    AnswersAsModern,
    Silent,
    Unreachable,
    /// Answers every message with this HTTP status.
    Refuses(u16),
    /// Answers only the next so many messages with this HTTP status.
    RefusesNext {
        status: u16,
        count: usize,
    },
}

#[derive(Default)]
pub struct ScriptedServer {
    for_new_sessions: Mutex<Behaviour>,
    sessions: Mutex<Vec<Arc<ScriptedSession>>>,
}

pub struct ScriptedSession {
    number: usize,
    inbox: Arc<Inbox>,
    state: Mutex<SessionState>,
}

#[derive(Default)]
struct SessionState {
    behaviour: Behaviour,
    received: Vec<Value>,
    is_closed: bool,
}

impl ScriptedServer {
    pub fn connect(&self, inbox: Arc<Inbox>) -> Box<dyn Transport> {
        let mut sessions = self.sessions.lock();
        let state = SessionState { behaviour: *self.for_new_sessions.lock(), ..SessionState::default() };
        let session = Arc::new(ScriptedSession { number: sessions.len(), inbox, state: Mutex::new(state) });
        sessions.push(session.clone());
        Box::new(session)
    }

    /// Sets the behaviour of every session, future ones included.
    pub fn set(&self, behaviour: Behaviour) {
        self.set_for_new_sessions(behaviour);
        for session in self.sessions.lock().iter() {
            session.set(behaviour);
        }
    }

    pub fn set_for_new_sessions(&self, behaviour: Behaviour) {
        *self.for_new_sessions.lock() = behaviour;
    }

    /// Sessions are numbered from 0, in the order of the attempts to open them.
    pub fn session(&self, number: usize) -> Arc<ScriptedSession> {
        self.sessions.lock()[number].clone()
    }

    pub fn session_count(&self) -> usize {
        self.sessions.lock().len()
    }
}

impl ScriptedSession {
    pub fn set(&self, behaviour: Behaviour) {
        self.state.lock().behaviour = behaviour;
    }

    pub fn exit(&self) {
        self.inbox.fail_all("it exited");
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// How many messages with `method` the bridge has sent.
    pub fn count(&self, method: &str) -> usize {
        self.state.lock().received.iter().filter(|message| message["method"] == method).count()
    }

    /// The bridge's replies to this session's questions.
    pub fn replies(&self) -> Vec<Value> {
        self.state.lock().received.iter().filter(|message| message["method"].is_null()).cloned().collect()
    }

    fn receive(&self, message: Value) -> Result<Option<Value>, RequestError> {
        let refusal =
            |status| RequestError::Status { status: StatusCode::from_u16(status).unwrap(), error: None };
        let mut state = self.state.lock();
        state.received.push(message.clone());
        match &mut state.behaviour {
            Behaviour::Answers | Behaviour::RefusesNext { count: 0, .. } => Ok(self.answer(&message)),
            Behaviour::AnswersAsModern if message["method"] == "server/discover" => Ok(Some(
                json!({"jsonrpc": "2.0", "id": message["id"], "result": {"supportedVersions": ["2026-07-28"]}}),
            )),
            Behaviour::AnswersAsModern => Ok(self.answer(&message)),
            Behaviour::Silent => Ok(None),
            Behaviour::Unreachable => Err(RequestError::Unreachable("it cannot be reached".to_owned())),
            Behaviour::Refuses(status) => Err(refusal(*status)),
            Behaviour::RefusesNext { status, count } => {
                *count -= 1;
                Err(refusal(*status))
            }
        }
    }

    /// A question has the id of its call, so the reply to it names the call to answer.
    fn answer(&self, message: &Value) -> Option<Value> {
        let id = message.get("id")?;
        let result = match (message["method"].as_str(), message["params"]["name"].as_str()) {
            (Some("initialize"), _) => {
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
            }
            (_, Some("hold")) => return None,
            (_, Some("ask")) => {
                return Some(
                    json!({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": {}}),
                );
            }
            _ => json!({"session": self.number}),
        };
        Some(json!({"jsonrpc": "2.0", "id": id, "result": result}))
    }
}

impl Transport for Arc<ScriptedSession> {
    fn send(&self, message: Outgoing) -> Option<Sending> {
        let answer = self.receive(serde_json::from_slice(&message.text).unwrap());
        let inbox = self.inbox.clone();
        Some(Box::pin(async move {
            if let Some(answer) = answer? {
                inbox.deliver(Line::Whole(answer.to_string().into()), None).await;
            }
            Ok(())
        }))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.state.lock().is_closed = true;
        Box::pin(async {})
    }
}
