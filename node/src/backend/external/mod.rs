//! Programs and services that know nothing of MCP, as addons. Each kind is loaded into a set of tools at the start.

mod command;
mod grpc;
mod http;
mod openapi;
mod shared_schemas;
mod toolset;
mod values;

use std::sync::Arc;

use crate::manifest::external::{self, Action, Service};
use async_trait::async_trait;
use hivemesh_addon_sdk::{Addon, Call, Definitions, Error, Host, Identity, Json, Method, Reply, Result};

use self::toolset::{ToolEntry, ToolError, Toolset};
use super::{Context, Flaw, Output, missing_program};
use crate::manifest::Secrets;
use crate::memory::Account;
use crate::schema::Schema;

/// For a read-only or idempotent call whose connection breaks.
const MAX_TRIES: usize = 3;

/// What all the tools of an addon heed.
struct Terms {
    identity: Identity,
    secrets: Secrets,
    max_output: usize,
    results: Account,
}

pub struct External {
    settings: Arc<external::External>,
    terms: Terms,
    output: Output,
    tools: Toolset,
}

impl External {
    pub fn new(identity: Identity, settings: external::External, context: Context) -> Self {
        let secrets = context.output.secrets.clone();
        let terms = Terms { identity, secrets, max_output: settings.max_output, results: context.results() };
        Self { settings: settings.into(), terms, output: context.output, tools: Toolset::default() }
    }
}

impl Terms {
    fn too_much(&self) -> String {
        format!(
            "the output passed the addon's `max-output` of {}",
            bytesize::ByteSize(self.max_output as u64)
        )
    }
}

/// For work that would hold up the calls that share this thread.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn declared(tools: &[external::Tool], settings: &external::External) -> Result<Toolset> {
    let (mut toolset, mut senders) = (Toolset::default(), http::Senders::new(&settings.headers)?);
    for tool in tools.iter().cloned() {
        match tool.action {
            Action::Run(command) => {
                require_checkable(&tool.name, &tool.definition)?;
                toolset.add(tool.name, tool.definition, tool.defaults, command::Run::new(command)?)
            }
            Action::Http(request) => {
                toolset.add(
                    tool.name,
                    tool.definition,
                    tool.defaults,
                    http::Declared::new(request, &mut senders)?,
                );
            }
        }
    }
    Ok(toolset)
}

/// A front passes arguments on unchecked if it cannot use their schema, and a program has no check of its own.
fn require_checkable(name: &str, definition: &Json) -> Result<()> {
    let schema =
        definition.object().and_then(|mut tool| tool.remove("inputSchema")).unwrap_or(Json::EMPTY_OBJECT);
    match Schema::compile(&schema) {
        Ok(_) => Ok(()),
        Err(why) => Err(Error::new(format!("the `input-schema` of {name} is invalid: {why}"))),
    }
}

#[async_trait]
impl Addon for External {
    fn identity(&self) -> Identity {
        self.terms.identity.clone()
    }

    async fn initialize(&mut self, _: Host) -> Result<()> {
        let settings = self.settings.clone();
        self.tools = match self.settings.service.clone() {
            Service::Tools(tools) => aside(move || declared(&tools, &settings)).await?,
            Service::OpenApi(api) => openapi::load(api, settings.headers.clone()).await?,
            Service::Grpc(server) => grpc::load(server, &settings).await?,
        };
        self.tools.skipped.iter().for_each(|why| self.output.add(why.as_bytes()));
        Ok(())
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(Definitions::tools(self.tools.definitions.iter().cloned()))
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        let found = self.tools.get(&call.name).filter(|_| call.method == Method::CallTool);
        let ToolEntry { tool, defaults, is_repeatable } = found.ok_or_else(|| call.unknown())?;
        let mut arguments = call.arguments.as_ref().and_then(Json::object).unwrap_or_default();
        for (name, default) in defaults.iter() {
            if values::given(&arguments, &name).is_none() {
                arguments.set(name.into_owned(), default.clone());
            }
        }
        let mut tries = 1;
        loop {
            match tool.call(&arguments, &call, &self.terms).await {
                Ok(reply) => return Ok(reply),
                Err(ToolError::ConnectionBroke(_)) if *is_repeatable && tries < MAX_TRIES => tries += 1,
                Err(error) => return Ok(Reply::failure(error.message())),
            }
        }
    }
}

/// What can be known to be wrong without reading another file.
pub fn flaw(settings: &external::External) -> Option<Flaw> {
    let wrong = |key, error: Error| Flaw::error(key, error, "see docs/external.md");
    let headers = http::header_map(&settings.headers).err().map(|error| wrong("headers", error));
    headers.or_else(|| match &settings.service {
        Service::Tools(tools) => {
            let flaws = tools.iter().filter_map(|tool| match &tool.action {
                Action::Run(command) => {
                    missing_program(&command.program).map(|it| Flaw { key: "tools", ..it })
                }
                Action::Http(request) => {
                    http::Declared::origin(request).err().map(|error| wrong("tools", error))
                }
            });
            flaws.min_by_key(|flaw| flaw.severity as u8)
        }
        Service::OpenApi(api) => {
            http::parse_url("base-url", api.base_url.as_ref()?).err().map(|it| wrong("base-url", it))
        }
        Service::Grpc(server) => {
            hivemesh_addon_sdk::grpc::endpoint(&server.address).err().map(|it| wrong("grpc", it))
        }
    })
}

/// Loads the description that the addon has on disk, if it has one, and says what is left out and why.
pub fn rehearse(settings: &external::External) -> Option<(&'static str, Result<Vec<String>>)> {
    let (key, tools) = match &settings.service {
        Service::Tools(tools) => {
            let mut commands = tools.iter().filter(|tool| matches!(tool.action, Action::Run(_)));
            let checked = commands.try_for_each(|tool| require_checkable(&tool.name, &tool.definition));
            return Some(("tools", checked.map(|()| Vec::new())));
        }
        Service::OpenApi(api) => ("openapi", openapi::load_file(api, &settings.headers)?),
        Service::Grpc(server) => ("descriptor-set", grpc::load_file(server, settings)?),
    };
    Some((key, tools.map(|tools| tools.skipped)))
}
