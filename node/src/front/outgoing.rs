//! A message on its way to a client. A large result is not copied: it is written from the buffer that it was read
//! into, which holds its room in the budget until then.

use std::collections::VecDeque;

use bytes::Bytes;
use hivemesh_addon_sdk::{Json, Object, Result};
use tokio::sync::mpsc;

use crate::mcp::{self, lines};
use crate::memory::SMALL;
use crate::telemetry::audit::CallRecord;

/// The most that is handed to a transport at once, so that a message counts as delivered only near its end.
const MAX_CHUNK: usize = 256 << 10;

/// Sending waits for a slow client. It fails once the client has gone, which most senders need not know.
pub type Outbox = mpsc::Sender<Outgoing>;

pub async fn send(outbox: &Outbox, text: impl Into<Bytes>) {
    outbox.send(Outgoing::message(text)).await.ok();
}

pub struct Outgoing {
    /// What is left of the text.
    parts: VecDeque<Bytes>,
    /// Set on a request's last message.
    pub verdict: Option<Verdict>,
    /// Of the calls that it answers.
    pub records: Vec<CallRecord>,
}

/// How a request ended, for transports that say so outside the message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Answered,
    Malformed,
    UnknownMethod,
}

impl Outgoing {
    /// A notification, or a request of the front's.
    pub fn message(text: impl Into<Bytes>) -> Self {
        Self { parts: [text.into()].into(), verdict: None, records: Vec::new() }
    }

    pub fn response(id: Option<&Json>, outcome: &Result<Object>, verdict: Verdict) -> Self {
        Self {
            parts: mcp::response_in_parts(id, outcome, SMALL / 2),
            verdict: Some(verdict),
            records: Vec::new(),
        }
    }

    /// The bytes that are left.
    pub fn len(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum()
    }

    /// The id of a response that has not begun to be written.
    pub fn id(&self) -> Option<Json> {
        lines::id_at_ends(self.parts.front()?, b"")
    }

    pub fn append_to(&self, text: &mut Vec<u8>) {
        for part in &self.parts {
            text.extend_from_slice(part);
        }
    }

    /// The next piece of the text. With the last, the message counts as delivered.
    pub fn next_chunk(&mut self) -> Option<Bytes> {
        let part = self.parts.front_mut()?;
        if part.len() > MAX_CHUNK {
            return Some(part.split_to(MAX_CHUNK));
        }
        if self.parts.len() == 1 {
            self.records.drain(..).for_each(CallRecord::delivered);
        }
        self.parts.pop_front()
    }
}

/// Turns messages into a stream of bytes in which each is on one line, between a prefix and a suffix.
pub struct Framer {
    prefix: &'static [u8],
    suffix: &'static [u8],
    /// The message that has been begun.
    current: Option<Outgoing>,
}

impl Framer {
    pub fn new(prefix: &'static [u8], suffix: &'static [u8]) -> Self {
        Self { prefix, suffix, current: None }
    }

    /// The next bytes to write: a piece of a large message, or as many small ones as `ready` has.
    pub fn next_chunk(&mut self, mut ready: impl FnMut() -> Option<Outgoing>) -> Option<Vec<u8>> {
        let mut chunk = Vec::new();
        while chunk.len() < SMALL / 2 {
            let message = match &mut self.current {
                Some(message) => message,
                None => {
                    let Some(message) = ready() else { break };
                    chunk.extend_from_slice(self.prefix);
                    self.current.insert(message)
                }
            };
            let start = chunk.len();
            chunk.extend_from_slice(&message.next_chunk().unwrap_or_default());
            lines::remove_line_breaks(&mut chunk[start..]);
            if message.parts.is_empty() {
                chunk.extend_from_slice(self.suffix);
                self.current = None;
            }
        }
        if chunk.is_empty() { None } else { Some(chunk) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(32))]

        #[test]
        fn messages_of_any_size_come_out_whole_and_each_on_one_line(sizes in prop::collection::vec(0..20u32, 0..6)) {
            let result = |size: &u32| {
                let value = Json::from_text(format!("[\r\n\"{}\"]", "x".repeat(1 << size))).unwrap();
                Ok(Object::new().with("a", value.clone()).with("b", Json::of(&1)).with("c", value))
            };
            let mut messages = sizes.iter().map(|size| Outgoing::response(None, &result(size), Verdict::Answered));
            let mut framer = Framer::new(b"<", b">\n");
            let written: Vec<u8> = std::iter::from_fn(|| framer.next_chunk(|| messages.next())).flatten().collect();
            let line = |size| format!("<{}>\n", String::from_utf8(mcp::response(None, &result(size))).unwrap().replace("\r\n", "  "));
            prop_assert!(written == sizes.iter().map(line).collect::<String>().as_bytes());
        }
    }
}
