//! An existing MCP server as an addon. Whatever the server's revision and transport, calls have the modern shape.
//!
//! ```text
//! session -> link -> transport (stdio, streamable, event_source) -> server
//!            inbox <-
//! ```

mod address;
mod event_source;
mod handshake;
mod inbox;
mod link;
mod lists;
mod parking;
mod roots;
mod session;
mod stdio;
mod streamable;
mod subscriptions;

use std::time::Duration;

pub use address::Address;
use async_trait::async_trait;
use hivemesh_addon_sdk::{
    Addon, Call, Definitions, Delivery, Error, Health, Host, Identity, Reply, Result, manifest,
};
use session::Session;

use super::Context;

pub struct Bridge {
    identity: Identity,
    settings: manifest::Bridge,
    /// How long a call stays parked.
    patience: Duration,
    context: Context,
    session: Option<Session>,
}

impl Bridge {
    pub fn new(identity: Identity, settings: manifest::Bridge, patience: Duration, context: Context) -> Self {
        Self { identity, settings, patience, context, session: None }
    }

    fn session(&self) -> Result<&Session> {
        self.session.as_ref().ok_or_else(|| Error::new("it is not initialized"))
    }
}

#[async_trait]
impl Addon for Bridge {
    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    async fn initialize(&mut self, host: Host) -> Result<()> {
        self.session = Some(Session::open(&self.settings, self.patience, &self.context, host).await?);
        Ok(())
    }

    async fn definitions(&self) -> Result<Definitions> {
        self.session()?.definitions().await
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        self.session()?.call(call).await
    }

    /// Any answer shows that the server is there, an error too.
    async fn health(&self) -> Health {
        match async { self.session()?.ping().await }.await {
            Err(error) if error.delivery != Delivery::Answered => Health::Down(error.message),
            _ => Health::Ok,
        }
    }

    async fn shutdown(&self) {
        if let Some(session) = &self.session {
            session.close().await;
        }
    }
}
