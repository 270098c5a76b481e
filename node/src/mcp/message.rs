//! JSON-RPC messages. One pass checks a message and splits its params or result, and no value is copied.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::Bytes;
use hivemesh_addon_sdk::{Error, Json, Members, Object, Result, code, write_string};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Debug, PartialEq)]
pub enum Message {
    Request {
        id: Json,
        method: String,
        params: Object,
    },
    Notification {
        method: String,
        params: Object,
    },
    /// The id is `None` when the other side could not read ours.
    Response {
        id: Option<Json>,
        outcome: Result<Object>,
    },
}

/// Text that is not a message, with the error to answer it with.
#[derive(Debug, PartialEq)]
pub struct Invalid {
    pub id: Option<Json>,
    pub error: Error,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "keep_null")]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<Members<'a>>,
    #[serde(borrow)]
    result: Option<Members<'a>>,
    #[serde(borrow)]
    error: Option<Members<'a>>,
}

fn keep_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

fn is_id(id: &Json) -> bool {
    matches!(id.as_bytes().first(), Some(b'"' | b'-' | b'0'..=b'9'))
}

fn invalid(id: Option<Json>, why: impl std::fmt::Display) -> Invalid {
    Invalid {
        id: id.filter(is_id),
        error: Error::coded(code::INVALID_REQUEST, format!("Invalid request: {why}")),
    }
}

impl Message {
    pub fn parse(text: &Bytes) -> Result<Self, Invalid> {
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(diagnose(text, None));
        }
        let envelope: Envelope = serde_json::from_slice(text).map_err(|error| diagnose(text, Some(error)))?;
        let id = envelope.id.map(|id| Json::within(text, id));
        if envelope.jsonrpc.is_none_or(|version| version.get() != r#""2.0""#) {
            return Err(invalid(id, r#"`jsonrpc` must be "2.0""#));
        }
        let params = envelope.params.map(|params| params.within(text)).unwrap_or_default();
        match (envelope.method, id, envelope.result, envelope.error) {
            (Some(method), None, ..) => Ok(Self::Notification { method, params }),
            (Some(method), Some(id), ..) if is_id(&id) => Ok(Self::Request { id, method, params }),
            (Some(_), ..) => Err(invalid(None, "`id` must be a string or a number")),
            (None, id, _, Some(error)) => {
                Ok(Self::Response { id: id.filter(is_id), outcome: Err(read_error(error.within(text))) })
            }
            (None, id @ Some(_), Some(result), None) => {
                Ok(Self::Response { id, outcome: Ok(result.within(text)) })
            }
            (None, None, Some(_), None) => Err(invalid(None, "it has a `result` and no `id`")),
            (None, id, ..) => {
                Err(invalid(id, "it has no `method`, and no object as its `result` or `error`"))
            }
        }
    }

    /// The members of `text`, if it is a batch.
    pub fn batch(text: &Bytes) -> Option<Vec<Bytes>> {
        if !text.trim_ascii_start().starts_with(b"[") {
            return None;
        }
        let batch = Json::from_text(text.clone()).ok()?;
        Some(batch.array()?.into_iter().map(Json::into_bytes).collect())
    }
}

/// Tells text that is not JSON from JSON that is not a message.
fn diagnose(text: &Bytes, mismatch: Option<serde_json::Error>) -> Invalid {
    match (Json::from_text(text.clone()), mismatch) {
        (Err(error), _) => {
            Invalid { id: None, error: Error::coded(code::PARSE, format!("Parse error: {error}")) }
        }
        (Ok(value), Some(mismatch)) => {
            invalid(value.object().and_then(|mut object| object.remove("id")), mismatch)
        }
        (Ok(_), None) => invalid(None, "a message is one JSON object"),
    }
}

fn read_error(mut error: Object) -> Error {
    let code = error.get("code").and_then(|code| code.parse().ok()).unwrap_or(code::INTERNAL);
    Error { data: error.remove("data"), ..Error::coded(code, error.string("message").unwrap_or_default()) }
}

/// Writes a message up to the value of its last `member`.
fn write_head(id: Option<&[u8]>, method: Option<&str>, member: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"jsonrpc":"2.0""#);
    if let Some(id) = id {
        out.extend_from_slice(br#","id":"#);
        out.extend_from_slice(id);
    }
    if let Some(method) = method {
        out.extend_from_slice(br#","method":"#);
        write_string(method, out);
    }
    out.extend_from_slice(member.as_bytes());
}

fn write(id: Option<&[u8]>, method: Option<&str>, member: &str, body: &Object) -> Vec<u8> {
    let mut out = Vec::with_capacity(body.size() + 128);
    write_head(id, method, member, &mut out);
    body.write(&mut out);
    out.push(b'}');
    out
}

pub fn request(id: &Json, method: &str, params: &Object) -> Vec<u8> {
    write(Some(id.as_bytes()), Some(method), r#","params":"#, params)
}

pub fn notification(method: &str, params: &Object) -> Vec<u8> {
    write(None, Some(method), r#","params":"#, params)
}

pub fn response(id: Option<&Json>, outcome: &Result<Object>) -> Vec<u8> {
    let (member, body) = response_body(outcome);
    write(Some(id_or_null(id)), None, member, &body)
}

/// A response in which each value of more than `max_copied` bytes is a part of its own, and is not copied.
pub fn response_in_parts(id: Option<&Json>, outcome: &Result<Object>, max_copied: usize) -> VecDeque<Bytes> {
    let (member, body) = response_body(outcome);
    if body.size() <= max_copied {
        return [write(Some(id_or_null(id)), None, member, &body).into()].into();
    }
    let (mut parts, mut text) = (VecDeque::new(), Vec::new());
    write_head(Some(id_or_null(id)), None, member, &mut text);
    body.write_with(&mut text, |value, text| {
        if value.as_bytes().len() > max_copied {
            parts.extend([std::mem::take(text).into(), value.clone().into_bytes()]);
        } else {
            text.extend_from_slice(value.as_bytes());
        }
    });
    text.push(b'}');
    parts.push_back(text.into());
    parts
}

fn id_or_null(id: Option<&Json>) -> &[u8] {
    id.map_or(b"null", Json::as_bytes)
}

fn response_body(outcome: &Result<Object>) -> (&'static str, Cow<'_, Object>) {
    match outcome {
        Ok(result) => (r#","result":"#, Cow::Borrowed(result)),
        Err(error) => (r#","error":"#, Cow::Owned(Message::error_object(error))),
    }
}

impl Message {
    /// The `error` member of a response.
    pub fn error_object(error: &Error) -> Object {
        let members = [("code", Json::of(&error.code)), ("message", Json::of(&error.message))];
        members.into_iter().chain(error.data.clone().map(|data| ("data", data))).collect()
    }

    /// The reverse of [`Message::error_object`].
    pub fn error_from(error: &Json) -> Error {
        read_error(error.object().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Message, Invalid> {
        Message::parse(&text.to_owned().into())
    }

    #[test]
    fn each_kind_of_bad_message_gets_its_code_and_keeps_a_usable_id() {
        for (text, code, id) in [
            ("{", code::PARSE, None),
            ("", code::PARSE, None),
            (r#"{"jsonrpc":"2.0","id":1,"method":7"#, code::PARSE, None),
            ("7", code::INVALID_REQUEST, None),
            (r#"["2.0",1,"ping"]"#, code::INVALID_REQUEST, None),
            (r#"{"id":1,"method":"ping"}"#, code::INVALID_REQUEST, Some("1")),
            (r#"{"jsonrpc":"2.0","id":"a","method":7}"#, code::INVALID_REQUEST, Some(r#""a""#)),
            (r#"{"jsonrpc":"2.0","id":1,"method":"a","params":[]}"#, code::INVALID_REQUEST, Some("1")),
            (r#"{"jsonrpc":"2.0","id":1,"method":"a","method":"b"}"#, code::INVALID_REQUEST, Some("1")),
            (r#"{"jsonrpc":"2.0","id":null,"method":"a"}"#, code::INVALID_REQUEST, None),
            (r#"{"jsonrpc":"2.0","id":{},"method":"a"}"#, code::INVALID_REQUEST, None),
            (r#"{"jsonrpc":"2.0","id":1}"#, code::INVALID_REQUEST, Some("1")),
        ] {
            let invalid = parse(text).unwrap_err();
            assert_eq!(
                (invalid.error.code, invalid.id.map(|id| id.to_string()).as_deref()),
                (code, id),
                "{text}"
            );
        }
    }

    #[test]
    fn ids_and_errors_come_back_byte_for_byte() {
        let text =
            r#"{"jsonrpc":"2.0","id":18446744073709551617,"error":{"code":7,"message":"no","data":[1.0]}}"#;
        let Ok(Message::Response { id, outcome }) = parse(text) else { panic!() };
        assert_eq!(response(id.as_ref(), &outcome), text.as_bytes());
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn whatever_parses_is_written_back_as_the_same_message(at in 0..70usize, junk in r#"[\[\]{}",:\\0-9a-z ]{0,3}"#) {
            let text = r#"{"jsonrpc":"2.0","id":"i","method":"m","params":{"a":[1,{"b":2}],"c":"d"}}"#;
            if let Ok(message @ Message::Request { .. }) = parse(&[&text[..at], &junk, &text[at + 1..]].concat()) {
                let Message::Request { id, method, params } = &message else { unreachable!() };
                prop_assert_eq!(&Message::parse(&request(id, method, params).into()).unwrap(), &message);
            }
        }
    }
}
