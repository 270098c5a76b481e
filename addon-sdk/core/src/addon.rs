//! The one trait behind every kind of addon, and an addon's handle to its node.

use std::fmt;
use std::future::Future;
use std::panic::AssertUnwindSafe;

use async_trait::async_trait;
use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::{Call, Definitions, Error, Identity, Json, Mesh, Reply, Result};

/// A provider of tools, prompts and resources.
///
/// A node builds a fresh value for each start, calls [`initialize`](Self::initialize) once, then
/// [`definitions`](Self::definitions), then [`call`](Self::call) and [`health`](Self::health) concurrently.
/// After a panic it drops the value and builds another.
#[async_trait]
pub trait Addon: Send + Sync + 'static {
    /// The addon's id, type and capabilities. They replace a manifest when the addon joins by itself.
    fn identity(&self) -> Identity;

    /// Gets ready for calls. The addon's dependencies are ready by now. After an error the node tries again.
    async fn initialize(&mut self, host: Host) -> Result<()> {
        drop(host);
        Ok(())
    }

    /// What the addon publishes. Asked again after [`Host::definitions_changed`].
    async fn definitions(&self) -> Result<Definitions>;

    /// Runs one call. The future is dropped when the client cancels or the deadline passes.
    async fn call(&self, call: Call) -> Result<Reply>;

    /// Polled by the node.
    async fn health(&self) -> Health {
        Health::Ok
    }

    /// Releases resources, once calls have drained.
    async fn shutdown(&self) {}
}

/// The answer to a health check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// All is well.
    Ok,
    /// It still takes calls, but something is wrong.
    Degraded(String),
    /// It must be restarted.
    Down(String),
}

/// What an addon tells its node outside any call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// See [`Host::definitions_changed`].
    DefinitionsChanged,
    /// See [`Host::failed`].
    Failed(String),
}

/// An addon's handle to the node that runs it. Keep a clone to use it after `initialize`.
#[derive(Clone, Debug)]
pub struct Host {
    config: Json,
    mesh: Mesh,
    notices: mpsc::UnboundedSender<Notice>,
}

impl Host {
    /// A handle with the given config, and the receiver of its notices.
    pub fn new(config: Json) -> (Self, mpsc::UnboundedReceiver<Notice>) {
        let (notices, receiver) = mpsc::unbounded_channel();
        (Self { config, mesh: Mesh::default(), notices }, receiver)
    }

    /// This handle, with a client for calling other addons.
    #[must_use]
    pub fn with_mesh(self, mesh: Mesh) -> Self {
        Self { mesh, ..self }
    }

    /// The client for calling other addons outside any call, during `initialize` too.
    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The manifest's `[config]` table as a `T`.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        self.config.parse().map_err(|error| Error::new(format!("its [config] is invalid: {error}")))
    }

    /// Has the node ask for [`Addon::definitions`] again. Clients are notified only if a list really changed.
    pub fn definitions_changed(&self) {
        self.notices.send(Notice::DefinitionsChanged).ok();
    }

    /// Has the node restart the addon, and show `cause` to operators.
    pub fn failed(&self, cause: impl Into<String>) {
        self.notices.send(Notice::Failed(cause.into())).ok();
    }
}

/// Some code has panicked.
#[derive(Debug)]
pub struct Panic {
    /// `None` if it gave something other than text.
    message: Option<String>,
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => write!(f, "it panicked: {message}"),
            None => f.write_str("it panicked"),
        }
    }
}

impl std::error::Error for Panic {}

/// Runs an addon's code, and turns a panic into an error.
pub async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, Panic> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|payload| {
        let literal = payload.downcast_ref::<&str>().map(ToString::to_string);
        Panic { message: literal.or_else(|| payload.downcast_ref::<String>().cloned()) }
    })
}
