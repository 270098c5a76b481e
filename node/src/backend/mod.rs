//! The kinds of addon. Each implements the SDK's `Addon` trait, and this is the only place that tells them apart.

mod alone;
mod bridge;
mod child;
mod external;
mod grpc;
mod linked;
mod listed;
mod output;
mod prefixed;

mod tickets;

use crate::manifest::Manifest;
use crate::manifest::{Program, Server, Severity, Source, nearest};
pub use alone::alone;
pub use grpc::contract::Contract;
pub use grpc::{ENVELOPE, describe};
use hivemesh_addon_sdk::grpc::Certificates;
use hivemesh_addon_sdk::{Addon, Constructor};
pub use output::Output;

pub use tickets::Tickets;
use tokio::sync::watch;

use crate::limits::Limits;
use crate::manifest::Secrets;
use crate::mcp::Revision;
use crate::memory::{Account, Budget, Holder};
use crate::net::http_client::is_private;

/// Builds a fresh addon, on the thread where it will run.
pub type Build = Box<dyn FnOnce() -> Box<dyn Addon> + Send>;

pub struct Backend {
    pub build: Build,
    /// It is someone else's code, so it needs a thread of its own.
    pub may_block: bool,
}

/// The node's settings that backends heed.
#[derive(Clone)]
pub struct NodeSettings {
    /// Served on the mesh port, for addons that this node did not start.
    pub tickets: Tickets,
    pub certificates: Certificates,
    pub limits: Limits,
    /// The node has a client on its standard input.
    pub serves_stdio: bool,
    /// Memory for large results.
    pub results: Budget,
    /// Signalled when some client of the cluster has started, or has named an unknown tool.
    pub lists_wanted: watch::Sender<()>,
}

impl NodeSettings {
    /// For an addon that runs outside any node.
    pub fn alone() -> Self {
        let limits = Limits::default();
        Self {
            tickets: Tickets::new("", limits.max_message),
            certificates: Certificates::default(),
            limits,
            serves_stdio: false,
            results: limits.result_budget(),
            lists_wanted: watch::Sender::new(()),
        }
    }
}

#[derive(Clone)]
pub struct Context {
    pub node: NodeSettings,
    pub output: Output,
}

impl Context {
    /// The addon's share of the memory for large results.
    pub fn results(&self) -> Account {
        self.node.results.account(Holder::Addon(self.output.addon.clone()))
    }
}

pub fn prepare(manifest: &Manifest, context: Context) -> Result<Backend, String> {
    let (identity, prefix) = (manifest.identity.clone(), manifest.prefix.clone());
    let build: Build = match manifest.source.clone() {
        Source::Linked { namespace, function } => {
            let constructor = constructor(&namespace, &function).map_err(|flaw| flaw.message)?;
            Box::new(move || {
                context.output.secrets.hide_in_panics_of_this_thread();
                Box::new(linked::Linked((constructor.build)()))
            })
        }
        Source::Process(program) => {
            Box::new(|| Box::new(grpc::Grpc::new(identity, grpc::Place::Child(program), context)))
        }
        Source::Endpoint(address) => {
            Box::new(|| Box::new(grpc::Grpc::new(identity, grpc::Place::At(address), context)))
        }
        Source::Bridge(settings) => {
            let limits = manifest.limits;
            Box::new(move || Box::new(bridge::Bridge::new(identity, settings, limits, context)))
        }
        Source::External(settings) => {
            Box::new(|| Box::new(external::External::new(identity, settings, context)))
        }
    };
    let build: Build = if manifest.listed { Box::new(|| Box::new(listed::Listed(build()))) } else { build };
    let build: Build = match prefix {
        Some(prefix) => Box::new(move || Box::new(prefixed::Prefixed::new(prefix, build()))),
        None => build,
    };
    Ok(Backend { build, may_block: matches!(manifest.source, Source::Linked { .. }) })
}

/// Something that keeps a well-formed manifest from running on this node.
pub struct Flaw {
    pub severity: Severity,
    pub key: &'static str,
    pub message: String,
    pub hint: String,
}

impl Flaw {
    fn error(key: &'static str, message: impl ToString, hint: impl ToString) -> Self {
        Self { severity: Severity::Error, key, message: message.to_string(), hint: hint.to_string() }
    }
}

/// What can be known to be wrong without starting anything.
pub fn flaw(manifest: &Manifest) -> Option<Flaw> {
    match &manifest.source {
        Source::Linked { namespace, function } => constructor(namespace, function).err(),
        Source::Process(program) => missing_program(program),
        Source::External(settings) => external::flaw(settings),
        Source::Endpoint(address) => {
            let error = hivemesh_addon_sdk::grpc::endpoint(address).err()?;
            Some(Flaw::error("endpoint", error, r#"for example, endpoint = "127.0.0.1:50051""#))
        }
        Source::Bridge(bridge)
            if bridge.protocol.as_deref().is_some_and(|it| Revision::parse(it).is_none()) =>
        {
            Some(Flaw::error(
                "protocol",
                "`protocol` is not a revision of MCP",
                format!("use one of {}", Revision::names().join(", ")),
            ))
        }
        Source::Bridge(bridge)
            if bridge
                .oauth
                .as_ref()
                .is_some_and(|it| !it.token_url.parse().is_ok_and(|url| is_private(&url))) =>
        {
            Some(Flaw::error(
                "oauth",
                "`token-url` would send the secret in the clear",
                "start it with https://",
            ))
        }
        Source::Bridge(bridge) => match &bridge.server {
            Server::Stdio(program) => missing_program(program),
            Server::Http { url, headers } => bridge::Address::new(url, headers).err(),
        },
    }
}

/// What only reading the files that a manifest names can show. It is too slow to repeat on every change.
pub fn flaws_in_files(manifest: &Manifest) -> Vec<Flaw> {
    let Source::External(settings) = &manifest.source else { return Vec::new() };
    let Some((key, outcome)) = external::rehearse(settings) else { return Vec::new() };
    let skipped = |why| Flaw { severity: Severity::Warning, ..Flaw::error(key, why, "it is not a tool") };
    match outcome {
        Ok(reasons) => reasons.into_iter().map(skipped).collect(),
        Err(error) => {
            vec![Flaw::error(key, Secrets::of(manifest).scrub(&error.message), "see docs/external.md")]
        }
    }
}

const WAYS_FORWARD: &str = "link its crate into a node, or run it as a process and give its `command`; \
    Clojure code cannot run here, so port it, or keep it in hive-mcp and add that as an `mcp-bridge`";

fn constructor(namespace: &str, function: &str) -> Result<&'static Constructor, Flaw> {
    Constructor::all().find(|it| (it.namespace, it.function) == (namespace, function)).ok_or_else(|| {
        let wanted = format!("{namespace}/{function}");
        let linked: Vec<_> =
            Constructor::all().map(|it| format!("{}/{}", it.namespace, it.function)).collect();
        let hint = nearest(&wanted, linked.iter().map(String::as_str))
            .map_or_else(|| WAYS_FORWARD.to_owned(), |near| format!("did you mean {near}?"));
        Flaw::error("init-ns", format!("the constructor {wanted} is not linked into this node"), hint)
    })
}

/// Only a warning: the program may be installed or built later, and the node keeps trying.
fn missing_program(program: &Program) -> Option<Flaw> {
    let message = format!("the program `{}` cannot be found", child::name(program));
    let flaw = Flaw::error("command", message, "install it, or give its path relative to the manifest");
    (!child::exists(program)).then_some(Flaw { severity: Severity::Warning, ..flaw })
}
