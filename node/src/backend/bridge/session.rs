//! One connection to a server, after the handshake: turns calls into its requests, and its results into replies.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use hivemesh_addon_sdk::{
    Call, Definitions, Error, Host, InputRequired, Json, Method, Object, Reply, Result, code, json, manifest,
};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::handshake::{Greeted, greet};
use super::inbox::{Inbound, unanswerable};
use super::link::{Exchange, Link};
use super::lists;
use super::parking::{Parking, Resumed};
use super::roots::{self, Roots};
use super::subscriptions::Subscriptions;
use crate::backend::{Context, Output};
use crate::mcp::headers::Mirrored;
use crate::mcp::{self, Message};

pub struct Session {
    shared: Arc<Shared>,
    parking: Parking,
    output: Output,
    definitions: Mutex<Definitions>,
    /// By tool, for a modern server.
    mirrored: ArcSwap<HashMap<String, Vec<Mirrored>>>,
    _attendant: AbortOnDropHandle<()>,
}

struct Shared {
    link: Link,
    capabilities: Object,
    roots: Roots,
    subscriptions: Subscriptions,
}

impl Session {
    pub async fn open(
        settings: &manifest::Bridge,
        patience: Duration,
        context: &Context,
        host: Host,
    ) -> Result<Self> {
        let Greeted { link, greeting, unsolicited } = greet(settings, context).await?;
        let capabilities = greeting.get("capabilities").and_then(Json::object).unwrap_or_default();
        let shared = Arc::new(Shared {
            link: link.clone(),
            capabilities,
            roots: Roots::new(settings.roots),
            subscriptions: Subscriptions::default(),
        });
        let attendant = AbortOnDropHandle::new(tokio::spawn(shared.clone().attend(unsolicited, host)));
        // Clients share the session, so it gets every level and each call takes what it asked for.
        if !link.is_modern() && shared.capabilities.get("logging").is_some() {
            tokio::time::timeout(
                Duration::from_secs(3),
                link.ask("logging/setLevel", Object::new().with("level", json!("debug"))),
            )
            .await
            .ok();
        }
        let instructions = greeting.string("instructions").map(String::from).filter(|text| !text.is_empty());
        Ok(Self {
            shared,
            parking: Parking::new(link, patience, context.node.limits.max_parked.get()),
            output: context.output.clone(),
            definitions: Mutex::new(Definitions { instructions, ..Definitions::default() }),
            mirrored: ArcSwap::default(),
            _attendant: attendant,
        })
    }

    pub async fn definitions(&self) -> Result<Definitions> {
        let mut definitions = self.definitions.lock().clone();
        lists::refresh(&self.shared.link, &self.shared.capabilities, &mut definitions, &self.output).await?;
        let mirrored = definitions.tools.iter().filter(|_| self.shared.link.is_modern()).filter_map(|tool| {
            let tool = tool.object()?;
            let marks = Mirrored::all_in(tool.get("inputSchema")?).ok().filter(|marks| !marks.is_empty())?;
            Some((tool.string("name")?.into_owned(), marks))
        });
        self.mirrored.store(Arc::new(mirrored.collect()));
        self.definitions.lock().clone_from(&definitions);
        Ok(definitions)
    }

    pub async fn ping(&self) -> Result<Object> {
        let link = &self.shared.link;
        tokio::select! {
            answer = link.ask(if link.is_modern() { "server/discover" } else { "ping" }, Object::new()) => answer,
            // A server that does one thing at a time answers nothing while it waits for a client's answer.
            () = self.parking.occupied() => Ok(Object::new()),
        }
    }

    pub fn is_modern(&self) -> bool {
        self.shared.link.is_modern()
    }

    pub fn has_ended(&self) -> bool {
        self.shared.link.inbox().cause_of_end().is_some()
    }

    pub async fn close(&self) {
        self.shared.link.transport().close().await;
    }

    pub async fn call(&self, mut call: Call) -> Result<Reply> {
        let Shared { link, roots, subscriptions, .. } = &*self.shared;
        roots.screen(&mut call);
        let mut exchange = match (call.method, call.state.as_deref().filter(|_| !link.is_modern())) {
            (Method::Subscribe, _) => return subscriptions.follow(&call).await,
            (Method::Abandon, ticket) => {
                self.parking.abandon(ticket.unwrap_or_default());
                return Ok(Reply::Complete(Object::new()));
            }
            (_, Some(ticket)) => match self.parking.resume(ticket, &call)? {
                Resumed::Running(exchange) => exchange,
                Resumed::StillAsking(reply) => return Ok(reply),
            },
            (Method::CompletePrompt | Method::CompleteResource, None) => self.request(&call)?,
            (_, None) => match roots.update(link, &call).await {
                Some(question) => return Ok(question),
                None => self.request(&call)?,
            },
        };
        loop {
            match exchange.next().await {
                Inbound::Response(outcome) => return self.reply(&call, outcome),
                Inbound::Question(question) => {
                    match mcp::require_support(&call.client, &question.method, &question.params) {
                        Ok(()) => return self.parking.park(exchange, question),
                        Err(why) => {
                            link.answer(&question.id, &Err(Error::coded(code::METHOD_NOT_FOUND, why.message)))
                        }
                    }
                }
            }
        }
    }

    fn request(&self, call: &Call) -> Result<Exchange> {
        let (link, name) = (&self.shared.link, Json::of(&call.name));
        let reference = |kind: &str, key| Object::new().with("type", Json::of(kind)).with(key, name.clone());
        let mut params = match call.method {
            Method::CompletePrompt => call.params.clone().with("ref", reference("ref/prompt", "name")),
            Method::CompleteResource => call.params.clone().with("ref", reference("ref/resource", "uri")),
            Method::ReadResource => call.params.clone().with("uri", name),
            _ => call.params.clone().with("name", name),
        };
        let modern = |value: Option<Json>| value.filter(|_| link.is_modern());
        let optional = [
            ("arguments", call.arguments.clone()),
            ("inputResponses", modern(call.answers.clone())),
            ("requestState", modern(call.state.as_ref().map(Json::of))),
        ];
        optional
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .for_each(|(key, value)| params.set(key, value));
        let mut headers = HeaderMap::new();
        if let Some(marks) = self.mirrored.load().get(&call.name).filter(|_| call.method == Method::CallTool)
        {
            marks.iter().for_each(|mark| mark.write(call.arguments.as_ref(), &mut headers));
        }
        link.open(mcp::method_name(call.method), params, Some((call, headers)))
    }

    fn reply(&self, call: &Call, outcome: Result<Object>) -> Result<Reply> {
        let is_modern = self.shared.link.is_modern();
        let names_a_uri = |error: &Error| {
            error.data.as_ref().and_then(Json::object).is_some_and(|it| it.get("uri").is_some())
        };
        let mut result = outcome.map_err(|error| match (call.method, error.code) {
            (Method::ReadResource, code::INVALID_PARAMS) if is_modern && names_a_uri(&error) => {
                Error { code: code::RESOURCE_NOT_FOUND, ..error }
            }
            _ => error,
        })?;
        if !is_modern || result.string("resultType").as_deref() != Some("input_required") {
            return Ok(Reply::Complete(result));
        }
        let questions = result.remove("inputRequests").as_ref().and_then(Json::object).unwrap_or_default();
        for (_, question) in questions.iter() {
            // The front checks every question too, but only this side knows that roots are barred.
            if question.object().is_some_and(|it| it.string("method").as_deref() == Some(roots::METHOD)) {
                call.client.require("roots")?;
            }
        }
        let state = result.remove("requestState").and_then(|state| state.parse().ok());
        Ok(Reply::InputRequired(InputRequired { questions, state, parked: false, rest: result }))
    }
}

impl Shared {
    /// Deals with all that belongs to no call, until the connection ends.
    async fn attend(self: Arc<Self>, mut unsolicited: mpsc::Receiver<Message>, host: Host) {
        let answer = async {
            while let Some(message) = unsolicited.recv().await {
                self.hear(message, &host);
            }
        };
        let work =
            async { tokio::join!(answer, self.subscriptions.maintain(&self.link, &self.capabilities)) };
        tokio::select! {
            cause = self.link.inbox().ended() => host.failed(cause),
            _ = work => {}
        }
    }

    fn hear(&self, message: Message, host: &Host) {
        match message {
            Message::Request { id, method, .. } => match method.as_str() {
                "ping" => self.link.answer(&id, &Ok(Object::new())),
                roots::METHOD => self.link.answer(&id, &self.roots.answer()),
                _ => self.link.answer(&id, &Err(unanswerable())),
            },
            Message::Notification { method, params } => match method.as_str() {
                "notifications/resources/updated" => self.subscriptions.updated(params),
                // A list may have changed while nothing listened.
                "notifications/subscriptions/acknowledged" => host.definitions_changed(),
                method if method.ends_with("/list_changed") => host.definitions_changed(),
                _ => {}
            },
            Message::Response { .. } => {}
        }
    }
}
