//! One self-contained request to an addon. It has the same shape whatever the client's revision or node.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{AddonId, Error, Event, Events, Json, Level, Mesh, Object, Result, code};

/// What a call asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Run the tool with the call's name.
    CallTool,
    /// Render the prompt with the call's name.
    GetPrompt,
    /// Read the resource whose URI is the call's name.
    ReadResource,
    /// Suggest values for an argument of a prompt. The params hold `argument` and `context`.
    CompletePrompt,
    /// Suggest values for a variable of a resource template.
    CompleteResource,
    /// Report changes of a resource with [`Call::resource_updated`] until cancelled. It has no deadline.
    Subscribe,
    /// Forget the parked call that the call's state names. Only addons that park calls get this.
    Abandon,
    /// Run the extension function with the call's name. The result is `{"value": ...}`.
    CallFunction,
}

impl Method {
    /// The MCP method that a call stands for, such as `tools/call`.
    pub fn mcp_name(self) -> &'static str {
        match self {
            Self::CallTool => "tools/call",
            Self::GetPrompt => "prompts/get",
            Self::ReadResource => "resources/read",
            Self::CompletePrompt | Self::CompleteResource => "completion/complete",
            Self::Subscribe => "resources/subscribe",
            Self::CallFunction => "hivemesh/function",
            Self::Abandon => "notifications/cancelled",
        }
    }
}

/// Equal for calls that are known to come from the same client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClientId(pub u64);

/// The client behind a call.
#[derive(Clone, Debug)]
pub struct Client {
    /// Tells clients apart, anonymous ones too.
    pub id: ClientId,
    /// The authenticated identity, or `None` for the anonymous one.
    pub caller: Option<Arc<str>>,
    /// MCP's `ClientCapabilities`.
    pub capabilities: Json,
    /// MCP's `clientInfo`, as the client gave it.
    pub info: Option<Json>,
    /// Whether the same `id` will come with this client's later calls.
    pub lasts: bool,
    /// The client is on the standard input of this very process.
    pub local: bool,
}

impl Default for Client {
    fn default() -> Self {
        Self {
            id: ClientId::default(),
            caller: None,
            capabilities: Json::EMPTY_OBJECT,
            info: None,
            lasts: false,
            local: false,
        }
    }
}

impl Client {
    /// Whether the client has declared a capability: `elicitation`, `sampling` or `roots`.
    pub fn can(&self, capability: &str) -> bool {
        self.capabilities.object().is_some_and(|all| all.get(capability).is_some_and(Json::is_object))
    }

    /// Fails with the error that MCP prescribes unless the client has declared `capability`.
    pub fn require(&self, capability: &str) -> Result<()> {
        if self.can(capability) {
            return Ok(());
        }
        let message = format!("The call needs the client capability `{capability}`");
        Err(Error::coded(code::MISSING_CAPABILITY, message)
            .with_data(json!({"requiredCapabilities": {capability: {}}})))
    }
}

/// W3C trace context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    /// `traceparent`: spans made for the call are its children.
    pub parent: String,
    /// `tracestate`, or empty.
    pub state: String,
}

/// A call's place in the mesh's own record of calls, which is kept whether or not traces are exported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The trace's id. Zero until a node has seen the call.
    pub trace: u128,
    /// The mesh's span that the call is within.
    pub span: u64,
    /// How often the call has been sent in vain from within that span.
    pub retries: u32,
}

/// What nodes note on a call as they pass it on.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    /// It does not reach an addon in another process.
    pub position: Position,
    /// The addons that a nested call has come through, outermost first.
    pub chain: Vec<AddonId>,
    /// How many of those steps count towards the limit on nesting.
    pub depth: u32,
    /// The caller may see why addons fail. It does not leave the front.
    pub is_from_operator: bool,
}

impl Routing {
    /// Whether an addon has made the call, and not a client.
    pub fn is_nested(&self) -> bool {
        !self.chain.is_empty()
    }
}

/// A request to an addon. A call is cancelled by dropping its future.
#[derive(Clone, Debug)]
pub struct Call {
    /// What is asked for.
    pub method: Method,
    /// The tool, prompt, URI or template, as the addon published it.
    pub name: String,
    /// The arguments of a tool or prompt. A tool's are valid by its input schema.
    pub arguments: Option<Json>,
    /// The request's other parameters.
    pub params: Object,
    /// The request's `_meta`, less the keys that have a field of their own here.
    pub meta: Object,
    /// The client's answers to the questions of the last round, by key.
    pub answers: Option<Json>,
    /// The state that this addon returned in the last round. The client cannot have changed it.
    pub state: Option<String>,
    /// Who asks.
    pub client: Client,
    /// Whether anyone wants progress.
    pub wants_progress: bool,
    /// The least severe log message that anyone wants.
    pub log_level: Option<Level>,
    /// When the call will be cancelled.
    pub deadline: Option<Instant>,
    /// The context to pass on to other systems, if the caller gave one or traces are exported.
    pub trace: Option<TraceContext>,
    /// Where notifications go.
    pub events: Events,
    #[doc(hidden)]
    pub routing: Routing,
    /// The way to other addons. Use it through [`Call::shadowed`], [`Call::tool`] and [`Call::function`].
    pub mesh: Mesh,
}

impl Call {
    /// A call with no arguments, from an anonymous client.
    pub fn new(method: Method, name: impl Into<String>) -> Self {
        Self {
            method,
            name: name.into(),
            arguments: None,
            params: Object::new(),
            meta: Object::new(),
            answers: None,
            state: None,
            client: Client::default(),
            wants_progress: false,
            log_level: None,
            deadline: None,
            trace: None,
            events: Events::default(),
            routing: Routing::default(),
            mesh: Mesh::default(),
        }
    }

    /// The arguments as a `T`. Absent arguments count as `{}`.
    pub fn input<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let text = self.arguments.as_ref().map_or(&b"{}"[..], Json::as_bytes);
        serde_json::from_slice(text)
            .map_err(|error| Error::invalid_params(format!("Invalid arguments for {}: {error}", self.name)))
    }

    /// The client's answer to the question with this key, if it has given one.
    pub fn answer<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let answers = self.answers.as_ref().and_then(Json::object).unwrap_or_default();
        let answer = answers.get(key).map(Json::parse).transpose();
        answer.map_err(|error| Error::invalid_params(format!("Invalid answer to `{key}`: {error}")))
    }

    /// Reports that `done` of `total` units of work are finished.
    pub fn progress(&self, done: f64, total: Option<f64>) {
        if self.wants_progress {
            let total = total.map(|total| ("total", Json::of(&total)));
            self.events
                .send(Event::Progress([("progress", Json::of(&done))].into_iter().chain(total).collect()));
        }
    }

    /// Sends a log message to the client, if it wants this level.
    pub fn log(&self, level: Level, data: impl Into<Value>) {
        if self.log_level.is_some_and(|least| level >= least) {
            self.events
                .send(Event::Log(Object::new().with("level", Json::of(&level)).with("data", data.into())));
        }
    }

    /// Reports, on a [`Method::Subscribe`] call, that the resource has changed.
    pub fn resource_updated(&self) {
        self.events.send(Event::ResourceUpdated(Object::new().with("uri", Json::of(&self.name))));
    }

    /// The error for a call that the addon has no handler for.
    pub fn unknown(&self) -> Error {
        match self.method {
            Method::CallTool => Error::invalid_params(format!("Unknown tool: {}", self.name)),
            Method::GetPrompt => Error::invalid_params(format!("Unknown prompt: {}", self.name)),
            Method::ReadResource => Error::resource_not_found(&self.name),
            _ => Error::coded(code::METHOD_NOT_FOUND, "Method not found"),
        }
    }
}
