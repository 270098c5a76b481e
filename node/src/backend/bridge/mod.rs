//! An existing MCP server as an addon. Whatever the server's revision and transport, calls have the modern shape.
//!
//! ```text
//! session -> link -> transport (stdio, streamable, event_source) -> server
//!            inbox <-
//! ```

mod address;
mod callers;
mod event_source;
mod handshake;
mod inbox;
mod link;
mod lists;
mod oauth;
mod parking;
mod roots;
mod session;
mod stdio;
mod streamable;
mod subscriptions;

use std::time::Duration;

pub use address::Address;
use async_trait::async_trait;
use callers::Callers;
use hivemesh_addon_sdk::{
    Addon, Call, Definitions, Delivery, Error, Health, Host, Identity, Json, Reply, Result, manifest,
};
use session::Session;

use super::Context;

pub struct Bridge {
    identity: Identity,
    settings: manifest::Bridge,
    /// How long a call stays parked.
    patience: Duration,
    context: Context,
    /// It supplies the definitions, and serves the anonymous caller.
    session: Option<Session>,
    callers: Callers,
}

impl Bridge {
    pub fn new(identity: Identity, settings: manifest::Bridge, patience: Duration, context: Context) -> Self {
        Self {
            identity,
            settings,
            patience,
            callers: Callers::new(context.node.limits),
            context,
            session: None,
        }
    }

    /// A modern server keeps no session, but a process keeps whatever it likes, whichever revision it speaks.
    fn keeps_state(&self) -> Result<bool> {
        Ok(!self.settings.shared
            && (matches!(self.settings.server, manifest::Server::Stdio(_)) || !self.session()?.is_modern()))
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
        Ok(Definitions { stateful: self.keeps_state()?, ..self.session()?.definitions().await? })
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        let Some(caller) = call.client.caller.as_ref().filter(|_| self.keeps_state() == Ok(true)) else {
            return self.session()?.call(call).await;
        };
        let seat = self.callers.seat(caller)?;
        // Its notices go nowhere: one caller's session ending is no failure of the addon.
        let open =
            Session::open(&self.settings, self.patience, &self.context, Host::new(Json::EMPTY_OBJECT).0);
        let refused = |error: Error| {
            Error::new(self.context.output.scrub(&error.message)).with_delivery(Delivery::Refused)
        };
        seat.touch();
        let outcome = seat.session(Box::pin(open)).await.map_err(refused)?.call(call).await;
        seat.touch();
        outcome
    }

    /// Any answer shows that the server is there, an error too.
    async fn health(&self) -> Health {
        tokio::spawn(self.callers.reap(false));
        match async { self.session()?.ping().await }.await {
            Err(error) if error.delivery != Delivery::Answered => Health::Down(error.message),
            _ => Health::Ok,
        }
    }

    async fn shutdown(&self) {
        if let Some(session) = &self.session {
            tokio::join!(session.close(), self.callers.reap(true));
        }
    }
}
