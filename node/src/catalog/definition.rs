//! One tool, prompt, resource or template, checked once when it is published.
//! Clients reject a whole list for one bad entry, so nothing that fails here is ever listed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use hivemesh_addon_sdk::{Json, Object, Value, json};

use crate::mcp::headers::Mirrored;
use crate::mcp::{self, List, Revision};
use crate::schema::{CheckError, Schema};

pub struct Definition {
    pub name: Arc<str>,
    /// As the addon wrote it.
    pub text: Json,
    /// Changes when the text does.
    pub fingerprint: u64,
    /// A tool that is marked read-only or idempotent, or anything but a tool.
    pub repeatable: bool,
    pub mirrored: Vec<Mirrored>,
    /// Set if legacy clients would reject `text`.
    legacy_text: Option<Json>,
    input_schema: Option<Json>,
    checker: Checker,
    /// Compiled by the first call, because most tools of a big mesh are never called on a given front.
    validator: OnceLock<Option<Box<Schema>>>,
}

/// Who validates a call's arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checker {
    Node,
    Addon,
}

/// A definition that cannot be listed. If it has a name, that stays reserved.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Rejected {
    pub name: Option<Arc<str>>,
    pub why: String,
}

/// The schema that the official clients require of a list's entries.
fn entry_schema(list: List) -> &'static Schema {
    static SHAPES: [OnceLock<Schema>; 4] = [const { OnceLock::new() }; 4];
    SHAPES[list as usize].get_or_init(|| {
        let mut shapes: Value =
            serde_json::from_str(include_str!("shapes.json")).expect("shapes.json is JSON");
        shapes["$ref"] = format!("#/$defs/{}", list.member()).into();
        Schema::compile(&shapes.into()).expect("shapes.json is a schema")
    })
}

impl Definition {
    pub fn new(list: List, text: Json, checker: Checker) -> Result<Self, Rejected> {
        // Some clients cannot read a list that has half a surrogate pair in it.
        let text = text.well_formed();
        let members = text.object().unwrap_or_default();
        let name = members.string(list.key()).map(Arc::from);
        let reject = |why| Rejected { name: name.clone(), why };
        entry_schema(list).check(&text).map_err(|error| reject(error.to_string()))?;
        let is_tool = list == List::Tools;
        let input_schema = if is_tool { members.get("inputSchema").cloned() } else { None };
        let mirrored = match &input_schema {
            Some(schema) => Mirrored::all_in(schema).map_err(|error| reject(error.to_string()))?,
            None => Vec::new(),
        };

        Ok(Self {
            mirrored,
            name: name.unwrap_or_default(),
            fingerprint: Self::fingerprint_of(&text),
            repeatable: !is_tool || mcp::is_repeatable(&members),
            legacy_text: if is_tool { for_legacy(members) } else { None },
            text,
            input_schema,
            checker,
            validator: OnceLock::new(),
        })
    }

    pub fn fingerprint_of(text: &Json) -> u64 {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        hasher.finish()
    }

    pub fn text_for(&self, revision: Revision) -> &Json {
        match &self.legacy_text {
            Some(legacy_text) if !revision.is_modern() => legacy_text,
            _ => &self.text,
        }
    }

    /// A member of a tool's input schema, such as `properties`.
    pub fn schema_part(&self, key: &str) -> Object {
        self.input_schema.as_ref().and_then(|schema| schema.object()?.get(key)?.object()).unwrap_or_default()
    }

    /// This tool with more optional parameters.
    pub fn extended(&self, properties: &Json) -> Result<Self, Rejected> {
        let mut schema = self.input_schema.as_ref().and_then(Json::object).unwrap_or_default();
        let mut all = self.schema_part("properties");
        for (name, property) in properties.object().unwrap_or_default().iter() {
            all.set(name.into_owned(), property.clone());
        }
        schema.set("properties", all);
        Self::new(
            List::Tools,
            self.text.object().unwrap_or_default().with("inputSchema", schema).into(),
            self.checker,
        )
    }

    /// Checks a call's arguments, and returns them as they are to be delivered.
    /// A schema that cannot be compiled here is left for the addon to enforce.
    pub fn check(&self, arguments: Option<&Json>) -> Result<Option<Json>, CheckError> {
        if self.checker == Checker::Addon {
            return Ok(arguments.cloned());
        }
        match (self.validator.get_or_init(|| self.compile()), arguments) {
            (Some(schema), Some(arguments)) => schema.check_arguments(arguments).map(Some),
            (Some(schema), None) => schema.check(&Json::EMPTY_OBJECT).map(|()| None),
            (None, arguments) => Ok(arguments.map(Json::well_formed)),
        }
    }

    fn compile(&self) -> Option<Box<Schema>> {
        match Schema::compile(self.input_schema.as_ref()?) {
            Ok(schema) => Some(Box::new(schema)),
            Err(error) => {
                tracing::warn!(
                    "arguments of {:?} are passed on unchecked: {:?}",
                    self.name,
                    error.to_string()
                );
                None
            }
        }
    }
}

/// The tool rewritten for legacy revisions, or `None` if it needs no change. They allow only objects as output, and
/// only objects as the schemas of properties.
fn for_legacy(mut tool: Object) -> Option<Json> {
    let mut changed = false;
    for key in ["inputSchema", "outputSchema"] {
        let Some(schema) = tool.get(key).and_then(Json::object) else { continue };
        let properties = schema.get("properties").and_then(Json::object).unwrap_or_default();
        if schema.string("type").as_deref() != Some("object") {
            tool.remove(key);
        } else if properties.iter().any(|(_, property)| !property.is_object()) {
            let as_objects = properties.iter().map(|(name, property)| match property.as_bytes() {
                b"true" => (name.into_owned(), Json::EMPTY_OBJECT),
                b"false" => (name.into_owned(), json!({"not": {}}).into()),
                _ => (name.into_owned(), property.clone()),
            });
            tool.set(key, schema.with("properties", as_objects.collect::<Object>()));
        } else {
            continue;
        }
        changed = true;
    }
    if changed { Some(tool.into()) } else { None }
}
