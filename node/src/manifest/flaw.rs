//! Static checks of a well-formed manifest: what keeps it from running on this node.

use hivemesh_addon_sdk::Constructor;

use super::{Bridge, Manifest, Program, Server, Severity, Source, nearest};
use crate::mcp::Revision;
use crate::net::http_client::is_private;

const NOT_LINKED_HINT: &str = "link its crate into a node, or run it as a process and give its `command`; \
    Clojure code cannot run here, so port it, or keep it in hive-mcp and add that as an `mcp-bridge`";

/// Something that keeps a well-formed manifest from running on this node.
#[derive(Clone, PartialEq, Eq)]
pub struct Flaw {
    pub severity: Severity,
    /// The manifest's key that the message is about.
    pub key: &'static str,
    pub message: String,
    pub hint: String,
}

impl Flaw {
    pub fn error(key: &'static str, message: impl ToString, hint: impl ToString) -> Self {
        Self { severity: Severity::Error, key, message: message.to_string(), hint: hint.to_string() }
    }

    pub fn warning(key: &'static str, message: impl ToString, hint: impl ToString) -> Self {
        Self { severity: Severity::Warning, ..Self::error(key, message, hint) }
    }
}

impl Manifest {
    /// The first flaw that can be found without a backend. Those that need one are checked by `backend::flaw`.
    pub fn flaw(&self) -> Option<Flaw> {
        match &self.source {
            Source::Linked { namespace, function } => linked_constructor(namespace, function).err(),
            Source::Process(program) => missing_program(program),
            Source::Endpoint(address) => {
                let error = hivemesh_addon_sdk::grpc::endpoint(address).err()?;
                Some(Flaw::error("endpoint", error, r#"for example, endpoint = "127.0.0.1:50051""#))
            }
            Source::Bridge(bridge) => bridge_flaw(bridge),
            Source::External(_) => None,
        }
    }
}

fn bridge_flaw(bridge: &Bridge) -> Option<Flaw> {
    if let Some(protocol) = &bridge.protocol
        && Revision::parse(protocol).is_none()
    {
        let hint = format!("use one of {}", Revision::names().join(", "));
        return Some(Flaw::error("protocol", "`protocol` is not a revision of MCP", hint));
    }
    if let Some(oauth) = &bridge.oauth
        && !oauth.token_url.parse().is_ok_and(|url| is_private(&url))
    {
        let message = "`token-url` would send the secret in the clear";
        return Some(Flaw::error("oauth", message, "start it with https://"));
    }
    match &bridge.server {
        Server::Stdio(program) => missing_program(program),
        Server::Http { .. } => None,
    }
}

/// Finds the constructor that `init-ns` and `init-fn` name.
pub fn linked_constructor(namespace: &str, function: &str) -> Result<&'static Constructor, Flaw> {
    let mut others = Vec::new();
    for constructor in Constructor::all() {
        if constructor.namespace == namespace && constructor.function == function {
            return Ok(constructor);
        }
        others.push(format!("{}/{}", constructor.namespace, constructor.function));
    }
    let wanted = format!("{namespace}/{function}");
    let hint = match nearest(&wanted, others.iter().map(String::as_str)) {
        Some(near) => format!("did you mean {near}?"),
        None => NOT_LINKED_HINT.to_owned(),
    };
    Err(Flaw::error("init-ns", format!("the constructor {wanted} is not linked into this node"), hint))
}

/// Only a warning: the program may be installed or built later, and the node keeps trying.
pub fn missing_program(program: &Program) -> Option<Flaw> {
    if program.exists() {
        return None;
    }
    let message = format!("the program `{}` cannot be found", program.name());
    Some(Flaw::warning("command", message, "install it, or give its path relative to the manifest"))
}
