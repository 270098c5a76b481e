//! From an operation in a document to a tool: its definition, and the plan for its requests.

use std::collections::{BTreeSet, HashSet};

use hivemesh_addon_sdk::{Json, Object, Result, Value, json};
use reqwest::Url;

use super::document::{Document, Version};
use super::error::DescribeError;
use super::operation::{BODY, Operation, Parameter, ParameterLocation, Spelling};
use super::paths::OperationSpec;
use super::request_body::{Content, RequestBody};
use super::scalar::{self, is_true};
use super::schema::ToolSchemas;
use super::security::Credentials;
use super::style::Style;
use super::{server, swagger};
use crate::backend::external::http::Senders;
use crate::backend::external::http::body::Format;
use crate::backend::external::toolset::plain_name;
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

/// A parameter as the document has it.
struct ParameterSpec {
    name: String,
    location: ParameterLocation,
    declaration: Object,
}

pub struct Describer<'a> {
    document: &'a Document,
    base: Option<Url>,
    credentials: Credentials,
    schemas: ToolSchemas<'a>,
    senders: Senders,
}

/// The parts of a tool's input schema, while they are collected.
#[derive(Default)]
struct InputSchema {
    properties: Vec<(String, Json)>,
    names: HashSet<String>,
    required: Vec<String>,
    links: Vec<String>,
}

impl InputSchema {
    fn add(&mut self, argument: &str, mut schema: Object, description: Option<String>, is_required: bool) {
        if let Some(description) = description {
            schema.set("description", Json::of(&description));
        }
        self.properties.push((argument.to_owned(), schema.into()));
        self.names.insert(argument.to_owned());
        if is_required {
            self.required.push(argument.to_owned());
        }
    }
}

impl<'a> Describer<'a> {
    pub fn new(document: &'a Document, api: &OpenApi, tool_count: usize, senders: Senders) -> Result<Self> {
        let base = api.base_url.as_ref().map(|url| parse_url("base-url", url)).transpose()?;
        let credentials = Credentials::new(document, api)?;
        let schemas = ToolSchemas::new(document, tool_count);
        Ok(Self { document, base, credentials, schemas, senders })
    }

    pub fn into_warnings(self) -> BTreeSet<String> {
        self.schemas.into_warnings()
    }

    /// The tool's definition, without a name, and the plan for its requests.
    pub fn describe(&mut self, spec: &OperationSpec) -> Result<(Object, Operation), DescribeError> {
        let spec = match self.document.version {
            Version::Swagger => &swagger::upgraded(self.document, spec)?,
            Version::OpenApi30 | Version::OpenApi31OrLater => spec,
        };
        let OperationSpec { method, path, item, members } = spec;
        if !path.starts_with('/') {
            return Err(DescribeError::RelativePath);
        }
        match &*method.to_uppercase() {
            "TRACE" => return Err(DescribeError::TraceMethod),
            "CONNECT" => return Err(DescribeError::UnknownMethod),
            _ => {}
        }
        let base = match &self.base {
            Some(base) => base.clone(),
            None => server::declared([members, item, &self.document.top], self.document.url.as_ref())?,
        };
        let credentials =
            self.credentials.for_requirements(members.get("security").or(self.document.top.get("security")));

        let mut input = InputSchema::default();
        let body = self.body(&self.document.resolved_at(members, "requestBody")?, &mut input)?;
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
            .with("properties", Object::from_iter(input.properties))
            .with("required", json!(input.required))
            .with("additionalProperties", json!(false));
        let definition = Object::new()
            .with("description", Json::of(&description(spec)))
            .with("inputSchema", self.schemas.complete(root, input.links))
            .with("annotations", annotations(method));
        let sender = self.senders.for_url(&base).map_err(DescribeError::Client)?;
        let method = method.parse().map_err(|_| DescribeError::UnknownMethod)?;
        let path = without_query_templates(path, &parameters).replace("{+", "{");
        Ok((definition, Operation { method, base, path, parameters, body, credentials, sender }))
    }

    /// The operation's parameters, then its path's, then any that only the path's text mentions.
    fn parameter_specs(&self, spec: &OperationSpec) -> Result<Vec<ParameterSpec>, DescribeError> {
        let declared = spec.parameters(self.document)?;
        let is_in_query = |name: &str| {
            let is_declared = |own: &Object| {
                own.string("name").is_some_and(|own| own == name)
                    && own.string("in").is_some_and(|place| place == "query")
            };
            spec.path.split_once('?').is_some_and(|(_, query)| query.contains(&format!("{{{name}}}")))
                && declared.iter().any(is_declared)
        };
        let in_braces = spec.path.split('{').skip(1).filter_map(|part| part.split_once('}'));
        let in_path: Vec<_> = in_braces
            .map(|(name, _)| name.trim_start_matches('+'))
            .filter(|name| !is_in_query(name))
            .collect();
        let implied = in_path.iter().map(|name| {
            Object::new()
                .with("name", json!(name))
                .with("in", json!("path"))
                .with("schema", json!({"type": "string"}))
        });
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        for mut declaration in declared.into_iter().chain(implied) {
            let name = scalar::text_at(&declaration, "name").ok_or(DescribeError::UnnamedParameter)?;
            let Some(location) = declaration.string("in").and_then(|word| ParameterLocation::named(&word))
            else {
                return Err(DescribeError::UnknownLocation(name));
            };
            if location == ParameterLocation::Path {
                if !in_path.contains(&&*name) {
                    continue;
                }
                // Google's documents write `{+name}` for a value that has slashes.
                if spec.path.contains(&format!("{{+{name}}}")) {
                    declaration.set("allowReserved", json!(true));
                }
            }
            if seen.insert((name.clone(), location)) {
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
        let content = Content::best(self.document, declaration)?;
        let schema = content.as_ref().map_or(declaration, |content| &content.declaration).get("schema");
        let mut argument = format!("{:.50}", plain_name(&name));
        while argument.is_empty() || input.names.contains(&argument) {
            argument = format!("{argument}_{}", declaration.string("in").unwrap_or_default());
        }
        let schema = self.schemas.convert(schema, &mut input.links);
        let is_required = location == ParameterLocation::Path || is_true(declaration, "required");
        input.add(&argument, schema, scalar::text_at(declaration, "description"), is_required);
        let style = Style::of(declaration, location.target())?;
        let spelling = match content.as_ref().map(|content| (content, Format::of(&content.media))) {
            Some((_, Format::Json)) => Spelling::Json(style),
            Some((content, Format::Form)) if location == ParameterLocation::QueryString => {
                Spelling::Form(RequestBody::new(self.document, content, is_required)?.into())
            }
            _ => Spelling::Styled(style),
        };
        Ok(Parameter { argument, name, location, spelling })
    }

    fn body(
        &mut self,
        declaration: &Object,
        input: &mut InputSchema,
    ) -> Result<Option<RequestBody>, DescribeError> {
        let Some(content) = Content::best(self.document, declaration)? else { return Ok(None) };
        let body = RequestBody::new(self.document, &content, is_true(declaration, "required"))?;
        let text = Object::new().with("type", json!("string")).with("contentMediaType", json!(content.media));
        let schema = match Format::of(&content.media) {
            Format::Binary => text.with("contentEncoding", json!("base64")),
            Format::Text => text,
            _ => self.schemas.convert(content.declaration.get("schema"), &mut input.links),
        };
        let description = match (scalar::text_at(declaration, "description"), body.advice()) {
            (Some(own), Some(advice)) => Some(format!("{own}\n\n{advice}")),
            (own, advice) => own.or(advice.map(String::from)),
        };
        input.add(BODY, schema, description, body.is_required);
        Ok(Some(body))
    }
}

/// Some documents repeat a query parameter in the path, as in `/search?q={q}`. A fragment only tells paths apart.
fn without_query_templates(path: &str, parameters: &[Parameter]) -> String {
    let path = path.split('#').next().unwrap_or_default();
    let Some((path, query)) = path.split_once('?') else { return path.to_owned() };
    let in_query = parameters.iter().filter(|parameter| parameter.location == ParameterLocation::Query);
    let is_repeated =
        |pair: &&str| in_query.clone().any(|parameter| pair.contains(&format!("{{{}}}", parameter.name)));
    format!("{path}?{}", query.split('&').filter(|pair| !is_repeated(pair)).collect::<Vec<_>>().join("&"))
}

fn description(spec: &OperationSpec) -> String {
    let mut parts = Vec::new();
    if is_true(&spec.members, "deprecated") {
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
    let text = if parts.is_empty() { spec.label() } else { parts.join("\n\n") };
    let end = text.floor_char_boundary(MAX_DESCRIPTION_LENGTH);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

fn annotations(method: &str) -> Value {
    match method {
        "GET" | "HEAD" | "OPTIONS" | "QUERY" => json!({"readOnlyHint": true}),
        "PUT" => json!({"readOnlyHint": false, "idempotentHint": true}),
        "DELETE" => json!({"readOnlyHint": false, "idempotentHint": true, "destructiveHint": true}),
        _ => json!({"readOnlyHint": false}),
    }
}
