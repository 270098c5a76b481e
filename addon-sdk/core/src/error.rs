//! Why a call or a start failed, in the form of a JSON-RPC error.

use std::fmt;

use crate::Json;

/// The JSON-RPC error codes that MCP uses.
pub mod code {
    /// The message is not JSON.
    pub const PARSE: i64 = -32700;
    /// The message is not a JSON-RPC request.
    pub const INVALID_REQUEST: i64 = -32600;
    /// The method does not exist.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// The parameters are wrong, or name nothing that exists.
    pub const INVALID_PARAMS: i64 = -32602;
    /// Anything else went wrong.
    pub const INTERNAL: i64 = -32603;
    /// No such resource. A front changes it to the code that the client's revision uses.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// HTTP headers disagree with the body.
    pub const HEADER_MISMATCH: i64 = -32020;
    /// The client has not declared a capability that the call needs.
    pub const MISSING_CAPABILITY: i64 = -32021;
    /// The revision is not supported.
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// The user must open a link first. Only revision 2025-11-25 has it: a modern client gets a question instead.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    /// A limit on load or rate is reached. The call has not run, and may be made again later.
    pub const OVERLOADED: i64 = -31001;
    /// Not a failure, and never sent to a client: a handler stops to ask a question. See [`Call::ask`](crate::Call::ask).
    pub const QUESTION: i64 = -31000;
}

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How far a failed call got, which decides whether it may run elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// This error is the call's answer. It is always so for an error that an addon's own code returns.
    Answered,
    /// A node has ended the call, because it has timed out or has nowhere to go. It is not tried again.
    Ended,
    /// The call may have run, but its answer was lost.
    Lost,
    /// The call never reached the addon.
    Refused,
    /// The call never reached the addon, which is about to be ready.
    Early,
}

/// A failure. Any [`std::error::Error`] converts into one, so `?` works.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// One of [`code`], or the addon's own.
    pub code: i64,
    /// What failed and why.
    pub message: String,
    /// Details for programs.
    pub data: Option<Json>,
    /// How far the call got. A node ignores what an addon sets here.
    pub delivery: Delivery,
}

impl Error {
    /// An internal error.
    pub fn new(message: impl Into<String>) -> Self {
        Self::coded(code::INTERNAL, message)
    }

    /// An error with the given code.
    pub fn coded(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None, delivery: Delivery::Answered }
    }

    /// The caller's parameters are wrong.
    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::coded(code::INVALID_PARAMS, message)
    }

    /// There is no resource at `uri`.
    pub fn resource_not_found(uri: &str) -> Self {
        Self::coded(code::RESOURCE_NOT_FOUND, format!("Resource not found: {uri}"))
            .with_data(serde_json::json!({"uri": uri}))
    }

    /// This error with details for programs.
    #[must_use]
    pub fn with_data(self, data: impl Into<Json>) -> Self {
        Self { data: Some(data.into()), ..self }
    }

    /// This error, marked with how far the call got.
    #[must_use]
    pub fn with_delivery(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::new(message)
    }
}
