//! OpenAPI's schemas as JSON Schema 2020-12 for a tool's input. A converted schema may accept more than its original,
//! because the server validates too, but never less.

use std::collections::{HashMap, HashSet};

use hivemesh_addon_sdk::{Json, Object, Value, json};
use hivemesh_registry::Digest;
use jsonschema::json::JsonText;
use serde_json::Map;

use super::document::Document;
use super::error::DescribeError;
use crate::backend::external::shared_schemas::{LinkedSchema, SharedSchemas, link};
use crate::backend::external::toolset::plain_name;
use crate::backend::external::values::is_true;

const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];

pub struct ToolSchemas<'a> {
    converter: Converter<'a>,
    shared: SharedSchemas,
}

struct Converter<'a> {
    document: &'a Document,
    /// From names in `$defs` to the references that they stand for.
    references: HashMap<String, String>,
}

impl<'a> ToolSchemas<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self {
            converter: Converter { document, references: HashMap::new() },
            shared: SharedSchemas::default(),
        }
    }

    pub fn convert(
        &mut self,
        schema: Option<&Json>,
        links: &mut Vec<String>,
    ) -> Result<Value, DescribeError> {
        self.converter.convert_json(schema.unwrap_or(&Json::EMPTY_OBJECT), links)
    }

    pub fn complete(&mut self, root: Object, links: Vec<String>) -> Result<Json, DescribeError> {
        let converter = &mut self.converter;
        self.shared.complete(root, links, |name| {
            let original = converter.document.at(&converter.references[name])?;
            let mut links = Vec::new();
            Ok(LinkedSchema { schema: converter.convert_json(&original, &mut links)?.into(), links })
        })
    }
}

impl Converter<'_> {
    fn convert_json(&mut self, schema: &Json, links: &mut Vec<String>) -> Result<Value, DescribeError> {
        let schema = schema.parse().map_err(DescribeError::UnreadableSchema)?;
        Ok(self.convert(schema, links))
    }

    /// The name in `$defs` for a reference.
    fn name(&mut self, reference: &str) -> String {
        let mut name = plain_name(reference.rsplit('/').next().unwrap_or_default());
        if name.is_empty() || self.references.get(&name).is_some_and(|other| other != reference) {
            name = format!("{name}_{:.8}", Digest::of(reference.as_bytes()));
        }
        self.references.insert(name.clone(), reference.to_owned());
        name
    }

    fn is_read_only(&self, schema: &Value) -> bool {
        let target = schema["$ref"].as_str().and_then(|reference| self.document.at(reference).ok()?.object());
        schema["readOnly"] == true || target.is_some_and(|target| is_true(&target, "readOnly"))
    }

    /// Keeps the keywords that help to make a value, where they are well formed. `oneOf` becomes `anyOf`, because
    /// its branches often overlap. `not` and `if` are dropped, because loosening a schema inside them can make the
    /// whole stricter.
    fn convert(&mut self, schema: Value, links: &mut Vec<String>) -> Value {
        let Value::Object(mut from) = schema else { return json!({}) };
        let mut to = Map::new();
        for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if from.get(exclusive) == Some(&json!(true)) {
                let bound = from.remove(bound).unwrap_or_default();
                from.insert(exclusive.to_owned(), bound);
            }
        }
        let is_nullable = from.get("nullable") == Some(&json!(true));
        let is_open = from.contains_key("patternProperties");
        let mut read_only = Vec::new();
        for (key, value) in from {
            let value = match (key.as_str(), value) {
                ("$ref", Value::String(reference)) => link(&self.name(&reference), links)["$ref"].take(),
                ("properties", Value::Object(properties)) => {
                    let mut writable = Map::new();
                    for (name, property) in properties {
                        if self.is_read_only(&property) {
                            read_only.push(Value::from(name));
                        } else {
                            writable.insert(name, self.convert(property, links));
                        }
                    }
                    writable.into()
                }
                ("additionalProperties", _) if is_open => continue,
                ("items" | "additionalProperties", schema @ Value::Object(_)) => self.convert(schema, links),
                ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(schemas))
                    if !schemas.is_empty() =>
                {
                    schemas.into_iter().map(|branch| self.convert(branch, links)).collect()
                }
                (key, value) if is_kept(key, &value) => value,
                _ => continue,
            };
            to.insert(if key == "oneOf" { "anyOf".to_owned() } else { key }, value);
        }
        if let Some(Value::Array(required)) = to.get_mut("required") {
            let mut seen = HashSet::new();
            required.retain(|name| !read_only.contains(name) && seen.insert(name.clone()));
        }
        if to.get("format") == Some(&json!("binary")) {
            to.remove("format");
            to.insert("contentEncoding".to_owned(), json!("base64"));
        }
        if is_nullable { or_null(to) } else { to.into() }
    }
}

fn is_kept(key: &str, value: &Value) -> bool {
    let is_type = |kind: &Value| TYPES.iter().any(|name| kind == name);
    match key {
        "type" => is_type(value) || value.as_array().is_some_and(|all| all.iter().all(is_type)),
        "description" | "title" | "format" | "contentEncoding" | "contentMediaType" => value.is_string(),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            value.is_u64()
        }
        "uniqueItems" | "deprecated" | "additionalProperties" => value.is_boolean(),
        "required" => value.as_array().is_some_and(|all| all.iter().all(Value::is_string)),
        "enum" => value.as_array().is_some_and(|all| !all.is_empty()),
        // One that cannot be compiled would leave the whole schema unchecked.
        "pattern" => jsonschema::options_for::<JsonText>().build(&json!({"pattern": value})).is_ok(),
        "const" | "default" => true,
        _ => false,
    }
}

/// OpenAPI 3.0's `nullable`.
fn or_null(mut schema: Map<String, Value>) -> Value {
    let is_simple = !["$ref", "allOf", "anyOf", "enum", "const"].iter().any(|key| schema.contains_key(*key));
    match schema.get_mut("type") {
        Some(kind @ Value::String(_)) if is_simple && *kind != "null" => *kind = json!([kind.take(), "null"]),
        _ => return json!({"anyOf": [schema, {"type": "null"}]}),
    }
    schema.into()
}
