//! The manifest of an external addon: a program or service that does not speak MCP.

mod command;
mod http;
mod read;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use command::{Command, Words};
use hivemesh_addon_sdk::{Json, Object};
pub use http::{Body, HttpRequest};
pub(super) use read::external;
pub use template::{Piece, Template};

/// An addon of the type `external`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct External {
    /// Where its tools come from.
    pub service: Service,
    /// Sent with every HTTP request, or as gRPC metadata.
    pub headers: BTreeMap<String, String>,
    /// The most bytes that one call may produce.
    pub max_output: usize,
}

/// Where an external addon's tools come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Service {
    /// The manifest's `[[tools]]`.
    Tools(Vec<Tool>),
    /// The operations of an OpenAPI document.
    OpenApi(OpenApi),
    /// The methods of a gRPC server.
    Grpc(GrpcServer),
}

/// One of `[[tools]]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    /// Unique in the manifest.
    pub name: String,
    /// Its entry in `tools/list`.
    pub definition: Json,
    /// The `default` of each parameter that has one.
    pub defaults: Object,
    /// What a call does.
    pub action: Action,
}

/// What a call of a [`Tool`] does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Runs a program.
    Run(Command),
    /// Sends a request.
    Http(HttpRequest),
}

/// A REST service with an OpenAPI document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenApi {
    /// Where the document is.
    pub document: Location,
    /// Takes the place of the document's `servers`.
    pub base_url: Option<String>,
    /// By the name of a security scheme in the document.
    pub credentials: BTreeMap<String, String>,
    /// Chooses operations by their tags.
    pub tags: Vec<String>,
    /// Chooses operations by their names. With neither, all are chosen.
    pub operations: Vec<String>,
}

impl OpenApi {
    /// Whether every operation is to be a tool.
    pub fn chooses_all(&self) -> bool {
        self.tags.is_empty() && self.operations.is_empty()
    }
}

/// Where a document is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// On this node's disk.
    File(PathBuf),
    /// At an HTTP address.
    Url(String),
}

/// A gRPC server of any kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GrpcServer {
    /// Where it runs.
    pub address: String,
    /// Describes it, in place of reflection.
    pub descriptor_set: Option<PathBuf>,
    /// Chooses services and methods by their names. With none, all are chosen.
    pub operations: Vec<String>,
}
