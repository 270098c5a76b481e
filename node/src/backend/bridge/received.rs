//! What a line from a server is. Many servers log to their standard output, and some send broken JSON.

use bytes::Bytes;
use hivemesh_addon_sdk::{Json, Object, Result};
use memchr::memmem;

use crate::mcp::Message;
use crate::mcp::lines::{id_at_ends, member_at_ends};

#[derive(Debug, PartialEq)]
pub enum Received {
    Message(Message),
    /// It may be an answer, or a log line that quotes one of the bridge's own replies.
    ResponseAfterText {
        id: Option<Json>,
        outcome: Result<Object>,
    },
    /// An answer that cannot be used, with its id if that can be found.
    BrokenAnswer {
        id: Option<Json>,
        problem: String,
    },
    /// Some other message that cannot be used. It may hold a caller's data, so it is not logged.
    BrokenMessage {
        problem: String,
    },
    /// No message, but a line for the log.
    Text(Bytes),
}

impl Received {
    pub fn read(text: Bytes) -> Self {
        let invalid = match Message::parse(&text) {
            Ok(message) => return Self::Message(message),
            Err(invalid) => invalid,
        };
        let has_version = memmem::find(&text, br#""jsonrpc""#).is_some();
        let start = memmem::find(&text, br#"{"jsonrpc""#).or_else(|| memchr::memchr(b'{', &text));
        let Some(start) = start.filter(|_| has_version) else { return Self::Text(text) };
        let is_alone = text[..start].trim_ascii().is_empty();
        match Message::parse(&String::from_utf8_lossy(&text[start..]).into_owned().into()) {
            Ok(message) if is_alone => Self::Message(message),
            Ok(Message::Response { id, outcome }) => Self::ResponseAfterText { id, outcome },
            Err(_) if is_alone => {
                Self::broken(&text[start..], &text[start..], format!("is malformed: {}", invalid.error))
            }
            Err(own) if text.trim_ascii_end().ends_with(b"}") => {
                Self::broken(&text[start..], &text[start..], format!("is malformed: {}", own.error))
            }
            // After other text, a request is most likely one of the bridge's own, in a log line.
            _ => Self::BrokenMessage { problem: "is in a line with other text".to_owned() },
        }
    }

    /// A message of which only the ends can be trusted.
    pub fn broken(head: &[u8], tail: &[u8], problem: String) -> Self {
        if member_at_ends("method", head, tail).is_some() {
            return Self::BrokenMessage { problem };
        }
        Self::BrokenAnswer { id: id_at_ends(head, tail), problem }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &'static [u8]) -> Received {
        Received::read(text.into())
    }

    #[test]
    fn an_answer_with_invalid_utf8_or_after_other_text_is_read() {
        let clean = read("{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"a\":\"caf\u{fffd}\"}}".as_bytes());
        assert_eq!(read(b"{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"a\":\"caf\xe9\"}}"), clean);
        let Received::Message(Message::Response { id, outcome }) = clean else { panic!("{clean:?}") };
        assert_eq!(
            read(b"at {1}...{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"a\":\"caf\xe9\"}}"),
            Received::ResponseAfterText { id, outcome }
        );
    }

    #[test]
    fn a_broken_answer_keeps_its_id() {
        for text in [
            &br#"{"jsonrpc":"2.0","id":7,"result":{"mean":NaN}}"#[..],
            br#"{"result":{"id":8,"mean":NaN},"id":7,"jsonrpc":"2.0"}"#,
            br#"{"jsonrpc":"2.0","id":7,"result":{"cut":"sho"#,
            br#"{"jsonrpc":"2.0","id":7,"result":[]}"#,
            br#"working...{"jsonrpc":"2.0","id":7,"result":{"mean":NaN}}"#,
        ] {
            assert!(matches!(read(text), Received::BrokenAnswer { id: Some(id), .. } if id == Json::of(&7)));
        }
    }

    #[test]
    fn a_log_line_or_a_broken_request_answers_nothing() {
        assert!(matches!(read(br#"{"level":"info","id":1}"#), Received::Text(_)));
        for text in [
            &br#"got {"jsonrpc":"2.0","id":1,"method":"tools/call"}"#[..],
            br#"sending {"jsonrpc":"2.0","id":1,"result":{"cut"#,
            br#"{"jsonrpc":"2.0","id":1,"method":"roots/list","params":{"a":NaN}}"#,
        ] {
            assert!(matches!(read(text), Received::BrokenMessage { .. }));
        }
    }
}
