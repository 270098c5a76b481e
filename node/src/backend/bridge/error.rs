//! Why a request to a server has no result.

use std::fmt;

use hivemesh_addon_sdk::{Delivery, Error};
use http::StatusCode;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequestError {
    /// The server answered with this error, or with something that cannot be used.
    Answered(Error),
    /// The server answered with an HTTP status other than success, and perhaps an error in the body.
    Status { status: StatusCode, error: Option<Error> },
    /// The request was not sent, because there is no way to the server.
    Unreachable(String),
    /// The request was not sent, because its session has ended. The next session can take it.
    SessionEnded(String),
    /// The request may have arrived, and no answer can come.
    Lost(String),
}

impl RequestError {
    pub fn answered(message: impl Into<String>) -> Self {
        Self::Answered(Error::new(message))
    }

    /// The JSON-RPC error that the server has sent, under whichever status.
    pub fn rpc_error(&self) -> Option<&Error> {
        match self {
            Self::Answered(error) | Self::Status { error: Some(error), .. } => Some(error),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<i64> {
        self.rpc_error().map(|error| error.code)
    }

    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Status { status, .. } => Some(*status),
            _ => None,
        }
    }
}

impl From<RequestError> for Error {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Answered(error) => error,
            RequestError::Status { status, error } => status_error(status, error),
            RequestError::Unreachable(cause) => Self::new(cause).with_delivery(Delivery::Refused),
            RequestError::SessionEnded(cause) => Self::new(cause).with_delivery(Delivery::Early),
            RequestError::Lost(cause) => Self::new(cause).with_delivery(Delivery::Lost),
        }
    }
}

/// No status proves that a call has not run, so none lets the router repeat one that must run once.
fn status_error(status: StatusCode, from_body: Option<Error>) -> Error {
    let described = |hint: &str| Error::new(format!("the server answered HTTP {status}{hint}"));
    match status.as_u16() {
        401 | 403 => {
            let reason = from_body.map(|error| format!(" ({error})")).unwrap_or_default();
            described(&format!(
                "{reason}: give credentials in the manifest's `headers` or `oauth`, or for a browser login, \
                 bridge `npx mcp-remote URL`"
            ))
        }
        300..=399 => described(": give the URL that it redirects to"),
        // A proxy has lost the server's answer.
        502 | 504 if from_body.is_none() => described("").with_delivery(Delivery::Lost),
        _ => from_body.unwrap_or_else(|| described("")),
    }
}

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Error::from(self.clone()).fmt(f)
    }
}
