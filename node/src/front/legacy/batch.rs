//! The answer to a batch of revision 2025-03-26.

use std::sync::Arc;

use hivemesh_addon_sdk::{Error, code, guarded_bytes};
use tokio::sync::{Semaphore, mpsc};

use crate::front::{Outbox, Outgoing, Verdict};
use crate::limits::Limits;
use crate::memory::SMALL;

/// Memory for the answers of batches. It is apart from the budget for results and is never waited for, because
/// a batch keeps what it has while it waits for its other results.
#[derive(Clone)]
pub struct Batches {
    free_bytes: Arc<Semaphore>,
    max_message: usize,
}

impl Batches {
    pub fn new(limits: &Limits) -> Self {
        Self { free_bytes: Arc::new(Semaphore::new(limits.max_buffered)), max_message: limits.max_message }
    }

    /// Passes a batch's notifications on as they come, and its responses as one array.
    pub async fn gather(self, mut answers: mpsc::Receiver<Outgoing>, outbox: Outbox) {
        let mut text = Vec::new();
        let mut records = Vec::new();
        let mut permits = Vec::new();
        while let Some(mut message) = answers.recv().await {
            if message.verdict.is_none() {
                outbox.send(message).await.ok();
                continue;
            }
            let mut own_records = std::mem::take(&mut message.records);
            let mut exceeded_limit = None;
            if text.len() + message.len() > self.max_message {
                exceeded_limit = Some("--max-message");
            } else if text.len() + message.len() > SMALL {
                match self.free_bytes.clone().try_acquire_many_owned(message.len() as u32) {
                    Ok(permit) => permits.push(permit),
                    Err(_) => exceeded_limit = Some("--max-buffered"),
                }
            }
            if let Some(flag) = exceeded_limit {
                let why = format!("The request has run, but the batch has no room for its answer ({flag})");
                let refusal = Err(Error::coded(code::OVERLOADED, why));
                for record in &mut own_records {
                    record.answered(&refusal);
                }
                message = Outgoing::response(message.id().as_ref(), &refusal, Verdict::Answered);
            }
            text.push(if text.is_empty() { b'[' } else { b',' });
            message.append_to(&mut text);
            records.append(&mut own_records);
        }
        if text.is_empty() {
            return;
        }
        text.push(b']');
        let mut answer = Outgoing::message(guarded_bytes(text.into(), permits));
        answer.verdict = Some(Verdict::Answered);
        answer.records = records;
        outbox.send(answer).await.ok();
    }
}
