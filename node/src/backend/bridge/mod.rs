//! An existing MCP server as an addon. Whatever the server's revision and transport, calls have the modern shape.
//!
//! ```text
//! callers -> slot -> session -> link -> transport (stdio, streamable, event_source) -> server
//!                               inbox <-
//! ```

mod callers;
mod connection;
mod connector;
mod cookies;
mod error;
mod event_source;
mod freshness;
mod inbox;
mod link;
mod lists;
mod oauth;
mod parking;
mod pending;
mod probe;
mod received;
mod roots;
#[cfg(test)]
mod scripted;
mod session;
mod slot;
mod stdio;
mod streamable;
mod subscriptions;
#[cfg(test)]
mod tests;
mod write_queue;

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
pub use connection::Address;
use hivemesh_addon_sdk::{
    Addon, Call, Definitions, Error, Health, Host, Identity, Json, Notice, Reply, Result,
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use self::callers::Callers;
use self::connector::Connector;
use self::error::RequestError;
use self::freshness::Listing;
use self::slot::{Condition, Slot};
use super::Context;
use crate::manifest;
use crate::mcp::List;

/// A health check that takes longer goes on in the background, and the addon is degraded meanwhile.
const SLOW_CHECK_THRESHOLD: Duration = Duration::from_millis(2500);
/// An HTTP server is down once every health check has failed for this long.
const DOWN_AFTER: Duration = Duration::from_secs(10);

pub struct Bridge {
    identity: Identity,
    settings: manifest::Bridge,
    limits: manifest::Limits,
    context: Context,
    /// It is an entry of a client's server list.
    is_from_list: bool,
    running: Option<Running>,
}

struct Running {
    connector: Arc<Connector>,
    sessions: Arc<Sessions>,
    undeclared_lists: Vec<List>,
    definitions: Mutex<Definitions>,
    listings: watch::Sender<Listing>,
    _background: AbortOnDropHandle<()>,
}

struct Sessions {
    /// It supplies the definitions, and serves every caller that has no session of its own.
    shared: Slot,
    callers: Callers,
}

impl Sessions {
    /// Why the addon must be restarted, if it must. While callers' own sessions work, the end of the shared one
    /// is no reason: it is opened again by itself.
    fn failure(&self) -> Option<String> {
        let cause = self.shared.cause_of_end()?;
        if self.callers.any_served() { None } else { Some(cause) }
    }

    fn shared(&self) -> Result<&Slot> {
        match self.failure() {
            Some(cause) => Err(RequestError::SessionEnded(cause).into()),
            None => Ok(&self.shared),
        }
    }
}

impl Bridge {
    pub fn new(
        identity: Identity,
        settings: manifest::Bridge,
        limits: manifest::Limits,
        context: Context,
        is_from_list: bool,
    ) -> Self {
        Self { identity, settings, limits, context, is_from_list, running: None }
    }

    /// Opens the shared session, and starts the background work.
    async fn start(&mut self, connector: Arc<Connector>, host: Host) -> Result<()> {
        let (session_host, notices) = Host::new(Json::EMPTY_OBJECT);
        let shared = Slot::new(connector.clone(), Some(session_host));
        let undeclared_lists = lists::undeclared(&*shared.session().await?).await;
        // A server that has exited on one of those requests is started again, and not asked again.
        shared.session().await?;

        let sessions = Arc::new(Sessions { shared, callers: Callers::new(connector.clone()) });
        let listings = watch::Sender::default();
        let (listed, wanted) = (listings.subscribe(), self.context.node.lists_wanted.subscribe());
        let watched = Arc::downgrade(&sessions);
        let background = tokio::spawn(async move {
            tokio::join!(
                forward_notices(notices, watched, &host),
                freshness::keep_fresh(listed, wanted, || host.definitions_changed())
            );
        });
        self.running = Some(Running {
            connector,
            sessions,
            undeclared_lists,
            definitions: Mutex::default(),
            listings,
            _background: AbortOnDropHandle::new(background),
        });
        Ok(())
    }

    fn running(&self) -> Result<&Running> {
        self.running.as_ref().ok_or_else(|| Error::new("it is not initialized"))
    }
}

impl Running {
    fn has_session_per_caller(&self) -> bool {
        !self.connector.settings.shared && self.connector.server_keeps_state()
    }
}

/// A client's list often names the mesh itself, by some address or proxy, and a mesh that published its own tools
/// again would grow without end.
fn refuse_a_mesh(definitions: &Definitions) -> Result<()> {
    const TOOL_OF_EVERY_MESH: &str = "mesh_health";
    let mut tools = definitions.tools.iter().filter_map(Json::object);
    if tools.any(|tool| tool.string("name").is_some_and(|name| name == TOOL_OF_EVERY_MESH)) {
        return Err(Error::new(
            "it is hivemesh itself, which could start a loop: disable the entry, or if it is another mesh, \
             give it a manifest",
        ));
    }
    Ok(())
}

async fn forward_notices(
    mut notices: mpsc::UnboundedReceiver<Notice>,
    sessions: Weak<Sessions>,
    host: &Host,
) {
    while let Some(notice) = notices.recv().await {
        match notice {
            Notice::DefinitionsChanged => host.definitions_changed(),
            Notice::Failed(_) => {
                if let Some(cause) = sessions.upgrade().and_then(|sessions| sessions.failure()) {
                    host.failed(cause);
                }
            }
        }
    }
}

#[async_trait]
impl Addon for Bridge {
    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    async fn initialize(&mut self, host: Host) -> Result<()> {
        let connector = Arc::new(Connector::new(self.settings.clone(), self.limits, self.context.clone())?);
        self.start(connector, host).await
    }

    async fn definitions(&self) -> Result<Definitions> {
        let running = self.running()?;
        let session = running.sessions.shared()?.session().await?;
        let mut definitions = Definitions {
            instructions: session.instructions.clone(),
            stateful: running.has_session_per_caller(),
            checks_own_arguments: !self.settings.validate,
            ..running.definitions.lock().clone()
        };
        let offered = List::ALL
            .into_iter()
            .filter(|list| session.declares(*list) || running.undeclared_lists.contains(list));
        let ttl = lists::refresh(&session.link, offered, &mut definitions, &self.context.output).await?;
        if self.is_from_list {
            refuse_a_mesh(&definitions)?;
        }
        session.learn_mirrored_parameters(&definitions.tools);
        let before = std::mem::replace(&mut *running.definitions.lock(), definitions.clone());
        running.listings.send_replace(Listing { ttl, has_changed: before != definitions });
        Ok(definitions)
    }

    async fn call(&self, mut call: Call) -> Result<Reply> {
        let running = self.running()?;
        match call.client.caller.clone() {
            Some(caller) if running.has_session_per_caller() => {
                running.sessions.callers.call(&caller, &mut call).await
            }
            _ => running.sessions.shared()?.call(&mut call).await,
        }
    }

    async fn health(&self) -> Health {
        let sessions = match self.running() {
            Ok(running) => &running.sessions,
            Err(error) => return Health::Down(error.message),
        };
        sessions.callers.check();
        if let Some(cause) = sessions.failure() {
            return Health::Down(cause);
        }
        let mut check = sessions.shared.check();
        let has_ended = timeout(SLOW_CHECK_THRESHOLD, check.changed()).await.is_ok();
        let is_needed = sessions.shared.has_calls() || sessions.callers.any_served();
        let condition = check.borrow().clone();
        match condition {
            Condition::Working if has_ended => Health::Ok,
            Condition::Working => Health::Degraded("it is slow to answer a health check".to_owned()),
            Condition::Failing { since, cause } if since.elapsed() >= DOWN_AFTER && !is_needed => {
                Health::Down(cause)
            }
            Condition::Failing { cause, .. } => Health::Degraded(cause),
        }
    }

    async fn shutdown(&self) {
        if let Some(Running { sessions, .. }) = &self.running {
            tokio::join!(sessions.shared.close(), sessions.callers.close());
        }
    }
}
