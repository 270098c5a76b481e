//! From a manifest's keys to an external addon.

use std::collections::HashSet;
use std::path::Path;

use hivemesh_addon_sdk::{Json, Object};
use serde_json::{Map, Value, json};

use super::template::Templates;
use super::{Action, External, GrpcServer, Location, OpenApi, Service, Tool, command, http};
use crate::manifest::Program;
use crate::manifest::fields::Fields;
use crate::manifest::keys::TOOL_KEYS;
use crate::manifest::read::{address, one_of, program_environment};
use crate::manifest::value::{ValueError, flag, table, text, text_table, texts, tool_name};

const DEFAULT_MAX_OUTPUT: usize = 1 << 20;
const MAX_SIZE: u64 = 1 << 30;

pub fn external(folder: &Path, fields: &mut Fields) -> Option<External> {
    let service = match one_of(&["tools", "openapi", "grpc"], fields)? {
        "tools" => Service::Tools(tools(folder, fields)?),
        "openapi" => Service::OpenApi(OpenApi {
            base_url: fields.take("base-url", text),
            credentials: fields.take("credentials", text_table).unwrap_or_default(),
            tags: fields.take("tags", texts).unwrap_or_default(),
            operations: fields.take("operations", texts).unwrap_or_default(),
            document: match fields.take("openapi", text)? {
                url if url.contains("://") => Location::Url(url),
                path => Location::File(folder.join(path)),
            },
        }),
        _ => Service::Grpc(GrpcServer {
            descriptor_set: fields.take("descriptor-set", text).map(|path| folder.join(path)),
            operations: fields.take("operations", texts).unwrap_or_default(),
            address: address(fields.take("grpc", text)?, folder),
        }),
    };
    Some(External {
        service,
        headers: fields.take("headers", text_table).unwrap_or_default(),
        max_output: fields.take("max-output", size).unwrap_or(DEFAULT_MAX_OUTPUT),
    })
}

fn size(value: Value) -> Result<usize, ValueError> {
    match text(value)?.parse::<bytesize::ByteSize>() {
        Ok(size) if (1..=MAX_SIZE).contains(&size.as_u64()) => Ok(size.as_u64() as usize),
        _ => Err(ValueError::Expected("a size, at most 1GiB")),
    }
}

fn tool_tables(value: Value) -> Result<Vec<Map<String, Value>>, ValueError> {
    match value {
        Value::Array(items) => items.into_iter().map(table).collect(),
        _ => Err(ValueError::Expected("a list of tables, each under [[tools]]")),
    }
}

fn tools(folder: &Path, fields: &mut Fields) -> Option<Vec<Tool>> {
    let tables = fields.take_unexpanded("tools", tool_tables)?;
    let environment = program_environment(folder, fields);
    let mut names = HashSet::new();
    let mut tools = Vec::new();
    // A bad tool does not end the loop, so that all mistakes are reported at once.
    for (index, members) in tables.into_iter().enumerate() {
        let name = match members.get("name").and_then(Value::as_str) {
            Some(name) => name.to_owned(),
            None => (index + 1).to_string(),
        };
        if !names.insert(name.clone()) {
            fields.error("tools", format!("two tools are named {name}"), "give each its own name");
        }
        let read_tool = |fields: &mut Fields| tool(fields, folder, &environment);
        tools.push(fields.within("tools", &format!("tool {name}"), TOOL_KEYS, members, read_tool));
    }
    tools.into_iter().collect()
}

/// What a tool's `input-schema` says about its top-level properties.
#[derive(Default)]
struct Parameters {
    names: Vec<String>,
    /// Those that are not required and have no default.
    optional: Vec<String>,
    defaults: Object,
}

impl Parameters {
    fn of(schema: &Map<String, Value>) -> Self {
        let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        let mut parameters = Self::default();
        for (name, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
            parameters.names.push(name.clone());
            if let Some(default) = property.get("default") {
                parameters.defaults.set(name.clone(), Json::of(default));
            } else if !required.contains(&json!(name)) {
                parameters.optional.push(name.clone());
            }
        }
        parameters
    }
}

fn tool(fields: &mut Fields, folder: &Path, environment: &Program) -> Option<Tool> {
    let name = fields.require("name", tool_name);
    let mut schema = fields.take("input-schema", table).unwrap_or_default();
    schema.entry("type").or_insert(json!("object"));
    let parameters = Parameters::of(&schema);
    let templates = &mut Templates { fields, parameters: &parameters.names, optional: &parameters.optional };
    let action = match one_of(&["run", "http"], templates.fields)? {
        "run" => Action::Run(command::read(templates, folder, environment.clone())?),
        _ => Action::Http(http::read(templates)?),
    };

    let is_safe = matches!(&action, Action::Http(request) if matches!(&*request.method, "GET" | "HEAD"));
    let mut definition = Object::new().with("name", Json::of(&name));
    if let Some(description) = fields.take("description", text) {
        definition.set("description", Json::of(&description));
    }
    definition.set("inputSchema", Json::of(&schema));
    if fields.take("read-only", flag).unwrap_or(is_safe) {
        definition.set("annotations", json!({"readOnlyHint": true}));
    } else if matches!(&action, Action::Http(request) if request.method == "DELETE") {
        definition.set("annotations", json!({"readOnlyHint": false, "destructiveHint": true}));
    }
    Some(Tool { name: name?, definition: definition.into(), defaults: parameters.defaults, action })
}
