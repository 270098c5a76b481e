//! One connection to a server, after the handshake: turns calls into its requests, and its results into replies.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use hivemesh_addon_sdk::{Call, Error, Host, InputRequired, Json, Method, Object, Reply, Result, code, json};
use http::HeaderMap;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connector::{Connected, Connector};
use super::error::RequestError;
use super::inbox::unanswerable;
use super::link::{Exchange, Link};
use super::parking::{Parking, Resumed};
use super::pending::Inbound;
use super::roots::{self, Roots};
use super::subscriptions::Subscriptions;
use crate::mcp::headers::Mirrored;
use crate::mcp::{self, List, Message};

const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Session {
    pub link: Link,
    pub instructions: Option<String>,
    state: Arc<SessionState>,
    parking: Parking,
    /// By tool, for a modern server.
    mirrored: ArcSwap<HashMap<String, Vec<Mirrored>>>,
    /// Cancelled when another session has taken its place.
    retired: CancellationToken,
    _background: AbortOnDropHandle<()>,
}

struct SessionState {
    link: Link,
    capabilities: Object,
    roots: Roots,
    subscriptions: Subscriptions,
    /// Is told when the lists change and when the session ends.
    host: Option<Host>,
}

impl Session {
    pub async fn open(connector: &Connector, host: Option<Host>) -> Result<Self, RequestError> {
        let Connected { link, handshake, unsolicited } = connector.connect().await?;
        let state = Arc::new(SessionState {
            link: link.clone(),
            capabilities: handshake.get("capabilities").and_then(Json::object).unwrap_or_default(),
            roots: Roots::new(connector.settings.roots),
            subscriptions: Subscriptions::default(),
            host,
        });
        let background = AbortOnDropHandle::new(tokio::spawn(state.clone().run_background(unsolicited)));
        // Clients share the session, so it gets every level and each call takes what it asked for.
        if !link.is_modern() && state.capabilities.get("logging").is_some() {
            let set_level = link.ask("logging/setLevel", Object::new().with("level", json!("debug")));
            timeout(SET_LEVEL_TIMEOUT, set_level).await.ok();
        }
        let max_parked = connector.context.node.limits.max_parked.get();
        Ok(Self {
            instructions: handshake.string("instructions").map(String::from).filter(|text| !text.is_empty()),
            state,
            parking: Parking::new(link.clone(), connector.limits.timeout, max_parked),
            link,
            mirrored: ArcSwap::default(),
            retired: CancellationToken::new(),
            _background: background,
        })
    }

    pub fn declares(&self, list: List) -> bool {
        self.state.capabilities.get(list.capability()).is_some()
    }

    pub fn learn_mirrored_parameters(&self, tools: &[Json]) {
        let mirrored = tools.iter().filter(|_| self.link.is_modern()).filter_map(|tool| {
            let tool = tool.object()?;
            let parameters = Mirrored::all_in(tool.get("inputSchema")?)
                .ok()
                .filter(|parameters| !parameters.is_empty())?;
            Some((tool.string("name")?.into_owned(), parameters))
        });
        self.mirrored.store(Arc::new(mirrored.collect()));
    }

    pub fn has_parked_calls(&self) -> bool {
        !self.parking.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.link.inbox().cause_of_end().is_some()
    }

    /// Ends its subscriptions, which their fronts then make again. Calls in flight go on.
    pub fn retire(&self) {
        self.retired.cancel();
    }

    pub async fn close(&self) {
        self.link.transport().close().await;
    }

    async fn subscribe(&self, call: &Call) -> RequestError {
        tokio::select! {
            never = self.state.subscriptions.follow(call) => never,
            cause = self.link.inbox().ended() => RequestError::answered(cause),
            () = self.retired.cancelled() => RequestError::answered("the server has lost the session"),
        }
    }

    pub async fn call(&self, call: &mut Call) -> Result<Reply, RequestError> {
        let SessionState { link, roots, .. } = &*self.state;
        roots.remove_if_barred(call);
        let mut exchange = match (call.method, call.state.as_deref().filter(|_| !link.is_modern())) {
            (Method::Subscribe, _) => return Err(Box::pin(self.subscribe(call)).await),
            (Method::Abandon, ticket) => {
                self.parking.abandon(ticket.unwrap_or_default());
                return Ok(Reply::Complete(Object::new()));
            }
            (_, Some(ticket)) => match self.parking.resume(ticket, call).map_err(RequestError::Answered)? {
                Resumed::Running(exchange) => exchange,
                Resumed::StillAsking(reply) => return Ok(reply),
            },
            (Method::CompletePrompt | Method::CompleteResource, None) => self.request(call)?,
            (_, None) if !roots.are_wanted_from(call) => self.request(call)?,
            (_, None) => match Box::pin(roots.update(link, call)).await {
                Some(question) => return Ok(question),
                None => self.request(call)?,
            },
        };
        loop {
            match exchange.next().await {
                Inbound::Response(outcome) => return self.reply(call, outcome),
                Inbound::Question(question) => {
                    match mcp::require_support(&call.client, &question.method, &question.params) {
                        Ok(()) => {
                            return self.parking.park(exchange, question).map_err(RequestError::Answered);
                        }
                        Err(why) => {
                            link.answer(&question.id, &Err(Error::coded(code::METHOD_NOT_FOUND, why.message)))
                        }
                    }
                }
            }
        }
    }

    fn request(&self, call: &Call) -> Result<Exchange, RequestError> {
        let link = &self.state.link;
        let name = Json::of_str(&call.name);
        let reference = |kind: &str, key| Object::new().with("type", Json::of(kind)).with(key, name.clone());
        let mut params = match call.method {
            Method::CompletePrompt => call.params.clone().with("ref", reference("ref/prompt", "name")),
            Method::CompleteResource => call.params.clone().with("ref", reference("ref/resource", "uri")),
            Method::ReadResource => call.params.clone().with("uri", name),
            _ => call.params.clone().with("name", name),
        };
        if let Some(arguments) = &call.arguments {
            params.set("arguments", arguments.clone());
        }
        if link.is_modern() {
            if let Some(answers) = &call.answers {
                params.set("inputResponses", answers.clone());
            }
            if let Some(state) = &call.state {
                params.set("requestState", Json::of(state));
            }
        }
        let mut headers = HeaderMap::new();
        if call.method == Method::CallTool
            && let Some(parameters) = self.mirrored.load().get(&call.name)
        {
            for parameter in parameters {
                parameter.write(call.arguments.as_ref(), &mut headers);
            }
        }
        link.open(call.method.mcp_name(), params, Some((call, headers)))
    }

    fn reply(&self, call: &Call, outcome: Result<Object, RequestError>) -> Result<Reply, RequestError> {
        let is_modern = self.state.link.is_modern();
        let names_a_uri = |error: &Error| {
            error.data.as_ref().and_then(Json::object).is_some_and(|data| data.get("uri").is_some())
        };
        let mut result = outcome.map_err(|error| match error.rpc_error() {
            Some(error @ Error { code: code::INVALID_PARAMS, .. })
                if is_modern && call.method == Method::ReadResource && names_a_uri(error) =>
            {
                RequestError::Answered(Error { code: code::RESOURCE_NOT_FOUND, ..error.clone() })
            }
            _ => error,
        })?;
        if !is_modern || result.string("resultType").as_deref() != Some("input_required") {
            return Ok(Reply::Complete(result));
        }
        let questions = result.remove("inputRequests").as_ref().and_then(Json::object).unwrap_or_default();
        for (_, question) in questions.iter() {
            // The front checks every question too, but only this side knows that roots are barred.
            if question
                .object()
                .is_some_and(|question| question.string("method").as_deref() == Some(roots::METHOD))
            {
                call.client.require("roots").map_err(RequestError::Answered)?;
            }
        }
        let state = result.remove("requestState").and_then(|state| state.parse().ok());
        Ok(Reply::InputRequired(InputRequired { questions, state, parked: false, rest: result }))
    }
}

impl SessionState {
    /// Handles the messages that belong to no call, until the connection ends.
    async fn run_background(self: Arc<Self>, mut unsolicited: mpsc::Receiver<Message>) {
        let answer = async {
            while let Some(message) = unsolicited.recv().await {
                self.on_unsolicited(message);
            }
        };
        let work =
            async { tokio::join!(answer, self.subscriptions.maintain(&self.link, &self.capabilities)) };
        tokio::select! {
            cause = self.link.inbox().ended() => {
                if let Some(host) = &self.host {
                    host.failed(&cause);
                }
            }
            _ = work => {}
        }
    }

    fn on_unsolicited(&self, message: Message) {
        let lists_changed = || {
            if let Some(host) = &self.host {
                host.definitions_changed();
            }
        };
        match message {
            Message::Request { id, method, .. } => match method.as_str() {
                "ping" => self.link.answer(&id, &Ok(Object::new())),
                roots::METHOD => self.link.answer(&id, &self.roots.answer()),
                _ => self.link.answer(&id, &Err(unanswerable())),
            },
            Message::Notification { method, params } => match method.as_str() {
                "notifications/resources/updated" => self.subscriptions.updated(params),
                // A list may have changed while nothing listened.
                "notifications/subscriptions/acknowledged" => lists_changed(),
                method if method.ends_with("/list_changed") => lists_changed(),
                _ => {}
            },
            Message::Response { .. } => {}
        }
    }
}
