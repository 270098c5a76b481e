//! A call's outcome: a result, or questions for the client.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{Error, Json, Object, Result};

/// What an addon answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The members of the MCP result. They reach the client as they are.
    Complete(Object),
    /// The addon needs answers from the client, and will be called again with them.
    InputRequired(InputRequired),
}

/// Questions for the client.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputRequired {
    /// Elicitation, sampling or roots requests, each as `{"method", "params"}`, by a key of the addon's choice.
    pub questions: Object,
    /// Comes back as [`Call::state`](crate::Call::state). The client can neither read nor change it.
    pub state: Option<String>,
    /// The call is held in this instance's memory, so the next round must come to the same instance.
    pub parked: bool,
    /// Other members of the result, such as `_meta`.
    pub rest: Object,
}

impl Reply {
    /// A result with the members of `result`.
    ///
    /// # Panics
    /// If `result` is not a JSON object.
    pub fn result(result: impl Into<Json>) -> Self {
        Self::Complete(result.into().object().expect("a result is a JSON object"))
    }

    /// A tool's result that is one text.
    pub fn text(text: impl AsRef<str>) -> Self {
        Self::Complete(content(text.as_ref()))
    }

    /// A tool's result as structured content, with the same JSON as text for clients that read only that.
    pub fn structured(value: &impl Serialize) -> Self {
        Self::structured_json(Json::of(value))
    }

    /// Like [`Reply::structured`], for a value that is JSON already.
    pub fn structured_json(value: Json) -> Self {
        Self::Complete(content(&value.to_string()).with("structuredContent", value))
    }

    /// A tool ran and failed. The model sees `text`, and can try again.
    pub fn failure(text: impl AsRef<str>) -> Self {
        Self::Complete(content(text.as_ref()).with("isError", json!(true)))
    }

    /// Asks the client one question. The answer comes back as [`Call::answer`](crate::Call::answer) for `key`.
    pub fn ask(key: &str, method: &str, params: impl Into<Json>) -> Self {
        let question = Object::new().with("method", Json::of(method)).with("params", params);
        let questions = Object::new().with(key.to_owned(), question);
        Self::InputRequired(InputRequired { questions, ..InputRequired::default() })
    }

    /// Another tool's result as a `T`: its structured content, or else its text, read as JSON or as a string.
    ///
    /// A failure is an error with its text. Questions are an error that `?` takes on to the client.
    pub fn value<T: DeserializeOwned>(self) -> Result<T> {
        let is_failure = self.is_failure();
        let result = match self {
            Self::Complete(result) => result,
            Self::InputRequired(input) => return Err(input.into_error()),
        };
        let blocks = result.get("content").and_then(Json::array).unwrap_or_default();
        let texts: Vec<_> =
            blocks.iter().filter_map(|block| block.object()?.string("text").map(String::from)).collect();
        let text = texts.join("\n");
        if is_failure {
            return Err(Error::new(text));
        }
        match result.get("structuredContent") {
            Some(content) => Ok(content.parse()?),
            None => Ok(Json::of(&text).parse().or_else(|_| serde_json::from_str(&text))?),
        }
    }

    /// Whether this is the result of a tool that failed.
    pub fn is_failure(&self) -> bool {
        let Self::Complete(result) = self else { return false };
        result.get("isError").is_some_and(|flag| flag.as_bytes() == b"true")
    }
}

fn content(text: &str) -> Object {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "text")]
    struct Block<'a> {
        text: &'a str,
    }
    Object::new().with("content", Json::of(&[Block { text }]))
}
