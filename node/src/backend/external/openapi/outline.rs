//! What a schema says together with those that it is composed of. Each of them is checked alone, but in OpenAPI
//! one part's `readOnly` lifts another's `required`, and a closed object is extended by `allOf`.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use hivemesh_addon_sdk::{Json, Object, json};

use super::document::Document;
use super::error::ResolveError;
use super::scalar;

pub const COMPOSITIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Outline {
    /// The properties that only the server sets.
    pub read_only: BTreeSet<String>,
    /// The other properties that any part requires.
    pub required: BTreeSet<String>,
    /// Some part has `additionalProperties: false`.
    pub is_closed: bool,
}

pub struct Outlines<'a> {
    document: &'a Document,
    by_reference: HashMap<String, Rc<Outline>>,
    is_read_only: HashMap<String, bool>,
}

pub fn branches(schema: &Object, key: &str) -> Vec<Object> {
    schema.get(key).and_then(Json::array).unwrap_or_default().iter().filter_map(Json::object).collect()
}

pub fn required_names(schema: &Object) -> Vec<String> {
    schema.get("required").and_then(Json::array).unwrap_or_default().iter().filter_map(scalar::text).collect()
}

pub fn is_closed(schema: &Object) -> bool {
    schema.get("additionalProperties").and_then(scalar::flag) == Some(false)
}

/// A schema's `properties`. If they are kept in another file, each is a reference, because they may lead back to it.
pub fn properties(document: &Document, schema: &Object) -> Result<Object, ResolveError> {
    let own = schema.get("properties").and_then(Json::object).unwrap_or_default();
    let Some(container) = own.string("$ref").map(|reference| document.normalized(&reference)) else {
        return Ok(own);
    };
    let reference = |name: &str| {
        let step = name.replace('~', "~0").replace('/', "~1").replace('%', "%25");
        json!({"$ref": format!("{container}/{step}")}).into()
    };
    let elsewhere = document.resolved_at(schema, "properties")?;
    Ok(elsewhere.iter().map(|(name, _)| (name.to_string(), reference(&name))).collect())
}

impl<'a> Outlines<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, by_reference: HashMap::new(), is_read_only: HashMap::new() }
    }

    pub fn of(&mut self, schema: &Object) -> Outline {
        self.of_schema(schema, 0)
    }

    pub fn at(&mut self, reference: &str) -> Rc<Outline> {
        self.of_reference(reference, 0)
    }

    fn of_schema(&mut self, schema: &Object, depth: usize) -> Outline {
        let mut outline = Outline::default();
        if depth > MAX_DEPTH {
            return outline;
        }
        outline.required.extend(required_names(schema));
        outline.is_closed = is_closed(schema);
        for (name, property) in properties(self.document, schema).unwrap_or_default().iter() {
            if self.is_read_only(&property.object().unwrap_or_default(), 0) {
                outline.read_only.insert(name.into_owned());
            }
        }
        if let Some(reference) = schema.string("$ref") {
            outline.add(&self.of_reference(&reference, depth + 1), true);
        }
        for key in COMPOSITIONS {
            for branch in branches(schema, key) {
                outline.add(&self.of_schema(&branch, depth + 1), key == "allOf");
            }
        }
        outline.required.retain(|name| !outline.read_only.contains(name));
        outline
    }

    fn of_reference(&mut self, reference: &str, depth: usize) -> Rc<Outline> {
        if let Some(known) = self.by_reference.get(reference) {
            return known.clone();
        }
        // This is what a cycle finds.
        self.by_reference.insert(reference.to_owned(), Rc::default());
        let outline = Rc::new(self.of_schema(&self.target(reference), depth));
        self.by_reference.insert(reference.to_owned(), outline.clone());
        outline
    }

    fn is_read_only(&mut self, property: &Object, depth: usize) -> bool {
        if depth > MAX_DEPTH {
            return false;
        }
        scalar::is_true(property, "readOnly")
            || property.string("$ref").is_some_and(|reference| self.is_target_read_only(&reference, depth))
            || branches(property, "allOf").iter().any(|branch| self.is_read_only(branch, depth + 1))
    }

    fn is_target_read_only(&mut self, reference: &str, depth: usize) -> bool {
        if let Some(&known) = self.is_read_only.get(reference) {
            return known;
        }
        self.is_read_only.insert(reference.to_owned(), false);
        let is_read_only = self.is_read_only(&self.target(reference), depth + 1);
        self.is_read_only.insert(reference.to_owned(), is_read_only);
        is_read_only
    }

    /// A broken reference is reported when its schema is converted.
    fn target(&self, reference: &str) -> Object {
        self.document.at(reference).ok().and_then(|target| target.object()).unwrap_or_default()
    }
}

impl Outline {
    fn add(&mut self, part: &Self, always_applies: bool) {
        self.required.extend(part.required.iter().cloned());
        self.is_closed |= part.is_closed;
        if always_applies {
            self.read_only.extend(part.read_only.iter().cloned());
        }
    }
}
