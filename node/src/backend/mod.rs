//! The kinds of addon. Each implements the SDK's `Addon` trait, so the host and the router treat all alike.

mod alone;
mod bridge;
mod child;
mod external;
mod grpc;
mod linked;
mod output;
mod published;
mod tickets;
mod tool_name;
mod unresponsive;

use hivemesh_addon_sdk::grpc::Certificates;
use hivemesh_addon_sdk::{Addon, Definitions, Error, Json, Result};
use tokio::sync::watch;

pub use self::alone::alone;
pub use self::grpc::contract::Contract;
pub use self::grpc::{ENVELOPE, describe};
pub use self::output::Output;
use self::published::{Publication, Published};
pub use self::tickets::Tickets;
pub use self::unresponsive::{Silence, Unresponsive};
use crate::limits::Limits;
use crate::manifest::{Flaw, Manifest, Secrets, Server, Source, linked_constructor};
use crate::memory::{Account, Budget, Holder};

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

pub fn prepare(manifest: &Manifest, context: Context) -> Result<Backend> {
    let identity = manifest.identity.clone();
    let publication = Publication::new(manifest, context.node.limits.max_name_length);
    let output = context.output.clone();
    let build: Build = match manifest.source.clone() {
        Source::Linked { namespace, function } => {
            let constructor =
                linked_constructor(&namespace, &function).map_err(|flaw| Error::new(flaw.message))?;
            Box::new(move || {
                context.output.secrets.hide_in_panics_of_this_thread();
                Box::new(linked::Linked((constructor.build)()))
            })
        }
        Source::Process(program) => {
            Box::new(|| Box::new(grpc::Grpc::new(identity, grpc::Target::Child(program), context)))
        }
        Source::Endpoint(address) => {
            Box::new(|| Box::new(grpc::Grpc::new(identity, grpc::Target::Address(address), context)))
        }
        Source::Bridge(settings) => {
            let limits = manifest.limits;
            let is_from_list = manifest.is_from_list;
            Box::new(move || Box::new(bridge::Bridge::new(identity, settings, limits, context, is_from_list)))
        }
        Source::External(settings) => {
            Box::new(|| Box::new(external::External::new(identity, settings, context)))
        }
    };

    let build: Build = if publication.changes_nothing() {
        build
    } else {
        Box::new(move || Box::new(Published::new(publication, build(), output)))
    };
    Ok(Backend { build, may_block: matches!(manifest.source, Source::Linked { .. }) })
}

/// The first flaw that only a backend can find, without starting anything. It complements [`Manifest::flaw`].
pub fn flaw(manifest: &Manifest) -> Option<Flaw> {
    match &manifest.source {
        Source::External(settings) => external::flaw(settings),
        Source::Bridge(settings) => match &settings.server {
            Server::Http { url, headers } => bridge::Address::new(url, headers).err(),
            Server::Stdio(_) => None,
        },
        Source::Linked { .. } | Source::Process(_) | Source::Endpoint(_) => None,
    }
}

/// What the files that a manifest names show, with nothing started.
#[derive(Default)]
pub struct Inspection {
    pub flaws: Vec<Flaw>,
    /// As they would be published. `None` if only the running addon can tell.
    pub tools: Option<Vec<Json>>,
}

/// Reading those files is too slow to repeat on every change.
pub fn inspect(manifest: &Manifest) -> Inspection {
    let Source::External(settings) = &manifest.source else { return Inspection::default() };
    let choosing_keys = ["openapi", "descriptor-set", "tags", "operations"];
    if let Some(key) = choosing_keys.into_iter().find(|key| manifest.is_assumed(key)) {
        let flaw = Flaw::warning(
            key,
            format!("its tools are not checked, because `{key}` uses an unset variable"),
            "set it",
        );
        return Inspection { flaws: vec![flaw], tools: None };
    }
    let mut inspection = external::inspect(settings, &Secrets::of(manifest));
    let publication = Publication::new(manifest, None);
    if let Some(tools) = &mut inspection.tools
        && !publication.changes_nothing()
    {
        let mut definitions = Definitions::tools(std::mem::take(tools));
        inspection.flaws.extend(publication.apply(&mut definitions).warnings);
        *tools = definitions.tools;
    }
    inspection
}
