//! A document and its references. It stays JSON text, and only the parts that tools need are ever split further:
//! most of a big document is responses and examples.

use std::cell::RefCell;
use std::collections::HashMap;

use hivemesh_addon_sdk::{Json, Object, Value};
use percent_encoding::percent_decode_str;

use super::error::{ParseDocumentError, ResolveError};
use crate::text_file::decode;

const MAX_REFERENCE_CHAIN: usize = 32;
/// With the size of the document, this bounds what YAML's aliases can multiply to.
const MAX_YAML_EVENTS: usize = 8_000_000;

pub struct Document {
    pub top: Object,
    /// The members of each container that a reference has led through, by its pointer.
    containers: RefCell<HashMap<String, HashMap<String, Json>>>,
}

impl Document {
    pub fn parse(bytes: Vec<u8>) -> Result<Self, ParseDocumentError> {
        // Plain UTF-8 is used without a copy.
        let text = match String::from_utf8(bytes) {
            Ok(text) if !text.starts_with('\u{feff}') => text,
            Ok(with_byte_order_mark) => decode(with_byte_order_mark.as_bytes())?,
            Err(not_utf8) => decode(not_utf8.as_bytes())?,
        };
        let top = if text.trim_start().starts_with('{') {
            Object::from_text(&text.into())?
        } else {
            Json::of(&yaml(&text)?).object().unwrap_or_default()
        };
        let version = top.get("openapi").map(ToString::to_string).unwrap_or_default();
        if !version.trim_matches('"').starts_with('3') {
            return Err(match top.get("swagger") {
                Some(_) => ParseDocumentError::Swagger,
                None => ParseDocumentError::NoVersion,
            });
        }
        let containers = RefCell::new(HashMap::from([("#".to_owned(), members(&top))]));
        Ok(Self { top, containers })
    }

    /// What a `$ref` points to.
    pub fn at(&self, reference: &str) -> Result<Json, ResolveError> {
        let pointer = reference.strip_prefix("#/").ok_or(ResolveError::OtherDocument)?;
        let mut containers = self.containers.borrow_mut();
        let mut parent = "#".to_owned();
        let mut found = Json::EMPTY_OBJECT;
        for step in percent_decode_str(pointer).decode_utf8_lossy().split('/') {
            let children = containers.entry(parent.clone()).or_insert_with(|| match found.array() {
                Some(items) => {
                    items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
                }
                None => members(&found.object().unwrap_or_default()),
            });
            let child = children.get(&step.replace("~1", "/").replace("~0", "~"));
            found = child.cloned().ok_or_else(|| ResolveError::NotFound(reference.to_owned()))?;
            parent.extend(["/", step]);
        }
        Ok(found)
    }

    /// The members of `value`, or of what it refers to.
    pub fn resolved(&self, value: &Json) -> Result<Object, ResolveError> {
        let mut members = value.object().unwrap_or_default();
        for _ in 0..MAX_REFERENCE_CHAIN {
            let Some(reference) = members.string("$ref") else { return Ok(members) };
            members = self.at(&reference)?.object().unwrap_or_default();
        }
        Err(ResolveError::Cycle)
    }
}

fn members(object: &Object) -> HashMap<String, Json> {
    object.iter().map(|(key, value)| (key.into_owned(), value.clone())).collect()
}

fn yaml(text: &str) -> Result<Value, ParseDocumentError> {
    let options = serde_saphyr::options! {
        // In YAML 1.2, which OpenAPI uses, `NO` and `on` are texts.
        strict_booleans: true,
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! {
            max_events: MAX_YAML_EVENTS,
            max_nodes: MAX_YAML_EVENTS,
            max_depth: 100,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| ParseDocumentError::Yaml(error.into()))
}
