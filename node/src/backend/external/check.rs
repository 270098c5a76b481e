//! Checks of an external addon that start nothing and connect to nothing.

use hivemesh_addon_sdk::Result;
use hivemesh_addon_sdk::grpc::endpoint;

use super::toolset::Toolset;
use super::{grpc, http, openapi, require_checkable};
use crate::backend::Inspection;
use crate::manifest::external::{Action, External, Location, Service, Tool};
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
pub fn inspect(settings: &External, secrets: &Secrets) -> Inspection {
    let (key, loaded) = match &settings.service {
        Service::Tools(tools) => {
            let definitions = tools.iter().map(|tool| tool.definition.clone()).collect();
            ("tools", check_command_schemas(tools).map(|()| Toolset::listing(definitions)))
        }
        Service::OpenApi(api) => match &api.document {
            Location::File(path) => ("openapi", openapi::load_file(path, api, &settings.headers)),
            Location::Url(_) => return Inspection::default(),
        },
        Service::Grpc(server) => match &server.descriptor_set {
            Some(path) => ("descriptor-set", grpc::load_file(path, server, settings)),
            None => return Inspection::default(),
        },
    };
    match loaded {
        Ok(Toolset { definitions, skipped, warnings, .. }) => {
            let skipped = skipped.iter().map(|reason| Flaw::warning(key, reason, "it is not a tool"));
            let loose = warnings.iter().map(|what| Flaw::warning(key, what, HINT));
            Inspection { flaws: skipped.chain(loose).collect(), tools: Some(definitions) }
        }
        Err(error) => {
            Inspection { flaws: vec![Flaw::error(key, secrets.scrub(&error.message), HINT)], tools: None }
        }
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
