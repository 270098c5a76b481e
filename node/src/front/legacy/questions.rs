//! Asks a legacy client an addon's questions, as requests on the call's stream. A question's id names the front
//! that waits, so an answer that reaches another front takes one hop.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures_util::future::try_join_all;
use hivemesh_addon_sdk::{Call, ClientId, Error, Json, Object, Result};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, sleep_until};

use crate::front::relay::Relay;
use crate::front::{Front, Outbox, Outgoing, send};
use crate::mcp::{self, ANSWER_ERROR, Message};
use crate::private::nonce;
use crate::router::{Continuation, ended};
use crate::wait::when;

/// The pause before calling an addon again that has asked nothing.
const EMPTY_ROUND_PAUSE: Duration = Duration::from_millis(100);

/// A question's id is this many hexadecimal digits, `@` and the name of its front.
const NONCE_DIGITS: usize = 32;
/// Each may take a request to another front.
const MAX_FAILED_PER_MESSAGE: usize = 1024;

/// The questions that wait for an answer.
#[derive(Default)]
pub struct PendingQuestions {
    senders: DashMap<QuestionKey, oneshot::Sender<Json>>,
    asked: Notify,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct QuestionKey {
    client: ClientId,
    id: String,
}

impl PendingQuestions {
    pub fn answer(&self, client: ClientId, id: String, answer: Json) {
        if let Some((_, sender)) = self.senders.remove(&QuestionKey { client, id }) {
            sender.send(answer).ok();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.senders.is_empty()
    }

    /// Returns once any question is pending.
    pub async fn wait_for_any(&self) {
        let asked = self.asked.notified();
        if self.is_empty() {
            asked.await;
        }
    }

    /// Fails the questions of a client that can no longer answer.
    pub fn abandon_all(&self, client: ClientId) {
        self.senders.retain(|key, _| key.client != client);
    }
}

/// Withdraws a question that is dropped unanswered, so that the client can close its form.
struct QuestionGuard<'a> {
    questions: &'a PendingQuestions,
    key: QuestionKey,
    outbox: &'a Outbox,
}

impl Drop for QuestionGuard<'_> {
    fn drop(&mut self) {
        if self.questions.senders.remove(&self.key).is_some() {
            let params = Object::new().with("requestId", Json::of(&self.key.id));
            let text = mcp::notification("notifications/cancelled", &params);
            self.outbox.try_send(Outgoing::message(text)).ok();
        }
    }
}

/// The ids of questions in a text that need not be JSON. No client's own ids have their form.
pub fn question_ids(text: &[u8]) -> impl Iterator<Item = Json> {
    const KEY: &[u8] = br#""id""#;
    let id_at = |at: usize| {
        let value = text[at + KEY.len()..].trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
        let (nonce, rest) = value.strip_prefix(b"\"")?.split_at_checked(NONCE_DIGITS)?;
        if !rest.starts_with(b"@") || !nonce.iter().all(u8::is_ascii_hexdigit) {
            return None;
        }
        serde_json::Deserializer::from_slice(value).into_iter::<Json>().next()?.ok()
    };
    memchr::memmem::find_iter(text, KEY).filter_map(id_at).take(MAX_FAILED_PER_MESSAGE)
}

/// The error that a question gets in place of an answer that the front has refused.
pub fn unreadable_answer(refusal: &Error) -> Error {
    Error::new(format!("The client's answer cannot be read: {}", refusal.message))
}

impl Front {
    /// The client's answers, by the keys of the questions.
    pub(in crate::front) async fn ask(
        &self,
        questions: &Object,
        next: &Continuation,
        call: &Call,
        outbox: &Outbox,
    ) -> Result<Json> {
        let each = questions.iter().map(async |(key, question)| {
            let answer = self.ask_one(question, call.client.id, outbox).await?;
            // A parked call's server is owed the error. Any other addon expects only results.
            if !next.parked
                && let Some(error) = answer.object().and_then(|mut answer| answer.remove(ANSWER_ERROR))
            {
                return Err(Error::new(format!(
                    "The client refused a question: {}",
                    Message::error_from(&error)
                )));
            }
            Ok((key.into_owned(), answer))
        });
        let all = try_join_all(each.collect::<Vec<_>>());
        if questions.is_empty() {
            sleep(EMPTY_ROUND_PAUSE).await;
        }
        let answers = tokio::select! {
            biased;
            () = when(call.deadline.map(sleep_until)) => return Err(ended(format!("{} timed out waiting for the client's answer", next.addon))),
            answers = all => answers?,
        };

        Ok(answers.into_iter().collect::<Object>().into())
    }

    async fn ask_one(&self, question: &Json, client: ClientId, outbox: &Outbox) -> Result<Json> {
        let question = question.object().unwrap_or_default();
        let mut params = question.get("params").and_then(Json::object).unwrap_or_default();
        let id = format!("{:0NONCE_DIGITS$x}@{}", nonce(), self.router.cluster.node);
        if params.string("mode").as_deref() == Some("url") && params.get("elicitationId").is_none() {
            params.set("elicitationId", Json::of(&id));
        }
        let text = mcp::request(&Json::of(&id), &question.string("method").unwrap_or_default(), &params);
        let (sender, answered) = oneshot::channel();
        let guard = QuestionGuard { questions: &self.questions, key: QuestionKey { client, id }, outbox };
        self.questions.senders.insert(guard.key.clone(), sender);
        self.questions.asked.notify_waiters();
        let gone = || Error::new("The client has gone without answering a question");
        if self.sessions.has_ended(client) || outbox.is_closed() {
            return Err(gone());
        }
        send(outbox, text).await;
        answered.await.map_err(|_| gone())
    }

    /// Fails the questions that a refused message answers, so that their calls do not wait for a timeout.
    /// `text` is the message, or what was kept of it.
    pub(in crate::front) fn fail_questions(self: &Arc<Self>, client: ClientId, text: &[u8], refusal: &Error) {
        for id in question_ids(text) {
            self.route_answer(client, Some(id), Err(unreadable_answer(refusal)));
        }
    }

    /// Takes a client's response to the front that asked.
    pub(in crate::front) fn route_answer(
        self: &Arc<Self>,
        client: ClientId,
        id: Option<Json>,
        outcome: Result<Object>,
    ) {
        let Some(id) = id.and_then(|id| id.parse::<String>().ok()) else { return };
        let answer: Json = match outcome {
            Ok(result) => result.into(),
            Err(error) => Object::new().with(ANSWER_ERROR, Message::error_object(&error)).into(),
        };
        let peer =
            id.split_once('@').and_then(|(_, front)| self.router.cluster.view().peers.get(front).cloned());
        match peer {
            Some(peer) => {
                let relay = Relay::Answer { client: client.0, id, answer };
                tokio::spawn(async move { peer.relay(Json::of(&relay)).await });
            }
            None => self.questions.answer(client, id, answer),
        }
    }
}
