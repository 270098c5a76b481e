//! The ways in which a call of an external tool fails. Callers see these messages.

use std::str::FromStr;

use reqwest::Url;

/// Why a call's arguments cannot be turned into a command line or a request.
#[derive(Debug, thiserror::Error)]
pub enum ArgumentError {
    #[error("`{0}` is missing")]
    Missing(String),
    #[error("`{0}` must be given, because a later value would take its place")]
    WouldShift(String),
    #[error("lists that are passed together must be of the same length")]
    ListLengthsDiffer,
    #[error("`{0}` must not hold a NUL character")]
    HasNul(String),
    #[error("the command line would be longer than {} MiB", .limit >> 20)]
    CommandLineTooLong { limit: usize },
    #[error("`{0}` must not begin with `-`: the program would take it for an option")]
    LooksLikeOption(String),
    #[error("`{0}` must not be empty: its option would take the next argument instead")]
    EmptyOptionValue(String),
    #[error("`{0}` must not be empty")]
    EmptyPathSegment(String),
    #[error("a value in the path must not be `.` or `..`, or have such a part")]
    DotSegment,
    #[error("the values make no URL: {0}")]
    InvalidUrl(<Url as FromStr>::Err),
    #[error("the header {0} must be one line of text")]
    InvalidHeader(String),
    #[error("the body of a form must be an object")]
    FormNotObject,
    #[error("a file must be given in base64")]
    NotBase64,
    #[error("the arguments are invalid: {0}")]
    InvalidProtobuf(serde_json::Error),
}

/// A failed call. The variant decides whether it may be retried.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("{0}")]
    Failed(String),
    /// The request may have arrived, and its answer is lost.
    #[error("{0}")]
    ConnectionBroke(String),
}

impl From<ArgumentError> for ToolError {
    fn from(error: ArgumentError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl ToolError {
    pub fn map_message(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Failed(message) => Self::Failed(change(message)),
            Self::ConnectionBroke(message) => Self::ConnectionBroke(change(message)),
        }
    }
}
