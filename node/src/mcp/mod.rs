//! MCP on the wire: messages, revisions, framing and headers. The front and the bridge share all of it.

mod client_key;
pub mod headers;
pub mod lines;
mod message;
pub mod multiline;
pub mod resource_alias;
mod revision;
pub mod sse;
pub mod url_elicitation;

pub use client_key::ClientKey;
use hivemesh_addon_sdk::{Client, Error, Json, Object, Result, code, json};
pub use message::{Invalid, Message, notification, request, response, response_in_parts};
pub use revision::Revision;

/// Keys of `_meta`.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS_TOKEN: &str = "progressToken";
    pub const TRACEPARENT: &str = "traceparent";
    pub const TRACESTATE: &str = "tracestate";
}

/// In an answer to a parked call's question: the client sent this JSON-RPC error instead of a result.
pub const ANSWER_ERROR: &str = "io.hivemesh/error";

/// How hivemesh introduces itself, as a server and as a client.
pub fn implementation() -> Json {
    Json::from_static(concat!(r#"{"name":"hivemesh","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#))
}

/// Fails unless the client has declared what a question needs: the part of its method before the slash, the mode
/// of an elicitation, and tools for sampling that has any. A client that names no mode has forms only.
pub fn require_support(client: &Client, method: &str, params: &Object) -> Result<()> {
    let capability = method.split('/').next().unwrap_or_default();
    client.require(capability)?;
    let declared =
        client.capabilities.object().and_then(|all| all.get(capability)?.object()).unwrap_or_default();
    let has = |key| params.get(key).is_some_and(|value| !value.is_null());
    let feature = match capability {
        "elicitation" => params.string("mode").unwrap_or("form".into()),
        "sampling" if has("tools") || has("toolChoice") => "tools".into(),
        _ => return Ok(()),
    };
    if declared.get(&feature).is_some() || (feature == "form" && declared.get("url").is_none()) {
        return Ok(());
    }
    let message = format!("The call needs the client capability `{capability}.{feature}`");
    Err(Error::coded(code::MISSING_CAPABILITY, message)
        .with_data(json!({"requiredCapabilities": {capability: {feature: {}}}})))
}

/// Whether a tool's definition marks it as read-only or idempotent, so that a call of it may run twice.
pub fn is_repeatable(tool: &Object) -> bool {
    let hints = tool.get("annotations").and_then(Json::object).unwrap_or_default();
    ["readOnlyHint", "idempotentHint"]
        .iter()
        .any(|hint| hints.get(hint).is_some_and(|flag| flag.as_bytes() == b"true"))
}

/// One of the four things that MCP lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn method(self) -> &'static str {
        match self {
            Self::Tools => "tools/list",
            Self::Prompts => "prompts/list",
            Self::Resources => "resources/list",
            Self::Templates => "resources/templates/list",
        }
    }

    /// The member of the result that holds the entries.
    pub fn member(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
        }
    }

    /// The member of an entry that names it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tools => "name",
            Self::Prompts => "name",
            Self::Resources => "uri",
            Self::Templates => "uriTemplate",
        }
    }

    /// The server capability that offers it. It is also the word in its notification and its listen filter.
    pub fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resources",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Tools => "tool",
            Self::Prompts => "prompt",
            Self::Resources => "resource",
            Self::Templates => "resource template",
        }
    }

    pub fn of(self, definitions: &mut hivemesh_addon_sdk::Definitions) -> &mut Vec<Json> {
        match self {
            Self::Tools => &mut definitions.tools,
            Self::Prompts => &mut definitions.prompts,
            Self::Resources => &mut definitions.resources,
            Self::Templates => &mut definitions.resource_templates,
        }
    }
}
