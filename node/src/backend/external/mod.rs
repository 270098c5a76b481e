//! Programs and services that do not speak MCP, as addons. Each kind is loaded into a set of tools at the start.

mod check;
mod command;
mod error;
mod grpc;
mod http;
mod openapi;
mod shared_schemas;
mod toolset;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
use hivemesh_addon_sdk::{Addon, Call, Definitions, Error, Host, Identity, Json, Method, Reply, Result};

pub use self::check::{flaw, inspect};
use self::error::ToolError;
use self::toolset::{ToolEntry, Toolset};
use super::{Context, Output};
use crate::manifest::Secrets;
use crate::manifest::external::{self, Action, Service};
use crate::memory::Account;
use crate::schema::Schema;

/// For a read-only or idempotent call whose connection breaks.
const MAX_TRIES: usize = 3;

/// The settings and resources that all the tools of an addon share.
struct ToolContext {
    identity: Identity,
    secrets: Secrets,
    max_output: usize,
    results: Account,
}

pub struct External {
    settings: Arc<external::External>,
    tool_context: ToolContext,
    output: Output,
    tools: Toolset,
}

impl External {
    pub fn new(identity: Identity, settings: external::External, context: Context) -> Self {
        let secrets = context.output.secrets.clone();
        let tool_context =
            ToolContext { identity, secrets, max_output: settings.max_output, results: context.results() };
        Self { settings: settings.into(), tool_context, output: context.output, tools: Toolset::default() }
    }
}

impl ToolContext {
    fn output_limit_message(&self) -> String {
        format!(
            "the output passed the addon's `max-output` of {}",
            bytesize::ByteSize(self.max_output as u64)
        )
    }
}

/// Runs work on the blocking pool, so that it does not hold up the calls that share this thread.
async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// The manifest's `[[tools]]`.
fn declared(tools: &[external::Tool], settings: &external::External) -> Result<Toolset> {
    let mut toolset = Toolset::default();
    let mut senders = http::Senders::new(&settings.headers)?;
    for tool in tools.iter().cloned() {
        match tool.action {
            Action::Run(command) => {
                require_checkable(&tool.name, &tool.definition)?;
                toolset.add(tool.name, tool.definition, tool.defaults, command::CommandTool::new(command)?)
            }
            Action::Http(request) => {
                toolset.add(
                    tool.name,
                    tool.definition,
                    tool.defaults,
                    http::HttpTool::new(request, &mut senders)?,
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
        self.tool_context.identity.clone()
    }

    async fn initialize(&mut self, _: Host) -> Result<()> {
        let settings = self.settings.clone();
        self.tools = match self.settings.service.clone() {
            Service::Tools(tools) => run_blocking(move || declared(&tools, &settings)).await?,
            Service::OpenApi(api) => openapi::load(api, settings.headers.clone()).await?,
            Service::Grpc(server) => grpc::load(server, &settings).await?,
        };
        for reason in self.tools.warnings.iter().chain(&self.tools.skipped) {
            self.output.add(reason.as_bytes());
        }
        Ok(())
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(Definitions::tools(self.tools.definitions.iter().cloned()))
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        if call.method != Method::CallTool {
            return Err(call.unknown());
        }
        let ToolEntry { tool, defaults, is_repeatable } =
            self.tools.get(&call.name).ok_or_else(|| call.unknown())?;
        let mut arguments = call.arguments.as_ref().and_then(Json::object).unwrap_or_default();
        for (name, default) in defaults.iter() {
            if values::given(&arguments, &name).is_none() {
                arguments.set(name.into_owned(), default.clone());
            }
        }
        let mut tries = 1;
        loop {
            match tool.call(&arguments, &call, &self.tool_context).await {
                Ok(reply) => return Ok(reply),
                Err(ToolError::ConnectionBroke(_)) if *is_repeatable && tries < MAX_TRIES => tries += 1,
                Err(error) => return Ok(Reply::failure(error.to_string())),
            }
        }
    }
}
