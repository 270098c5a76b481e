//! A document and its references. It stays JSON text, and only the parts that tools need are ever split further:
//! most of a big document is responses and examples.

use std::cell::RefCell;
use std::collections::HashMap;

use hivemesh_addon_sdk::{Json, Object, Value};
use percent_encoding::percent_decode_str;

use crate::text_file::decode;

const LONGEST_CHAIN: usize = 32;
/// With the size of the document, this bounds what YAML's aliases can multiply to.
const MOST_YAML_EVENTS: usize = 8_000_000;

pub struct Document {
    pub top: Object,
    /// The members of each container that a reference has led through, by its pointer.
    split: RefCell<HashMap<String, HashMap<String, Json>>>,
}

impl Document {
    pub fn parse(bytes: Vec<u8>) -> Result<Self, String> {
        let text = match String::from_utf8(bytes) {
            Ok(text) if !text.starts_with('\u{feff}') => text,
            other => decode(&other.map_or_else(|it| it.into_bytes(), String::into_bytes))
                .map_err(|it| it.to_string())?,
        };
        let top = match text.trim_start().starts_with('{') {
            true => Object::from_text(&text.into()).map_err(|error| error.to_string())?,
            false => Json::of(&yaml(&text)?).object().unwrap_or_default(),
        };
        let version = top.get("openapi").map(ToString::to_string).unwrap_or_default();
        if !version.trim_matches('"').starts_with('3') {
            return Err(match top.get("swagger") {
                Some(_) => {
                    "it is Swagger 2.0: convert it to OpenAPI 3, for example with `npx swagger2openapi`"
                }
                None => "it does not say `openapi: 3.0` or `3.1`",
            }
            .to_owned());
        }
        let split = RefCell::new(HashMap::from([("#".to_owned(), members(&top))]));
        Ok(Self { top, split })
    }

    /// What a `$ref` points to.
    pub fn at(&self, reference: &str) -> Result<Json, String> {
        let pointer = reference.strip_prefix("#/");
        let pointer = pointer.ok_or("it refers to another document: bundle them into one")?;
        let (mut split, mut parent, mut found) =
            (self.split.borrow_mut(), "#".to_owned(), Json::EMPTY_OBJECT);
        for step in percent_decode_str(pointer).decode_utf8_lossy().split('/') {
            let children = split.entry(parent.clone()).or_insert_with(|| match found.array() {
                Some(items) => (0..).map(|place: usize| place.to_string()).zip(items).collect(),
                None => members(&found.object().unwrap_or_default()),
            });
            let child = children.get(&step.replace("~1", "/").replace("~0", "~"));
            found =
                child.cloned().ok_or_else(|| format!("it refers to {reference}, which does not exist"))?;
            parent.extend(["/", step]);
        }
        Ok(found)
    }

    /// The members of `value`, or of what it refers to.
    pub fn resolved(&self, value: &Json) -> Result<Object, String> {
        let mut members = value.object().unwrap_or_default();
        for _ in 0..LONGEST_CHAIN {
            let Some(reference) = members.string("$ref") else { return Ok(members) };
            members = self.at(&reference)?.object().unwrap_or_default();
        }
        Err("its references go round in a circle".to_owned())
    }
}

fn members(object: &Object) -> HashMap<String, Json> {
    object.iter().map(|(key, value)| (key.into_owned(), value.clone())).collect()
}

fn yaml(text: &str) -> Result<Value, String> {
    let options = serde_saphyr::options! {
        // In YAML 1.2, which OpenAPI uses, `NO` and `on` are texts.
        strict_booleans: true,
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! {
            max_events: MOST_YAML_EVENTS,
            max_nodes: MOST_YAML_EVENTS,
            max_depth: 100,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())
}
