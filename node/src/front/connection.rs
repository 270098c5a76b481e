//! One client on one two-way stream: standard input and output, or the HTTP+SSE transport of 2024.

use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use futures_util::{Stream, StreamExt};
use hivemesh_addon_sdk::{ClientId, Error, code};
use tokio::sync::mpsc;

use super::accept::Accepted;
use super::legacy::session::Session;
use super::legacy::session_state::SessionChange;
use super::{Front, Outbox};
use crate::access::Caller;
use crate::mcp::lines::{Line, id_at_ends};
use crate::mcp::{Invalid, Revision};
use crate::memory::{Room, SMALL};

/// A line from the client, with its room if it has taken any yet.
pub struct Incoming {
    pub line: Line,
    pub room: Option<Room>,
}

/// The HTTP+SSE connections that this front holds, by their caller and the token in their POST address.
#[derive(Default)]
pub struct Connections {
    inboxes: DashMap<String, mpsc::Sender<Incoming>>,
}

impl Connections {
    pub fn insert(&self, connection: String, inbox: mpsc::Sender<Incoming>) {
        self.inboxes.insert(connection, inbox);
    }

    pub fn remove(&self, connection: &str) {
        self.inboxes.remove(connection);
    }

    /// Returns `false` if there is no such connection.
    pub async fn post(&self, connection: &str, message: Bytes, room: Option<Room>) -> bool {
        let Some(inbox) = self.inboxes.get(connection).map(|inbox| inbox.clone()) else { return false };
        inbox.send(Incoming { line: Line::Whole(message), room }).await.is_ok()
    }
}

impl Front {
    /// Serves until the input ends. Requests in flight then go on, and hold `outbox` open until they are answered.
    pub(super) async fn serve_connection(
        self: Arc<Self>,
        mut input: impl Stream<Item = Incoming> + Unpin,
        outbox: Outbox,
        caller: Arc<Caller>,
        local: bool,
    ) -> ClientId {
        let mut session = Session::stateless(Revision::LAST_LEGACY, caller);
        session.client.lasts = true;
        session.client.local = local;
        let id = session.client.id;
        let mut is_listening = false;
        // A session that has a subscriber is never evicted.
        let _subscriber = self.sessions.of(id).subscribe();
        while let Some(Incoming { line, room }) = input.next().await {
            let Some(caller) = self.access.renew(&session.caller).await else { break };
            session.caller = caller;
            let accepted = match line {
                Line::Whole(text) if text.trim_ascii().is_empty() => continue,
                Line::Whole(text) => {
                    let room = match room {
                        None if text.len() > SMALL => Some(self.room_for_line(&text, local).await),
                        room => room,
                    };
                    self.accept(&text, room, &mut session, None, outbox.clone())
                }
                Line::TooLong { head, tail } => {
                    let error = self.too_large();
                    self.fail_questions(id, &[&head[..], &tail].concat(), &error);
                    self.reject(Invalid { id: id_at_ends(&head, &tail), error }, outbox.clone())
                }
            };
            if accepted == Accepted::Initialized && !is_listening {
                is_listening = true;
                let front = self.clone();
                let session = session.clone();
                let outbox = outbox.clone();
                tokio::spawn(async move { front.listen_legacy(&session, &outbox).await });
            }
            // Lets the request start, so that a long script is not all admitted at once.
            tokio::task::consume_budget().await;
        }
        self.sessions.apply(id, SessionChange::End);
        self.questions.abandon_all(id);
        id
    }

    pub(super) fn too_large(&self) -> Error {
        let why = format!(
            "Invalid request: the message is over the limit of {} bytes (--max-message)",
            self.limits.max_message
        );
        Error::coded(code::INVALID_REQUEST, why)
    }
}
