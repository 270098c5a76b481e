//! From a manifest's keys to an external addon.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::template::Templates;
use super::{Action, External, GrpcServer, Location, OpenApi, Service, Tool, command, http};
use crate::manifest::fields::{Fields, flag, table, text, text_table, texts};
use crate::manifest::keys::TOOL_KEYS;
use crate::manifest::read::{address, one_of, surroundings};
use hivemesh_addon_sdk::{Json, Object};

const MAX_OUTPUT: usize = 1 << 20;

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
        max_output: fields.take("max-output", size).unwrap_or(MAX_OUTPUT),
    })
}

fn size(value: Value) -> Result<usize, String> {
    let bytes = text(value)?.parse::<bytesize::ByteSize>().map(|size| size.as_u64()).ok();
    let bytes = bytes.filter(|bytes| (1..=1 << 30).contains(bytes));
    bytes.map(|bytes| bytes as usize).ok_or_else(|| "must be a size, at most 1GiB".to_owned())
}

fn tools(folder: &Path, fields: &mut Fields) -> Option<Vec<Tool>> {
    let tables = fields.take_unexpanded("tools", |value| match value {
        Value::Array(items) => items.into_iter().map(table).collect::<Result<Vec<_>, _>>(),
        _ => Err("must be a list of tables, each under [[tools]]".to_owned()),
    })?;
    let (surroundings, mut names) = (surroundings(folder, fields), HashSet::new());
    let mut read = |(members, place): (Map<String, Value>, usize)| {
        let name =
            members.get("name").and_then(Value::as_str).map_or_else(|| place.to_string(), String::from);
        if !names.insert(name.clone()) {
            fields.error("tools", format!("two tools are named {name}"), "give each its own name");
        }
        fields.within("tools", &format!("tool {name}"), TOOL_KEYS, members, |fields| {
            tool(fields, |templates| match one_of(&["run", "http"], templates.fields)? {
                "run" => command::read(templates, folder, surroundings.clone()).map(Action::Run),
                _ => http::read(templates).map(Action::Http),
            })
        })
    };
    // Every tool is read before any is given up on, so that all mistakes show at once.
    tables.into_iter().zip(1..).map(&mut read).collect::<Vec<_>>().into_iter().collect()
}

fn tool(fields: &mut Fields, action: impl FnOnce(&mut Templates) -> Option<Action>) -> Option<Tool> {
    let name = fields.require("name", |value| {
        let is_plain =
            |name: &String| name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.".contains(&it));
        let name = Some(text(value)?).filter(|name| (1..=128).contains(&name.len()) && is_plain(name));
        name.ok_or_else(|| "must be up to 128 letters, digits, `_`, `-` and `.`".to_owned())
    });
    let mut schema = fields.take("input-schema", table).unwrap_or_default();
    schema.entry("type").or_insert(json!("object"));
    let properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let parameters: Vec<_> = properties.keys().cloned().collect();
    let defaults =
        properties.iter().filter_map(|(name, it)| Some((name.clone(), Json::of(it.get("default")?))));
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let is_optional =
        |name: &&String| !required.contains(&json!(name)) && properties[*name].get("default").is_none();
    let optional: Vec<_> = parameters.iter().filter(is_optional).cloned().collect();
    let action = action(&mut Templates { fields, parameters: &parameters, optional: &optional })?;

    let is_safe = matches!(&action, Action::Http(request) if ["GET", "HEAD"].contains(&&*request.method));
    let mut definition = Object::new().with("name", Json::of(&name));
    if let Some(description) = fields.take("description", text) {
        definition.set("description", Json::of(&description));
    }
    definition.set("inputSchema", Json::of(&schema));
    if fields.take("read-only", flag).unwrap_or(is_safe) {
        definition.set("annotations", json!({"readOnlyHint": true}));
    }
    Some(Tool { name: name?, definition: definition.into(), defaults: defaults.collect(), action })
}
