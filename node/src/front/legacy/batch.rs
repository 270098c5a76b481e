//! The answer to a batch of revision 2025-03-26.

use hivemesh_addon_sdk::{Error, code, guarded_bytes};
use tokio::sync::mpsc;

use crate::front::{Outbox, Outgoing, Verdict};
use crate::memory::{Account, SMALL};

/// Passes a batch's notifications on as they come, and its responses as one array of at most `--max-message`.
pub async fn gather(mut answers: mpsc::Receiver<Outgoing>, outbox: Outbox, account: Account) {
    let (mut text, mut records, mut room) = (Vec::new(), Vec::new(), None);
    while let Some(mut message) = answers.recv().await {
        if message.verdict.is_none() {
            outbox.send(message).await.ok();
            continue;
        }
        let mut own_records = std::mem::take(&mut message.records);
        if text.len() + message.len() > account.max_message() {
            let why = "The request has run, but the batch has no room for its answer (--max-message)";
            let refusal = Err(Error::coded(code::OVERLOADED, why));
            own_records.iter_mut().for_each(|record| record.answered(&refusal));
            message = Outgoing::response(message.id().as_ref(), &refusal, Verdict::Answered);
        }
        if room.is_none() && text.len() + message.len() > SMALL {
            room = Some(account.reserve(account.max_message()).await);
        }
        text.push(if text.is_empty() { b'[' } else { b',' });
        message.append_to(&mut text);
        records.append(&mut own_records);
    }
    if text.is_empty() {
        return;
    }
    text.push(b']');
    if let Some(room) = &mut room {
        room.shrink_to(text.len());
    }
    let mut answer = Outgoing::message(guarded_bytes(text.into(), room));
    answer.verdict = Some(Verdict::Answered);
    answer.records = records;
    outbox.send(answer).await.ok();
}
