//! An operation of Swagger 2.0 in the form of OpenAPI 3.

use std::collections::HashSet;

use hivemesh_addon_sdk::{Json, Object, json};

use super::document::Document;
use super::error::DescribeError;
use super::paths::OperationSpec;
use super::scalar::{self, is_true};
use crate::backend::external::http::body::Format;
use crate::backend::external::values::items;

pub fn upgraded(document: &Document, spec: &OperationSpec) -> Result<OperationSpec, DescribeError> {
    let consumes = inherited_list(document, spec, "consumes");
    let mut members = spec.members.clone();
    let mut parameters = Vec::new();
    let mut form = Form::default();
    let mut seen = HashSet::new();
    for declaration in spec.parameters(document)? {
        let location = declaration.string("in").unwrap_or_default().to_lowercase();
        let name = scalar::text_at(&declaration, "name");
        // The operation's own come first, and override its path's.
        let key = if location == "body" { None } else { name.clone() };
        if !seen.insert((location.clone(), key)) {
            continue;
        }
        match &*location {
            "body" => members.set("requestBody", request_body(&declaration, &consumes)),
            "formdata" => form.add(name.ok_or(DescribeError::UnnamedParameter)?, &declaration),
            _ => parameters.push(with_style(&declaration).with("schema", schema_of(&declaration)).into()),
        }
    }
    if !form.properties.is_empty() {
        members.set("requestBody", form.request_body(&consumes));
    }
    members.set("parameters", Json::array_of(&parameters));
    members.set("servers", json!([{"url": server(document, spec)}]));
    Ok(OperationSpec { members, item: Object::new(), ..spec.clone() })
}

/// The operation's list, or else the document's.
fn inherited_list(document: &Document, spec: &OperationSpec, key: &str) -> Vec<String> {
    let list = spec.members.get(key).or(document.top.get(key)).map(items).unwrap_or_default();
    list.iter().filter_map(scalar::text).collect()
}

/// What the document leaves out is taken from its own URL.
fn server(document: &Document, spec: &OperationSpec) -> String {
    let base_path = document.top.string("basePath").unwrap_or_default();
    let base_path = base_path.trim_start_matches('/');
    let Some(host) = document.top.string("host").filter(|host| !host.is_empty()) else {
        return format!("/{base_path}");
    };
    let schemes = inherited_list(document, spec, "schemes");
    let declared = ["https", "http"].into_iter().find(|scheme| schemes.iter().any(|other| other == scheme));
    let scheme = declared.or(document.url.as_ref().map(|url| url.scheme())).unwrap_or("https");
    format!("{scheme}://{}/{base_path}", host.trim_end_matches('/'))
}

/// A parameter has its schema's keywords among its own.
fn schema_of(declaration: &Object) -> Json {
    if let Some(schema) = declaration.get("schema") {
        return schema.clone();
    }
    let mut schema = declaration.clone();
    schema.remove("required");
    schema.into()
}

fn with_style(declaration: &Object) -> Object {
    let format = declaration.string("collectionFormat").unwrap_or_default();
    let style = match &*format {
        "ssv" => "spaceDelimited",
        "tsv" => "tabDelimited",
        "pipes" => "pipeDelimited",
        _ => "form",
    };
    declaration.clone().with("style", json!(style)).with("explode", json!(format == "multi"))
}

fn request_body(declaration: &Object, consumes: &[String]) -> Object {
    let content = Object::new().with("schema", schema_of(declaration));
    let media_types = if consumes.is_empty() { &["application/json".to_owned()] } else { consumes };
    let by_media: Object = media_types.iter().map(|media| (media.clone(), content.to_json())).collect();
    declaration.clone().with("content", by_media)
}

/// The parameters that are in `formData`.
#[derive(Default)]
struct Form {
    properties: Vec<(String, Json)>,
    encodings: Vec<(String, Json)>,
    required: Vec<String>,
    has_file: bool,
}

impl Form {
    fn add(&mut self, name: String, declaration: &Object) {
        let is_file = |schema: &Object| schema.string("type").is_some_and(|kind| kind == "file");
        let item = declaration.get("items").and_then(Json::object);
        if is_file(item.as_ref().unwrap_or(declaration)) {
            self.has_file = true;
        } else if item.is_some() {
            self.encodings.push((name.clone(), with_style(declaration).into()));
        }
        if is_true(declaration, "required") {
            self.required.push(name.clone());
        }
        self.properties.push((name, schema_of(declaration)));
    }

    fn request_body(self, consumes: &[String]) -> Object {
        let takes = |format| consumes.iter().any(|media| Format::of(media) == format);
        let is_multipart = self.has_file || (takes(Format::Multipart) && !takes(Format::Form));
        let media = if is_multipart { "multipart/form-data" } else { "application/x-www-form-urlencoded" };
        let schema = Object::new()
            .with("type", json!("object"))
            .with("properties", Object::from_iter(self.properties))
            .with("required", json!(self.required));
        let content =
            Object::new().with("schema", schema).with("encoding", Object::from_iter(self.encodings));
        Object::new()
            .with("required", json!(!self.required.is_empty()))
            .with("content", Object::new().with(media, content))
    }
}
