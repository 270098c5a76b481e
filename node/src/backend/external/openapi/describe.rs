//! From an operation in a document to a tool: its definition, and the plan for its requests.

use crate::manifest::external::OpenApi;
use hivemesh_addon_sdk::{Json, Object, Result, Value, json};
use reqwest::Url;

use super::document::Document;
use super::operation::{BODY, Body, In, Operation, Parameter};
use super::schema::Schemas;
use super::security::Credentials;
use super::server;
use super::style::Style;
use crate::backend::external::http::body::Format;
use crate::backend::external::http::{Senders, parse_url};
use crate::backend::external::toolset::plain_name;

const LONGEST_DESCRIPTION: usize = 1000;
/// Headers that frame or authorize a request are not the caller's to set.
const NOT_PARAMETERS: &[&str] = &[
    "accept",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "cookie",
    "host",
    "transfer-encoding",
];

pub struct Place<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// What the operations of this path share.
    pub item: &'a Object,
    pub members: &'a Object,
}

pub struct Describer<'a> {
    document: &'a Document,
    source: Option<&'a Url>,
    base: Option<Url>,
    credentials: Credentials,
    schemas: Schemas<'a>,
    senders: Senders,
}

/// A tool's input schema in the making.
#[derive(Default)]
struct Input {
    properties: Object,
    required: Vec<String>,
    links: Vec<String>,
}

impl Input {
    fn add(&mut self, argument: &str, mut schema: Value, declaration: &Object, is_required: bool) {
        if let Some(description) = declaration.string("description") {
            schema["description"] = description.into();
        }
        self.properties.set(argument.to_owned(), schema);
        if is_required || declaration.get("required").is_some_and(|it| it.as_bytes() == b"true") {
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
        let (credentials, schemas) = (Credentials::new(document, api)?, Schemas::new(document));
        Ok(Self { document, source, base, credentials, schemas, senders })
    }

    /// An error says why the operation cannot be a tool.
    pub fn describe(&mut self, place: &Place) -> Result<(Object, Operation), String> {
        let Place { method, path, item, members } = *place;
        if !path.starts_with('/') {
            return Err("its path does not begin with `/`".to_owned());
        } else if method == "TRACE" {
            return Err("TRACE would show the request's credentials to the caller".to_owned());
        }
        let declared = || server::declared([members, item, &self.document.top], self.source);
        let base = self.base.clone().map_or_else(declared, Ok)?;
        let credentials =
            self.credentials.meeting(members.get("security").or(self.document.top.get("security")));

        let mut input = Input::default();
        let body = members.get("requestBody").map(|body| self.body(body, &mut input)).transpose()?.flatten();
        let mut parameters = Vec::new();
        for (name, place, declaration) in self.declarations(place)? {
            let is_credential =
                credentials.iter().any(|it| it.place == place && it.name.eq_ignore_ascii_case(&name));
            if !(is_credential || (place == In::Header && NOT_PARAMETERS.contains(&&*name.to_lowercase()))) {
                parameters.push(self.parameter(name, place, &declaration, &mut input)?);
            }
        }
        let root = Object::new()
            .with("type", json!("object"))
            .with("properties", input.properties)
            .with("required", json!(input.required))
            .with("additionalProperties", json!(false));
        let definition = Object::new()
            .with("description", Json::of(&description(place)))
            .with("inputSchema", self.schemas.complete(root, input.links)?)
            .with("annotations", hints(method));
        let sender = self.senders.to(&base).map_err(|error| error.message)?;
        let method = method.parse().map_err(|_| "its method is unknown")?;
        let path = path.split('#').next().unwrap_or_default().to_owned();
        Ok((definition, Operation { method, base, path, parameters, body, credentials, sender }))
    }

    /// The operation's parameters, then its path's, then any that only the path's text mentions.
    fn declarations(&self, place: &Place) -> Result<Vec<(String, In, Object)>, String> {
        let in_path: Vec<_> =
            place.path.split('{').skip(1).filter_map(|it| Some(it.split_once('}')?.0)).collect();
        let implied = in_path
            .iter()
            .map(|name| json!({"name": name, "in": "path", "schema": {"type": "string"}}).into());
        let declared = [place.members, place.item].into_iter().filter_map(|it| it.get("parameters")?.array());
        let mut found: Vec<(String, In, Object)> = Vec::new();
        for declaration in declared.flatten().chain(implied) {
            let declaration = self.document.resolved(&declaration)?;
            let name = declaration.string("name").ok_or("a parameter has no name")?.into_owned();
            let place = declaration.string("in").and_then(|it| In::named(&it));
            let place =
                place.ok_or_else(|| format!("`{name}` is not in the path, query, headers or cookies"))?;
            let is_used = place != In::Path || in_path.contains(&&*name);
            if is_used && found.iter().all(|other| (&other.0, other.1) != (&name, place)) {
                found.push((name, place, declaration));
            }
        }
        Ok(found)
    }

    fn parameter(
        &mut self,
        name: String,
        place: In,
        declaration: &Object,
        input: &mut Input,
    ) -> Result<Parameter, String> {
        let content = best_content(declaration);
        let schema = content.as_ref().map_or(declaration, |(_, content)| content).get("schema");
        let mut argument = format!("{:.50}", plain_name(&name));
        while argument.is_empty() || input.properties.get(&argument).is_some() {
            argument = format!("{argument}_{}", declaration.string("in").unwrap_or_default());
        }
        let schema = self.schemas.convert(schema, &mut input.links)?;
        input.add(&argument, schema, declaration, place == In::Path);
        let style = Style::of(declaration, matches!(place, In::Query | In::Cookie))?;
        let is_json = content.is_some_and(|(media, _)| Format::of(&media) == Format::Json);
        Ok(Parameter { argument, name, place, style, is_json })
    }

    fn body(&mut self, declaration: &Json, input: &mut Input) -> Result<Option<Body>, String> {
        let declaration = self.document.resolved(declaration)?;
        let Some((media, content)) = best_content(&declaration) else { return Ok(None) };
        let schema = match Format::of(&media) {
            Format::Binary if media.starts_with("multipart/") => {
                return Err(format!("a body of {media} is not supported"));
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
        let styled = encodings.iter().filter_map(|(name, it)| {
            let encoding = it.object().filter(|it| it.get("style").or(it.get("explode")).is_some())?;
            Some(Style::of(&encoding, true).map(|style| (name.into_owned(), style)))
        });
        Ok(Some(Body { media, files, styles: styled.collect::<Result<_, _>>()? }))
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
                files.extend(is_file(&inside(&schema, "items").unwrap_or(schema)).then(|| name.into_owned()));
            }
        }
        files
    }
}

/// The media type that suits a tool best, and what is declared for it.
fn best_content(declaration: &Object) -> Option<(String, Object)> {
    let content = declaration.get("content")?.object()?;
    let concrete = content.iter().map(|(media, it)| {
        let it = it.object().unwrap_or_default();
        let is_bytes = it.get("schema").and_then(Json::object).is_none_or(|it| it.get("format").is_some());
        let media = match &*media {
            "*/*" | "application/*" | "application/*+json" if !is_bytes => "application/json",
            "text/*" => "text/plain",
            range if range.contains('*') => "application/octet-stream",
            media => media,
        };
        (media.to_owned(), it)
    });
    concrete.min_by_key(|(media, _)| (Format::of(media), media != "application/json"))
}

fn description(place: &Place) -> String {
    let is_deprecated = place.members.get("deprecated").is_some_and(|it| it.as_bytes() == b"true");
    let texts =
        ["summary", "description"].map(|key| place.members.string(key).filter(|it| !it.trim().is_empty()));
    let mut parts: Vec<_> =
        is_deprecated.then(|| "Deprecated.".into()).into_iter().chain(texts.into_iter().flatten()).collect();
    parts.dedup();
    let text = if parts.is_empty() { format!("{} {}", place.method, place.path) } else { parts.join("\n\n") };
    let end = text.floor_char_boundary(LONGEST_DESCRIPTION);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

fn hints(method: &str) -> Value {
    match method {
        "GET" | "HEAD" | "OPTIONS" => json!({"readOnlyHint": true}),
        "PUT" | "DELETE" => json!({"readOnlyHint": false, "idempotentHint": true}),
        _ => json!({"readOnlyHint": false}),
    }
}
