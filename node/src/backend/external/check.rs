//! Checks of an external addon that start nothing and connect to nothing.

use hivemesh_addon_sdk::grpc::endpoint;
use hivemesh_addon_sdk::{Error, Result};

use super::toolset::Toolset;
use super::{grpc, http, openapi, require_checkable};
use crate::manifest::external::{Action, External, Service, Tool};
use crate::manifest::{Flaw, Secrets, Severity, missing_program};
use crate::net::http_client::{header_map, parse_url};

const HINT: &str = "see docs/external.md";

/// The first flaw that can be found without reading another file.
pub fn flaw(settings: &External) -> Option<Flaw> {
    if let Err(error) = header_map(&settings.headers) {
        return Some(Flaw::error("headers", error, HINT));
    }
    match &settings.service {
        Service::Tools(tools) => {
            // An error is reported before any warning.
            tools.iter().filter_map(tool_flaw).min_by_key(|flaw| flaw.severity == Severity::Warning)
        }
        Service::OpenApi(api) => {
            let error = parse_url("base-url", api.base_url.as_ref()?).err()?;
            Some(Flaw::error("base-url", error, HINT))
        }
        Service::Grpc(server) => {
            let error = endpoint(&server.address).err()?;
            Some(Flaw::error("grpc", error, HINT))
        }
    }
}

fn tool_flaw(tool: &Tool) -> Option<Flaw> {
    match &tool.action {
        Action::Run(command) => Some(Flaw { key: "tools", ..missing_program(&command.program)? }),
        Action::Http(request) => {
            let error = http::HttpTool::origin(request).err()?;
            Some(Flaw::error("tools", error, HINT))
        }
    }
}

/// Loads the tools from what is on disk. A failure is an error, and each operation that is skipped is a warning.
pub fn flaws_in_files(settings: &External, secrets: &Secrets) -> Vec<Flaw> {
    let error_at = |key, error: Error| vec![Flaw::error(key, secrets.scrub(&error.message), HINT)];
    let flaws_of = |key, loaded: Option<Result<Toolset>>| match loaded {
        Some(Ok(toolset)) => {
            toolset.skipped.iter().map(|reason| Flaw::warning(key, reason, "it is not a tool")).collect()
        }
        Some(Err(error)) => error_at(key, error),
        None => Vec::new(),
    };
    match &settings.service {
        Service::Tools(tools) => match check_command_schemas(tools) {
            Ok(()) => Vec::new(),
            Err(error) => error_at("tools", error),
        },
        Service::OpenApi(api) => flaws_of("openapi", openapi::load_file(api, &settings.headers)),
        Service::Grpc(server) => flaws_of("descriptor-set", grpc::load_file(server, settings)),
    }
}

fn check_command_schemas(tools: &[Tool]) -> Result<()> {
    for tool in tools {
        if let Action::Run(_) = tool.action {
            require_checkable(&tool.name, &tool.definition)?;
        }
    }
    Ok(())
}
