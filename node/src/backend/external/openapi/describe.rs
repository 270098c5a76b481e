//! From an operation in a document to a tool: its definition, and the plan for its requests.

use std::collections::HashMap;

use hivemesh_addon_sdk::{Json, Object, Result, Value, json};
use reqwest::Url;

use super::document::Document;
use super::error::DescribeError;
use super::operation::{BODY, Operation, Parameter, ParameterLocation, RequestBody};
use super::schema::ToolSchemas;
use super::security::Credentials;
use super::server;
use super::style::Style;
use crate::backend::external::http::Senders;
use crate::backend::external::http::body::Format;
use crate::backend::external::toolset::plain_name;
use crate::backend::external::values::is_true;
use crate::manifest::external::OpenApi;
use crate::net::http_client::parse_url;

const MAX_DESCRIPTION_LENGTH: usize = 1000;
/// Headers that frame or authorize a request are not the caller's to set.
const RESERVED_HEADERS: &[&str] = &[
    "accept",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "cookie",
    "host",
    "transfer-encoding",
];

/// An operation as the document has it.
pub struct OperationSpec<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// What the operations of this path share.
    pub item: &'a Object,
    /// The operation's own object.
    pub members: &'a Object,
}

/// A parameter as the document has it.
struct ParameterSpec {
    name: String,
    location: ParameterLocation,
    declaration: Object,
}

pub struct Describer<'a> {
    document: &'a Document,
    source: Option<&'a Url>,
    base: Option<Url>,
    credentials: Credentials,
    schemas: ToolSchemas<'a>,
    senders: Senders,
}

/// The parts of a tool's input schema, while they are collected.
#[derive(Default)]
struct InputSchema {
    properties: Object,
    required: Vec<String>,
    links: Vec<String>,
}

impl InputSchema {
    fn add(&mut self, argument: &str, mut schema: Value, declaration: &Object, is_required: bool) {
        if let Some(description) = declaration.string("description") {
            schema["description"] = description.into();
        }
        self.properties.set(argument.to_owned(), schema);
        if is_required || is_true(declaration, "required") {
            self.required.push(argument.to_owned());
        }
    }
}

impl<'a> Describer<'a> {
    pub fn new(
        document: &'a Document,
        source: Option<&'a Url>,
        api: &OpenApi,
        senders: Senders,
    ) -> Result<Self> {
        let base = api.base_url.as_ref().map(|url| parse_url("base-url", url)).transpose()?;
        let credentials = Credentials::new(document, api)?;
        let schemas = ToolSchemas::new(document);
        Ok(Self { document, source, base, credentials, schemas, senders })
    }

    /// The tool's definition, without a name, and the plan for its requests.
    pub fn describe(&mut self, spec: &OperationSpec) -> Result<(Object, Operation), DescribeError> {
        let OperationSpec { method, path, item, members } = *spec;
        if !path.starts_with('/') {
            return Err(DescribeError::RelativePath);
        }
        if method == "TRACE" {
            return Err(DescribeError::TraceMethod);
        }
        let base = match &self.base {
            Some(base) => base.clone(),
            None => server::declared([members, item, &self.document.top], self.source)?,
        };
        let credentials =
            self.credentials.for_requirements(members.get("security").or(self.document.top.get("security")));

        let mut input = InputSchema::default();
        let body = match members.get("requestBody") {
            Some(declaration) => self.body(declaration, &mut input)?,
            None => None,
        };
        let mut parameters = Vec::new();
        for parameter in self.parameter_specs(spec)? {
            let is_credential = credentials.iter().any(|credential| {
                credential.location == parameter.location
                    && credential.name.eq_ignore_ascii_case(&parameter.name)
            });
            let is_reserved = parameter.location == ParameterLocation::Header
                && RESERVED_HEADERS.contains(&&*parameter.name.to_lowercase());
            if !is_credential && !is_reserved {
                parameters.push(self.parameter(parameter, &mut input)?);
            }
        }
        let root = Object::new()
            .with("type", json!("object"))
            .with("properties", input.properties)
            .with("required", json!(input.required))
            .with("additionalProperties", json!(false));
        let definition = Object::new()
            .with("description", Json::of(&description(spec)))
            .with("inputSchema", self.schemas.complete(root, input.links)?)
            .with("annotations", hints(method));
        let sender = self.senders.for_url(&base).map_err(DescribeError::Client)?;
        let method = method.parse().map_err(|_| DescribeError::UnknownMethod)?;
        let path = path.split('#').next().unwrap_or_default().to_owned();
        Ok((definition, Operation { method, base, path, parameters, body, credentials, sender }))
    }

    /// The operation's parameters, then its path's, then any that only the path's text mentions.
    fn parameter_specs(&self, spec: &OperationSpec) -> Result<Vec<ParameterSpec>, DescribeError> {
        let in_path: Vec<_> = spec
            .path
            .split('{')
            .skip(1)
            .filter_map(|part| part.split_once('}'))
            .map(|(name, _)| name)
            .collect();
        let implied = in_path
            .iter()
            .map(|name| json!({"name": name, "in": "path", "schema": {"type": "string"}}).into());
        let declared =
            [spec.members, spec.item].into_iter().filter_map(|scope| scope.get("parameters")?.array());
        let mut found: Vec<ParameterSpec> = Vec::new();
        for declaration in declared.flatten().chain(implied) {
            let declaration = self.document.resolved(&declaration)?;
            let name = declaration.string("name").ok_or(DescribeError::UnnamedParameter)?.into_owned();
            let Some(location) = declaration.string("in").and_then(|word| ParameterLocation::named(&word))
            else {
                return Err(DescribeError::UnknownLocation(name));
            };
            let is_used = location != ParameterLocation::Path || in_path.contains(&&*name);
            let is_overridden = found.iter().any(|other| other.name == name && other.location == location);
            if is_used && !is_overridden {
                found.push(ParameterSpec { name, location, declaration });
            }
        }
        Ok(found)
    }

    fn parameter(
        &mut self,
        spec: ParameterSpec,
        input: &mut InputSchema,
    ) -> Result<Parameter, DescribeError> {
        let ParameterSpec { name, location, ref declaration } = spec;
        let content = best_content(declaration);
        let schema = content.as_ref().map_or(declaration, |(_, content)| content).get("schema");
        let mut argument = format!("{:.50}", plain_name(&name));
        while argument.is_empty() || input.properties.get(&argument).is_some() {
            argument = format!("{argument}_{}", declaration.string("in").unwrap_or_default());
        }
        let schema = self.schemas.convert(schema, &mut input.links)?;
        input.add(&argument, schema, declaration, location == ParameterLocation::Path);
        let style =
            Style::of(declaration, matches!(location, ParameterLocation::Query | ParameterLocation::Cookie))?;
        let is_json = content.is_some_and(|(media, _)| Format::of(&media) == Format::Json);
        Ok(Parameter { argument, name, location, style, is_json })
    }

    fn body(
        &mut self,
        declaration: &Json,
        input: &mut InputSchema,
    ) -> Result<Option<RequestBody>, DescribeError> {
        let declaration = self.document.resolved(declaration)?;
        let Some((media, content)) = best_content(&declaration) else { return Ok(None) };
        let schema = match Format::of(&media) {
            Format::Binary if media.starts_with("multipart/") => {
                return Err(DescribeError::UnsupportedBody(media));
            }
            Format::Binary => {
                json!({"type": "string", "contentEncoding": "base64", "contentMediaType": media})
            }
            Format::Text => json!({"type": "string", "contentMediaType": media}),
            _ => self.schemas.convert(content.get("schema"), &mut input.links)?,
        };
        input.add(BODY, schema, &declaration, false);
        let files = if Format::of(&media) == Format::Multipart { self.files(&content) } else { Vec::new() };
        let encodings = content.get("encoding").and_then(Json::object).unwrap_or_default();
        let mut styles = HashMap::new();
        for (name, encoding) in encodings.iter() {
            let encoding = encoding.object().unwrap_or_default();
            if encoding.get("style").is_some() || encoding.get("explode").is_some() {
                styles.insert(name.into_owned(), Style::of(&encoding, true)?);
            }
        }
        Ok(Some(RequestBody { media, files, styles }))
    }

    /// The fields of a form that hold bytes, or lists of them.
    fn files(&self, content: &Object) -> Vec<String> {
        let inside = |of: &Object, key| self.document.resolved(of.get(key)?).ok();
        let is_file = |schema: &Object| schema.string("format").is_some_and(|format| format == "binary");
        let schema = inside(content, "schema").unwrap_or_default();
        let parts = schema.get("allOf").and_then(Json::array).unwrap_or_default();
        let parts = parts.iter().filter_map(|part| self.document.resolved(part).ok()).chain([schema]);
        let mut files = Vec::new();
        for properties in parts.filter_map(|part| part.get("properties")?.object()) {
            for (name, schema) in properties.iter() {
                let schema = self.document.resolved(schema).unwrap_or_default();
                let item_schema = inside(&schema, "items").unwrap_or(schema);
                if is_file(&item_schema) {
                    files.push(name.into_owned());
                }
            }
        }
        files
    }
}

/// The media type that suits a tool best, and what is declared for it.
fn best_content(declaration: &Object) -> Option<(String, Object)> {
    let content = declaration.get("content")?.object()?;
    let concrete = content.iter().map(|(media, declared)| {
        let declared = declared.object().unwrap_or_default();
        let schema = declared.get("schema").and_then(Json::object);
        let is_bytes = schema.is_none_or(|schema| schema.get("format").is_some());
        let media = match &*media {
            "*/*" | "application/*" | "application/*+json" if !is_bytes => "application/json",
            "text/*" => "text/plain",
            range if range.contains('*') => "application/octet-stream",
            media => media,
        };
        (media.to_owned(), declared)
    });
    // Within a format, plain `application/json` comes first.
    concrete.min_by_key(|(media, _)| (Format::of(media), media != "application/json"))
}

fn description(spec: &OperationSpec) -> String {
    let mut parts = Vec::new();
    if is_true(spec.members, "deprecated") {
        parts.push("Deprecated.".into());
    }
    for key in ["summary", "description"] {
        if let Some(text) = spec.members.string(key)
            && !text.trim().is_empty()
        {
            parts.push(text);
        }
    }
    parts.dedup();
    let text = if parts.is_empty() { format!("{} {}", spec.method, spec.path) } else { parts.join("\n\n") };
    let end = text.floor_char_boundary(MAX_DESCRIPTION_LENGTH);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

fn hints(method: &str) -> Value {
    match method {
        "GET" | "HEAD" | "OPTIONS" => json!({"readOnlyHint": true}),
        "PUT" | "DELETE" => json!({"readOnlyHint": false, "idempotentHint": true}),
        _ => json!({"readOnlyHint": false}),
    }
}
