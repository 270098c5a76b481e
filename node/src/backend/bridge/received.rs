//! What a line from a server is. Many servers log to their standard output, and some send broken JSON.

use bytes::Bytes;
use hivemesh_addon_sdk::{Error, Json, Object, Result};
use memchr::memmem;
use serde::de::IgnoredAny;

use crate::mcp::Message;
use crate::mcp::lines::{id_at_ends, member_at_ends};

const MESSAGE_START: &[u8] = br#"{"jsonrpc""#;
/// The members with which the result of a call starts.
const RESULT_MEMBERS: [&str; 7] =
    ["content", "structuredContent", "isError", "contents", "messages", "resultType", "_meta"];

/// Why a message cannot be used. Its text quotes nothing of the message, so it may be logged.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("is over the limit of {limit} bytes (--max-message)")]
    TooLong { limit: usize },
    /// The parser's error may quote a value, so it is for the caller only.
    #[error("is malformed")]
    Malformed(Error),
    #[error("is in a line with other text")]
    AmongText,
    #[error("has no `jsonrpc` member, and may be a log line")]
    NoVersion,
}

impl Problem {
    /// The error message of the call whose answer has this problem.
    pub fn for_caller(&self) -> String {
        match self {
            Self::Malformed(error) => format!("the server's answer {self}: {error}"),
            _ => format!("the server's answer {self}"),
        }
    }
}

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
        /// It starts like an answer. With no id, that tells it from a notification that is cut before its `method`.
        has_outcome: bool,
        problem: Problem,
    },
    /// Some other message that cannot be used. It may hold a caller's data, so it is not logged.
    BrokenMessage {
        problem: Problem,
    },
    /// No message, but a line for the log.
    Text(Bytes),
}

/// The messages of one line, which has several if the server has left out a line end.
pub struct Parts {
    rest: Option<Bytes>,
    is_first: bool,
    is_after_text: bool,
}

impl Parts {
    pub fn of(line: Bytes) -> Self {
        Self { rest: Some(line), is_first: true, is_after_text: false }
    }
}

impl Iterator for Parts {
    type Item = Received;

    fn next(&mut self) -> Option<Received> {
        let mut text = self.rest.take()?;
        // Nearly every line is one valid message, and takes only this pass.
        if std::mem::take(&mut self.is_first)
            && let Ok(message) = Message::parse(&text)
        {
            return Some(Received::Message(message));
        }
        if let Some(end) = end_of_first_part(&text) {
            self.rest = Some(text.split_off(end));
        }
        match Received::read(text) {
            Received::Message(Message::Response { id, outcome }) if self.is_after_text => {
                Some(Received::ResponseAfterText { id, outcome })
            }
            message @ Received::Message(_) => Some(message),
            other => {
                self.is_after_text = true;
                Some(other)
            }
        }
    }
}

/// Where the first JSON object of `text` ends, if another follows it.
fn end_of_first_part(text: &[u8]) -> Option<usize> {
    let start = next_object(text)?;
    let mut values = serde_json::Deserializer::from_slice(&text[start..]).into_iter::<IgnoredAny>();
    if let Err(error) = values.next()? {
        return end_of_cut_message(text, start, &error);
    }
    let end = start + values.byte_offset();
    next_object(&text[end..])?;
    Some(end)
}

/// Where the message at `start` was cut, if its syntax error is the start of another message.
fn end_of_cut_message(text: &[u8], start: usize, error: &serde_json::Error) -> Option<usize> {
    if !error.is_syntax() || error.line() != 1 {
        return None;
    }
    let searched = text.len().min(start + error.column() + MESSAGE_START.len());
    let end = memmem::rfind(&text[..searched], MESSAGE_START).filter(|end| *end > start)?;
    let may_be_nested = matches!(text[..end].trim_ascii_end().last(), Some(b':' | b'[' | b','));
    if may_be_nested { None } else { Some(end) }
}

/// Where an object starts: at the start of `text`, or after other text if it is a message.
fn next_object(text: &[u8]) -> Option<usize> {
    if text.trim_ascii_start().starts_with(b"{") { Some(0) } else { memmem::find(text, MESSAGE_START) }
}

/// A `jsonrpc` inside the result of a valid object is not the message's own.
fn has_version(text: &Bytes) -> bool {
    if memmem::find(text, br#""jsonrpc""#).is_none() {
        return false;
    }
    match Object::from_text(text) {
        Ok(object) => object.get("jsonrpc").is_some() || object.get("result").is_none(),
        Err(_) => true,
    }
}

fn with_valid_utf8(text: &[u8]) -> Bytes {
    String::from_utf8_lossy(text).into_owned().into()
}

/// The first bytes of `text`, without white space.
fn compact_start(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(64).collect()
}

/// Whether text that is not JSON starts with `result`, or with `id` or `jsonrpc` and then `result` or `error`.
fn starts_like_answer(text: &[u8]) -> bool {
    let start = compact_start(text);
    if !start.starts_with(br#"{"id":"#) && !start.starts_with(MESSAGE_START) {
        return start.starts_with(br#"{"result":"#);
    }
    let Some(comma) = memchr::memchr(b',', &start) else { return false };
    let second_member = &start[comma + 1..];
    second_member.starts_with(br#""result":"#) || second_member.starts_with(br#""error":"#)
}

/// A log line may start with `result` too, but not with these members in it.
fn starts_like_mcp_result(text: &[u8]) -> bool {
    let start = compact_start(text);
    RESULT_MEMBERS.iter().any(|name| start.starts_with(format!(r#"{{"result":{{"{name}":"#).as_bytes()))
}

impl Received {
    fn read(text: Bytes) -> Self {
        let invalid = match Message::parse(&text) {
            Ok(message) => return Self::Message(message),
            Err(invalid) => invalid,
        };
        let Some(first_brace) = memchr::memchr(b'{', &text) else { return Self::Text(text) };
        if !has_version(&text) {
            return Self::read_without_version(text, first_brace);
        }
        let start = memmem::find(&text, MESSAGE_START).unwrap_or(first_brace);
        let is_alone = text[..start].trim_ascii().is_empty();
        let json = &text[start..];
        match Message::parse(&with_valid_utf8(json)) {
            Ok(message) if is_alone => Self::Message(message),
            Ok(Message::Response { id, outcome }) => Self::ResponseAfterText { id, outcome },
            Err(_) if is_alone => Self::broken(json, json, Problem::Malformed(invalid.error)),
            Err(own) if text.trim_ascii_end().ends_with(b"}") && id_at_ends(json, json).is_some() => {
                Self::broken(json, json, Problem::Malformed(own.error))
            }
            // After other text, a request is most likely one of the bridge's own, in a log line.
            _ => Self::BrokenMessage { problem: Problem::AmongText },
        }
    }

    /// A JSON log line may have an `id` too, so an answer must be alone and have no members but an answer's.
    fn read_without_version(text: Bytes, first_brace: usize) -> Self {
        let is_alone = text[..first_brace].trim_ascii().is_empty();
        let json = with_valid_utf8(&text[first_brace..]);
        let object = match Object::from_text(&json) {
            Ok(object) => object,
            Err(error) if is_alone && starts_like_answer(&json) => {
                if id_at_ends(&json, &json).is_none() && !starts_like_mcp_result(&json) {
                    return Self::BrokenMessage { problem: Problem::NoVersion };
                }
                return Self::broken(&json, &json, Problem::Malformed(error.into()));
            }
            Err(_) => return Self::Text(text),
        };
        let has = |key| object.get(key).is_some();
        let is_answer = is_alone
            && has("id")
            && (has("result") || has("error"))
            && object.iter().all(|(key, _)| matches!(&*key, "id" | "result" | "error"));
        if is_answer {
            let repaired = object.with("jsonrpc", Json::of("2.0")).to_json().into_bytes();
            return match Message::parse(&repaired) {
                Ok(message) => Self::Message(message),
                Err(invalid) => Self::BrokenAnswer {
                    id: invalid.id,
                    has_outcome: true,
                    problem: Problem::Malformed(invalid.error),
                },
            };
        }
        if has("id") && object.get("result").is_some_and(Json::is_object) {
            return Self::BrokenMessage { problem: Problem::NoVersion };
        }
        Self::Text(text)
    }

    /// A message of which only the ends can be trusted.
    pub fn broken(head: &[u8], tail: &[u8], problem: Problem) -> Self {
        if member_at_ends("method", head, tail).is_some() {
            return Self::BrokenMessage { problem };
        }
        Self::BrokenAnswer { id: id_at_ends(head, tail), has_outcome: starts_like_answer(head), problem }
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
    fn a_cut_answer_with_no_line_end_leaves_the_next_whole_and_a_nested_one_is_no_answer() {
        let parts = |cut: &str| {
            let line = [cut, r#"{"jsonrpc":"2.0","id":8,"result":{}}"#].concat();
            Parts::of(line.into()).collect::<Vec<_>>()
        };
        let whole = Received::ResponseAfterText { id: Some(Json::of(&8)), outcome: Ok(Object::new()) };
        for cut in
            [r#"{"jsonrpc":"2.0","id":7,"result":{"a":"b"#, r#"{"jsonrpc":"2.0","id":7,"result":{"a":1"#]
        {
            let [first, second] = &parts(cut)[..] else { panic!("{:?}", parts(cut)) };
            assert!(matches!(first, Received::BrokenAnswer { id: Some(id), .. } if *id == Json::of(&7)));
            assert_eq!(*second, whole);
        }
        assert_eq!(parts(r#"{"jsonrpc":"2.0","id":7,"result":{"a":"#).len(), 1);
    }

    #[test]
    fn a_log_line_or_a_broken_request_answers_nothing() {
        assert!(matches!(read(br#"{"level":"info","id":1}"#), Received::Text(_)));
        for text in [
            &br#"got {"jsonrpc":"2.0","id":1,"method":"tools/call"}"#[..],
            br#"{"result": {"loss": NaN}}"#,
            br#"{"result": cached"#,
            br#"sending {"jsonrpc":"2.0","id":1,"result":{"cut"#,
            br#"{"jsonrpc":"2.0","id":1,"method":"roots/list","params":{"a":NaN}}"#,
        ] {
            assert!(matches!(read(text), Received::BrokenMessage { .. }));
        }
    }
}
