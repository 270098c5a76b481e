//! Why an OpenAPI document, or one of its operations, cannot be used.

use std::io;
use std::sync::Arc;

use http::StatusCode;

use super::files::MAX_FILES;
use super::yaml::YamlError;
use crate::backend::external::error::ToolError;
use crate::backend::external::toolset::MAX_DESCRIPTION_SIZE;

/// The message continues a sentence that begins with the file.
#[derive(Debug, thiserror::Error)]
pub enum ReadFileError {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("is not a file")]
    NotAFile,
    #[error("is outside the document's folder or origin")]
    Outside,
    #[error("cannot be fetched: {0}")]
    Transport(#[from] ToolError),
    #[error("cannot be fetched: the server answered HTTP {0}")]
    Missing(StatusCode),
    #[error("cannot be fetched: the server answered HTTP {0}")]
    Refused(StatusCode),
    #[error("cannot be fetched: the server redirects to another origin, or without end")]
    Redirected,
    #[error("was not fetched: the start was cancelled")]
    Cancelled,
    #[error("makes the document larger than {} MiB", MAX_DESCRIPTION_SIZE >> 20)]
    TooLarge,
    #[error("makes the document more than {MAX_FILES} files")]
    TooManyFiles,
    #[error("is invalid: {0}")]
    Json(#[from] serde_json::Error),
    #[error("is invalid: {0}")]
    Yaml(#[from] YamlError),
    #[error("is invalid: it does not say `openapi: 3.x` or `swagger: 2.0`")]
    NoVersion,
}

impl ReadFileError {
    /// Whether it ends the reading of the whole document.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self,
            Self::Transport(_) | Self::Refused(_) | Self::Cancelled | Self::TooLarge | Self::TooManyFiles
        )
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("it refers to {name}, which {cause}")]
    File { name: String, cause: Arc<ReadFileError> },
    #[error("it refers to {0}, which does not exist")]
    NotFound(String),
    #[error("it refers to {0}, which is empty or not an object")]
    NotAnObject(String),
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
    #[error("it is not an object")]
    NotAnObject,
    #[error("the document names no whole HTTP address for it: give a `base-url`")]
    NoServer,
    #[error("its `parameters` are not a list")]
    ParametersNotAList,
    #[error("a parameter has no name")]
    UnnamedParameter,
    #[error("`{0}` is not in the path, query, headers or cookies")]
    UnknownLocation(String),
    #[error("the style `{0}` is not defined for such a parameter")]
    UnknownStyle(String),
    #[error("a body of {0} is not supported")]
    UnsupportedBody(String),
    #[error(transparent)]
    Resolve(#[from] ResolveError),
    #[error("{0}")]
    Client(hivemesh_addon_sdk::Error),
}
