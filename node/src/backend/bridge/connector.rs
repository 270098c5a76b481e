//! Opens sessions with a server. For the first, it finds out the server's transport and revision:
//! `server/discover`, then `initialize`, then HTTP+SSE.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hivemesh_addon_sdk::{Error, Json, Object, Result, code, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::connection::{Address, Connection};
use super::error::RequestError;
use super::event_source::EventSource;
use super::inbox::Inbox;
use super::link::{Link, Transport};
#[cfg(test)]
use super::scripted::ScriptedServer;
use super::stdio::Stdio;
use super::streamable::Streamable;
use crate::backend::Context;
use crate::manifest::{self, Program, Server};
use crate::mcp::{self, Message, Revision};

/// Some legacy servers ignore a request that comes before `initialize`.
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Connector {
    pub settings: manifest::Bridge,
    pub limits: manifest::Limits,
    pub context: Context,
    endpoint: Endpoint,
    detected: OnceLock<Dialect>,
}

enum Endpoint {
    Stdio(Program),
    Http(Box<Connection>),
    #[cfg(test)]
    Scripted(Arc<ScriptedServer>),
}

/// The revision and transport to use with a server.
#[derive(Clone, Copy)]
struct Dialect {
    /// `None` until it is detected.
    revision: Option<Revision>,
    /// For HTTP: the transport is HTTP+SSE.
    is_event_source: bool,
}

/// A server that is ready for requests.
pub struct Connected {
    pub link: Link,
    /// The result of `server/discover` or `initialize`.
    pub handshake: Object,
    pub unsolicited: mpsc::Receiver<Message>,
}

impl Connector {
    pub fn new(settings: manifest::Bridge, limits: manifest::Limits, context: Context) -> Result<Self> {
        let endpoint = match &settings.server {
            Server::Stdio(program) => Endpoint::Stdio(program.clone()),
            Server::Http { url, headers } => {
                let address = Address::new(url, headers).map_err(|flaw| Error::new(flaw.message))?;
                Endpoint::Http(Box::new(Connection::new(
                    address,
                    settings.oauth.as_ref(),
                    &context.output.secrets,
                )?))
            }
        };
        Ok(Self { settings, limits, context, endpoint, detected: OnceLock::new() })
    }

    /// Connects to `server` in place of the one in `settings`, and treats it as that kind of server.
    #[cfg(test)]
    pub fn scripted(
        settings: manifest::Bridge,
        limits: manifest::Limits,
        context: Context,
        server: Arc<ScriptedServer>,
    ) -> Self {
        Self { settings, limits, context, endpoint: Endpoint::Scripted(server), detected: OnceLock::new() }
    }

    pub fn is_stdio(&self) -> bool {
        matches!(self.settings.server, Server::Stdio(_))
    }

    /// A modern server keeps no session, but a process keeps whatever it likes, whichever revision it speaks.
    pub fn server_keeps_state(&self) -> bool {
        self.is_stdio()
            || self.detected.get().is_none_or(|dialect| dialect.revision != Some(Revision::MODERN))
    }

    /// How often the server has refused an OAuth token, which was then replaced.
    pub fn refused_tokens(&self) -> u64 {
        match &self.endpoint {
            Endpoint::Http(connection) => connection.refused_tokens(),
            _ => 0,
        }
    }

    pub async fn connect(&self) -> Result<Connected, RequestError> {
        if let Some(&dialect) = self.detected.get() {
            return self.connect_as(dialect).await;
        }
        let pinned = self.settings.protocol.as_deref().and_then(Revision::parse);
        let error = match self.connect_as(Dialect { revision: pinned, is_event_source: false }).await {
            Ok(connected) => return Ok(connected),
            Err(error) => error,
        };
        let legacy = Some(pinned.unwrap_or(Revision::LAST_LEGACY));
        match (&self.settings.server, &error) {
            // Some legacy servers exit on a first request that is not `initialize`.
            (Server::Stdio(_), RequestError::Lost(_) | RequestError::SessionEnded(_)) if pinned.is_none() => {
                self.connect_as(Dialect { revision: legacy, is_event_source: false }).await
            }
            (Server::Http { .. }, RequestError::Answered(_) | RequestError::Status { .. })
                if pinned != Some(Revision::MODERN) =>
            {
                self.connect_as(Dialect { revision: legacy, is_event_source: true }).await.map_err(|_| error)
            }
            _ => Err(error),
        }
    }

    async fn connect_as(&self, dialect: Dialect) -> Result<Connected, RequestError> {
        let (inbox, unsolicited) = Inbox::new(self.context.clone());
        let inbox = Arc::new(inbox);
        let link = Link::new(self.transport(dialect, inbox.clone()).await?, inbox);
        let (revision, handshake) = match dialect.revision {
            Some(Revision::MODERN) => discover(&link).await?,
            Some(legacy) => self.initialize(&link, legacy).await?,
            None => self.detect(&link).await?,
        };
        let link = link.with_revision(revision);
        link.transport().on_handshake(revision);
        if !revision.is_modern() {
            link.post(mcp::notification("notifications/initialized", &Object::new())).await?;
        }
        self.detected.get_or_init(|| Dialect { revision: Some(revision), ..dialect });
        Ok(Connected { link, handshake, unsolicited })
    }

    async fn transport(
        &self,
        dialect: Dialect,
        inbox: Arc<Inbox>,
    ) -> Result<Box<dyn Transport>, RequestError> {
        Ok(match &self.endpoint {
            Endpoint::Stdio(program) => {
                let stdio = Stdio::start(program, inbox, &self.context.output);
                Box::new(stdio.map_err(|error| RequestError::Unreachable(error.message))?)
            }
            Endpoint::Http(connection) if dialect.is_event_source => {
                Box::new(EventSource::open(connection.for_new_session(), inbox).await?)
            }
            Endpoint::Http(connection) => Box::new(Streamable::new(connection.for_new_session(), inbox)),
            #[cfg(test)]
            Endpoint::Scripted(server) => server.connect(inbox),
        })
    }

    /// Legacy servers refuse `server/discover` with any error or status, so only `initialize` can tell.
    async fn detect(&self, link: &Link) -> Result<(Revision, Object), RequestError> {
        let mut probe = std::pin::pin!(discover(link));
        match timeout(DISCOVER_TIMEOUT, &mut probe).await {
            Ok(outcome @ (Ok(_) | Err(RequestError::Unreachable(_)))) => outcome,
            Ok(Err(_)) => self.initialize(link, Revision::LAST_LEGACY).await,
            // It may only be slow to start. Having seen both requests, it is legacy if it accepts the second.
            Err(_) => match self.initialize(link, Revision::LAST_LEGACY).await {
                Err(error) => match timeout(DISCOVER_TIMEOUT, probe).await {
                    Ok(Ok(discovered)) => Ok(discovered),
                    _ => Err(error),
                },
                outcome => outcome,
            },
        }
    }

    async fn initialize(&self, link: &Link, wanted: Revision) -> Result<(Revision, Object), RequestError> {
        let mut capabilities = json!({"sampling": {"tools": {}}, "elicitation": {"form": {}, "url": {}}});
        if self.settings.roots || self.context.node.serves_stdio {
            capabilities["roots"] = json!({"listChanged": true});
        }
        let params = Object::new()
            .with("protocolVersion", Json::of(wanted.as_str()))
            .with("capabilities", capabilities)
            .with("clientInfo", mcp::implementation());
        let handshake = link.with_revision(wanted).ask("initialize", params).await?;
        let offered = handshake.string("protocolVersion").unwrap_or_default();
        match Revision::parse(&offered) {
            Some(revision) if !revision.is_modern() => Ok((revision, handshake)),
            _ => Err(RequestError::answered(format!("the server speaks the unknown revision {offered:?}"))),
        }
    }
}

async fn discover(link: &Link) -> Result<(Revision, Object), RequestError> {
    let mut outcome = link.ask("server/discover", Object::new()).await;
    // A server that refuses a revision names those that it supports, and expects another try with one of them.
    if let Some(Error { code: code::UNSUPPORTED_VERSION, data: Some(data), .. }) =
        outcome.as_ref().err().and_then(RequestError::rpc_error)
        && lists_modern(data.object().unwrap_or_default().get("supported"))
    {
        outcome = link.ask("server/discover", Object::new()).await;
    }
    let handshake = outcome?;
    if !lists_modern(handshake.get("supportedVersions")) {
        return Err(RequestError::answered("the server does not speak revision 2026-07-28"));
    }
    Ok((Revision::MODERN, handshake))
}

fn lists_modern(versions: Option<&Json>) -> bool {
    let versions: Vec<String> = versions.and_then(|list| list.parse().ok()).unwrap_or_default();
    versions.iter().any(|version| version == Revision::MODERN.as_str())
}
