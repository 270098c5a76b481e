//! Why an OpenAPI document, or one of its operations, cannot be used.

use std::io;

use http::StatusCode;

use crate::backend::external::error::{ArgumentError, ToolError};
use crate::text_file::TooLarge;

#[derive(Debug, thiserror::Error)]
pub enum FetchDocumentError {
    #[error(transparent)]
    Url(#[from] ArgumentError),
    #[error("{0}")]
    Client(hivemesh_addon_sdk::Error),
    #[error(transparent)]
    Transport(#[from] ToolError),
    #[error("the server answered HTTP {0}")]
    Status(StatusCode),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

#[derive(Debug, thiserror::Error)]
pub enum ParseDocumentError {
    #[error(transparent)]
    Encoding(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Yaml(Box<serde_saphyr::Error>),
    #[error("it is Swagger 2.0: convert it to OpenAPI 3, for example with `npx swagger2openapi`")]
    Swagger,
    #[error("it does not say `openapi: 3.0` or `3.1`")]
    NoVersion,
}

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("it refers to another document: bundle them into one")]
    OtherDocument,
    #[error("it refers to {0}, which does not exist")]
    NotFound(String),
    #[error("its references go round in a circle")]
    Cycle,
}

/// Why an operation cannot be a tool.
#[derive(Debug, thiserror::Error)]
pub enum DescribeError {
    #[error("its path does not begin with `/`")]
    RelativePath,
    #[error("TRACE would show the request's credentials to the caller")]
    TraceMethod,
    #[error("its method is unknown")]
    UnknownMethod,
    #[error("the document names no whole HTTP address for it: give a `base-url`")]
    NoServer,
    #[error("a parameter has no name")]
    UnnamedParameter,
    #[error("`{0}` is not in the path, query, headers or cookies")]
    UnknownLocation(String),
    #[error("the style `{0}` is not defined for such a parameter")]
    UnknownStyle(String),
    #[error("a body of {0} is not supported")]
    UnsupportedBody(String),
    #[error("a schema cannot be read: {0}")]
    UnreadableSchema(serde_json::Error),
    #[error(transparent)]
    Resolve(#[from] ResolveError),
    #[error("{0}")]
    Client(hivemesh_addon_sdk::Error),
}
