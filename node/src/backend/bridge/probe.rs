//! Harmless requests that show whether a session works.

use std::time::Duration;

use hivemesh_addon_sdk::Object;
use tokio::time::timeout;

use super::error::RequestError;
use super::link::Link;
use super::session::Session;
use crate::backend::{Silence, Unresponsive};
use crate::mcp::List;

/// How long a ping may take before a list is asked for too.
const PING_TIMEOUT: Duration = Duration::from_secs(1);

impl Session {
    /// A quick probe. Silence counts as a failure.
    pub async fn probe(&self) -> Result<(), RequestError> {
        match timeout(Silence::ROUND, probe(&self.link)).await {
            Ok(outcome) => outcome,
            Err(_) => Err(lost(Unresponsive::ToHealthChecks(Silence::ROUND))),
        }
    }

    /// A probe that allows for a server that does one thing at a time. Such a server answers nothing during a
    /// call, for up to `call_timeout`, nor while it waits for a client's answer to its question.
    pub async fn check_health(&self, call_timeout: Duration) -> Result<(), RequestError> {
        let inbox = self.link.inbox();
        let answers_before = inbox.answers();
        let mut probe = std::pin::pin!(probe(&self.link));
        let mut silence = Silence::new(call_timeout);
        loop {
            if let Ok(outcome) = timeout(Silence::ROUND, &mut probe).await {
                return outcome;
            }
            if inbox.answers() != answers_before || self.has_parked_calls() {
                return Ok(());
            }
            silence.add_round(inbox.may_be_busy()).map_err(lost)?;
        }
    }
}

fn lost(cause: Unresponsive) -> RequestError {
    RequestError::Lost(cause.to_string())
}

/// Some servers ignore or refuse a ping, and any request may fail once, so a list is the second try.
async fn probe(link: &Link) -> Result<(), RequestError> {
    let mut ping =
        std::pin::pin!(is_answered(link, if link.is_modern() { "server/discover" } else { "ping" }));
    let list = is_answered(link, List::Tools.method());
    match timeout(PING_TIMEOUT, &mut ping).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(_)) => list.await,
        Err(_) => tokio::select! {
            Ok(()) = ping => Ok(()),
            outcome = list => outcome,
        },
    }
}

/// A JSON-RPC error shows that the server is there as well as a result does.
async fn is_answered(link: &Link, method: &str) -> Result<(), RequestError> {
    match link.ask(method, Object::new()).await {
        Ok(_) | Err(RequestError::Answered(_)) => Ok(()),
        // This is how a modern server says that it lacks the method.
        Err(error) if error.code() == Some(hivemesh_addon_sdk::code::METHOD_NOT_FOUND) => Ok(()),
        Err(error) => Err(error),
    }
}
