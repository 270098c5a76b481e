//! Finds out a server's transport and revision: `server/discover` first, then `initialize`, then HTTP+SSE.

use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::manifest::{self, Server};
use hivemesh_addon_sdk::{Delivery, Error, Json, Object, Result, Value, code, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Address;
use super::event_source::EventSource;
use super::inbox::Inbox;
use super::link::{Link, Transport};
use super::stdio::Stdio;
use super::streamable::Streamable;
use crate::backend::Context;
use crate::mcp::{self, Message, Revision};

/// Some legacy servers ignore a request that comes before `initialize`.
const SILENCE: Duration = Duration::from_secs(3);

/// A server that is ready for requests.
pub struct Greeted {
    pub link: Link,
    /// The result of `server/discover` or `initialize`.
    pub greeting: Object,
    pub unsolicited: mpsc::Receiver<Message>,
}

struct Handshake<'a> {
    context: &'a Context,
    /// What the bridge declares to a legacy server.
    capabilities: Value,
}

pub async fn greet(settings: &manifest::Bridge, context: &Context) -> Result<Greeted> {
    let mut capabilities = json!({"sampling": {}, "elicitation": {"form": {}, "url": {}}});
    if settings.roots || context.node.serves_stdio {
        capabilities["roots"] = json!({"listChanged": true});
    }
    let handshake = Handshake { context, capabilities };
    let pinned = settings.protocol.as_deref().and_then(Revision::parse);
    let legacy = Some(pinned.unwrap_or(Revision::LAST_LEGACY)).filter(|revision| !revision.is_modern());
    match &settings.server {
        Server::Stdio(program) => {
            let start = async |inbox| Stdio::start(program, inbox, &context.output);
            match handshake.over(start, pinned).await {
                // Some legacy servers exit on a first request that is not `initialize`.
                Err(error) if error.delivery != Delivery::Answered && pinned.is_none() => {
                    handshake.over(start, legacy).await
                }
                outcome => outcome,
            }
        }
        Server::Http { url, headers } => {
            let connection = Address::new(url, headers)
                .map_err(|flaw| Error::new(flaw.message))?
                .connect(settings.oauth.as_ref())?;
            match handshake.over(async |inbox| Ok(Streamable::new(connection.clone(), inbox)), pinned).await {
                Err(error) if error.delivery == Delivery::Answered && legacy.is_some() => handshake
                    .over(|inbox| EventSource::open(connection, inbox), legacy)
                    .await
                    .map_err(|_| error),
                outcome => outcome,
            }
        }
    }
}

impl Handshake<'_> {
    async fn over<T, F>(
        &self,
        connect: impl FnOnce(Arc<Inbox>) -> F,
        revision: Option<Revision>,
    ) -> Result<Greeted>
    where
        T: Transport + 'static,
        F: Future<Output = Result<T>>,
    {
        let (inbox, unsolicited) = Inbox::new(self.context.clone());
        let inbox = Arc::new(inbox);
        let link = Link::new(Box::new(connect(inbox.clone()).await?), inbox);
        let (revision, greeting) = match revision {
            Some(Revision::MODERN) => discover(&link).await?,
            Some(legacy) => self.initialize(&link, legacy).await?,
            None => self.detect(&link).await?,
        };
        let link = link.speaking(revision);
        link.transport().settle(revision);
        if !revision.is_modern() {
            link.post(mcp::notification("notifications/initialized", &Object::new())).await?;
        }
        Ok(Greeted { link, greeting, unsolicited })
    }

    async fn detect(&self, link: &Link) -> Result<(Revision, Object)> {
        let mut probe = std::pin::pin!(discover(link));
        match timeout(SILENCE, &mut probe).await {
            Ok(Err(error)) if error.delivery != Delivery::Refused => {
                self.initialize(link, Revision::LAST_LEGACY).await
            }
            Ok(outcome) => outcome,
            // It may only be slow to start. Having seen both requests, it is legacy if it accepts the second.
            Err(_) => match self.initialize(link, Revision::LAST_LEGACY).await {
                Err(error) => timeout(SILENCE, probe).await.ok().and_then(Result::ok).ok_or(error),
                outcome => outcome,
            },
        }
    }

    async fn initialize(&self, link: &Link, wanted: Revision) -> Result<(Revision, Object)> {
        let params = Object::new()
            .with("protocolVersion", Json::of(wanted.as_str()))
            .with("capabilities", self.capabilities.clone())
            .with("clientInfo", mcp::implementation());
        let greeting = link.speaking(wanted).ask("initialize", params).await?;
        let offered = greeting.string("protocolVersion").unwrap_or_default();
        let revision = Revision::parse(&offered).filter(|revision| !revision.is_modern());
        Ok((
            revision
                .ok_or_else(|| Error::new(format!("the server speaks the unknown revision {offered:?}")))?,
            greeting,
        ))
    }
}

async fn discover(link: &Link) -> Result<(Revision, Object)> {
    let has_ours = |versions: Option<&Json>| {
        versions
            .and_then(|it| it.parse::<Vec<String>>().ok())
            .is_some_and(|all| all.iter().any(|it| it == Revision::MODERN.as_str()))
    };
    let mut outcome = link.ask("server/discover", Object::new()).await;
    // A server that refuses a revision names those that it supports, and expects another try with one of them.
    if let Err(Error { code: code::UNSUPPORTED_VERSION, data: Some(data), .. }) = &outcome
        && has_ours(data.object().unwrap_or_default().get("supported"))
    {
        outcome = link.ask("server/discover", Object::new()).await;
    }
    let greeting = Some(outcome?).filter(|greeting| has_ours(greeting.get("supportedVersions")));
    Ok((
        Revision::MODERN,
        greeting.ok_or_else(|| Error::new("the server does not speak revision 2026-07-28"))?,
    ))
}
