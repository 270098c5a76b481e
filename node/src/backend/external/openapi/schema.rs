//! OpenAPI's schemas as JSON Schema 2020-12 for a tool's input. A converted schema may accept more than its original,
//! because the server validates too, but never less.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;

use hivemesh_addon_sdk::{Json, Object, json};
use hivemesh_registry::Digest;

use super::document::{Document, Version};
use super::error::ResolveError;
use super::keywords::{Keyword, Keywords, Patterns};
use super::outline::{self, COMPOSITIONS, Outlines};
use super::scalar::is_true;
use crate::backend::external::shared_schemas::{LinkedSchema, SharedSchemas, link};
use crate::backend::external::toolset::plain_name;

const MAX_DEPTH: usize = 32;
/// Before 3.1 all that stands beside a `$ref` is ignored. These only describe it, or accept more.
const KEPT_BESIDE_REFERENCE: [&str; 5] = ["$ref", "description", "deprecated", "nullable", "x-nullable"];

pub struct ToolSchemas<'a> {
    converter: Converter<'a>,
    shared: SharedSchemas,
}

struct Converter<'a> {
    document: &'a Document,
    outlines: Outlines<'a>,
    patterns: Patterns,
    /// By their names in `$defs`.
    definitions: HashMap<String, Definition>,
    warnings: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Eq)]
struct Definition {
    reference: String,
    whole: Whole,
}

/// What a schema must know of the composition that it is a part of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Whole {
    read_only: BTreeSet<String>,
    /// Another part may have more properties.
    has_other_parts: bool,
}

impl<'a> ToolSchemas<'a> {
    pub fn new(document: &'a Document, tool_count: usize) -> Self {
        let converter = Converter {
            document,
            outlines: Outlines::new(document),
            patterns: Patterns::default(),
            definitions: HashMap::new(),
            warnings: BTreeSet::new(),
        };
        Self { converter, shared: SharedSchemas::for_tools(tool_count) }
    }

    pub fn convert(&mut self, schema: Option<&Json>, links: &mut Vec<String>) -> Object {
        self.converter.convert(schema.unwrap_or(&Json::EMPTY_OBJECT), &Whole::default(), 0, links)
    }

    pub fn complete(&mut self, root: Object, links: Vec<String>) -> Json {
        let Ok(schema) =
            self.shared.complete(root, links, |name| Ok::<_, Infallible>(self.converter.define(name)));
        schema
    }

    /// A sentence on each thing that was not understood.
    pub fn into_warnings(self) -> BTreeSet<String> {
        self.converter.warnings
    }
}

impl Converter<'_> {
    fn define(&mut self, name: &str) -> LinkedSchema {
        let Definition { reference, whole } = self.definitions[name].clone();
        let original =
            self.document.at(&reference).unwrap_or_else(|error| self.accept_anything(&error).into());
        let mut links = Vec::new();
        LinkedSchema { schema: self.convert(&original, &whole, 0, &mut links).into(), links }
    }

    fn accept_anything(&mut self, cause: &ResolveError) -> Object {
        self.warnings.insert(format!("a schema accepts anything, because {cause}"));
        Object::new()
    }

    /// The name in `$defs` for a reference. A schema that `whole` changes gets a second name.
    fn name(&mut self, reference: &str, whole: &Whole) -> String {
        let reference = self.document.normalized(reference);
        let mut whole = whole.clone();
        if whole != Whole::default() {
            let target = self.outlines.at(&reference);
            whole.read_only.retain(|name| target.required.contains(name));
            whole.has_other_parts &= target.is_closed;
        }
        let last_step = reference.trim_end_matches('#').rsplit('/').next().unwrap_or_default();
        let mut name = plain_name(last_step);
        let definition = Definition { reference, whole };
        if name.is_empty() || self.definitions.get(&name).is_some_and(|other| *other != definition) {
            let origin = format!("{}{:?}", definition.reference, definition.whole);
            name = format!("{name}_{:.8}", Digest::of(origin.as_bytes()));
        }
        self.definitions.insert(name.clone(), definition);
        name
    }

    /// Keeps the keywords that help to make a value. `oneOf` becomes `anyOf`, because its branches often overlap.
    /// `not` and `if` are dropped, because loosening a schema inside them can make the whole stricter.
    fn convert(&mut self, schema: &Json, whole: &Whole, depth: usize, links: &mut Vec<String>) -> Object {
        let mut from = schema.object().unwrap_or_default();
        if depth > MAX_DEPTH {
            self.warnings.insert(format!("a schema accepts anything below {MAX_DEPTH} levels"));
            return Object::new();
        }
        if self.document.version != Version::OpenApi31OrLater && from.string("$ref").is_some() {
            let kept = from.iter().filter(|(key, _)| KEPT_BESIDE_REFERENCE.contains(&&**key));
            from = kept.map(|(key, value)| (key.into_owned(), value.clone())).collect();
        }
        let properties = match outline::properties(self.document, &from) {
            Ok(properties) => properties,
            Err(error) => return self.accept_anything(&error),
        };
        let parts_whole = self.whole_for_parts(&from, whole);
        let keywords = Keywords::of(&from);
        let alone = Whole::default();
        let mut to = Object::new();
        for (key, value) in from.iter() {
            match &*key {
                "$ref" if let Some(reference) = value.string() => {
                    to.set("$ref", link(&self.name(&reference, &parts_whole), links)["$ref"].take());
                }
                "properties" => {
                    to.set("properties", self.properties(&from, &properties, &parts_whole, depth, links))
                }
                "required" => to.set("required", required(&from, &parts_whole)),
                "items" => to.set("items", self.convert(value, &alone, depth + 1, links)),
                "additionalProperties" if from.get("patternProperties").is_some() => {}
                "additionalProperties" if value.is_object() => {
                    to.set("additionalProperties", self.convert(value, &alone, depth + 1, links));
                }
                "additionalProperties" if stays_closed(&from, whole) => {
                    to.set("additionalProperties", json!(false))
                }
                "allOf" | "anyOf" | "oneOf" | "prefixItems" => {
                    let whole = if key == "prefixItems" { &alone } else { &parts_whole };
                    let branches = value.array().unwrap_or_default().into_iter();
                    let branches: Vec<_> = branches
                        .map(|branch| self.convert(&branch, whole, depth + 1, links).into())
                        .collect();
                    if !branches.is_empty() {
                        to.set(key.replace("oneOf", "anyOf"), Json::array_of(&branches));
                    }
                }
                _ => match keywords.convert(&key, value, &mut self.patterns) {
                    Keyword::Kept(key, value) => to.set(key.to_owned(), value),
                    Keyword::Dropped => {}
                    Keyword::Malformed => {
                        let value = value.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
                        self.warnings.insert(format!("`{key}: {value:.80}` in a schema is not understood"));
                    }
                },
            }
        }
        // Some clients refuse a tool that has an array with no `items`.
        if keywords.types.contains(&"array") && to.get("items").is_none() {
            to.set("items", Json::EMPTY_OBJECT);
        }
        if keywords.holds_bytes {
            to.set("contentEncoding", json!("base64"));
        }
        if is_true(&from, "nullable") || is_true(&from, "x-nullable") {
            or_null(to, &keywords.types)
        } else {
            to
        }
    }

    fn whole_for_parts(&mut self, schema: &Object, outer: &Whole) -> Whole {
        let mut whole = outer.clone();
        let count = |key| usize::from(schema.get(key).is_some());
        let all_of = schema.get("allOf").and_then(Json::array).map_or(0, |branches| branches.len());
        whole.has_other_parts |=
            all_of + count("anyOf") + count("oneOf") + count("$ref") + count("properties") > 1;
        if whole.has_other_parts || count("properties") + count("required") > 0 {
            whole.read_only.append(&mut self.outlines.of(schema).read_only);
        }
        whole
    }

    /// Read-only ones are left out, except where that would refuse an object that is sent back as it was read.
    fn properties(
        &mut self,
        schema: &Object,
        properties: &Object,
        whole: &Whole,
        depth: usize,
        links: &mut Vec<String>,
    ) -> Object {
        let mut converted = Vec::new();
        for (name, property) in properties.iter() {
            if !whole.read_only.contains(&*name) {
                converted.push((
                    name.into_owned(),
                    self.convert(property, &Whole::default(), depth + 1, links).into(),
                ));
            } else if schema.get("additionalProperties").is_some() {
                converted.push((name.into_owned(), json!({"readOnly": true}).into()));
            }
        }
        converted.into_iter().collect()
    }
}

fn required(schema: &Object, whole: &Whole) -> Json {
    let mut names = outline::required_names(schema);
    let mut seen = HashSet::new();
    names.retain(|name| !whole.read_only.contains(name) && seen.insert(name.clone()));
    Json::of(&names)
}

/// A closed object that is composed with others, or has subtypes, would refuse their properties.
fn stays_closed(schema: &Object, whole: &Whole) -> bool {
    let is_extended =
        COMPOSITIONS.iter().chain(&["$ref", "discriminator"]).any(|key| schema.get(key).is_some());
    outline::is_closed(schema) && !whole.has_other_parts && !is_extended
}

/// OpenAPI 3.0's `nullable`.
fn or_null(schema: Object, types: &[&str]) -> Object {
    let is_simple = !["$ref", "allOf", "anyOf", "enum", "const"].iter().any(|key| schema.get(key).is_some());
    match types {
        [only] if is_simple && *only != "null" => schema.with("type", json!([only, "null"])),
        _ => Object::new().with("anyOf", Json::array_of(&[schema.into(), json!({"type": "null"}).into()])),
    }
}
