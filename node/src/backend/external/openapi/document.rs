//! A document and its references. It stays JSON text, and only the parts that tools need are ever split further:
//! most of a big document is responses and examples. Another file is read when a reference first leads to it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use hivemesh_addon_sdk::{Json, Object};
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::error::{ReadFileError, ResolveError};
use super::files::Files;
use super::{scalar, yaml};
use crate::text_file::decode;

const MAX_REFERENCE_CHAIN: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    Swagger,
    OpenApi30,
    /// Its schemas are plain JSON Schema.
    OpenApi31OrLater,
}

pub struct Document {
    pub top: Object,
    pub version: Version,
    /// Where it was fetched from.
    pub url: Option<Url>,
    files: RefCell<Files>,
    /// By the names of the files.
    contents: RefCell<HashMap<String, Result<Json, ResolveError>>>,
    /// The members of each container that a reference has led through, by the reference to it.
    containers: RefCell<HashMap<String, HashMap<String, Json>>>,
    /// The first failure that the document's author cannot be blamed for.
    failure: RefCell<Option<ResolveError>>,
}

impl Document {
    pub fn open(mut files: Files) -> Result<Self, ReadFileError> {
        let whole = parse(files.read("")?)?;
        let top = whole.object().unwrap_or_default();
        let number_at = |key| scalar::text_at(&top, key).unwrap_or_default();
        let version = match (number_at("openapi").trim(), number_at("swagger").trim()) {
            (openapi, _) if openapi == "3" || openapi.starts_with("3.0") => Version::OpenApi30,
            (openapi, _) if openapi.starts_with("3.") => Version::OpenApi31OrLater,
            (_, swagger) if swagger.starts_with('2') => Version::Swagger,
            _ => return Err(ReadFileError::NoVersion),
        };
        Ok(Self {
            version,
            url: files.url().cloned(),
            files: files.into(),
            contents: HashMap::from([(String::new(), Ok(whole))]).into(),
            containers: HashMap::from([("#".to_owned(), members(&top))]).into(),
            failure: RefCell::default(),
            top,
        })
    }

    /// Fails if a file could not be read for a cause that may pass, or because of a limit. Leaving out what needs
    /// that file would serve a part of the document as if it were the whole.
    pub fn require_complete(&self) -> Result<(), ResolveError> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// The one spelling of a reference: `FILE#POINTER`.
    pub fn normalized(&self, reference: &str) -> String {
        let (target, pointer) = split(reference);
        let names_itself = self.top.string("$self").is_some_and(|own| own == target);
        if target.is_empty() || names_itself {
            return format!("#{pointer}");
        }
        format!("{}#{pointer}", self.files.borrow().name_of("", target))
    }

    /// What a `$ref` points to.
    pub fn at(&self, reference: &str) -> Result<Json, ResolveError> {
        let mut reference = self.normalized(reference);
        for _ in 0..MAX_REFERENCE_CHAIN {
            match self.look_up(&reference)? {
                Lookup::Found(value) => return Ok(value),
                Lookup::Moved(other) => reference = other,
            }
        }
        Err(ResolveError::Cycle)
    }

    fn look_up(&self, reference: &str) -> Result<Lookup, ResolveError> {
        let (file, pointer) = split(reference);
        let not_found = || ResolveError::NotFound(reference.to_owned());
        let mut found = self.content(file)?;
        if !pointer.is_empty() && !pointer.starts_with('/') {
            return Err(not_found());
        }
        let mut containers = self.containers.borrow_mut();
        let mut parent = format!("{file}#");
        for step in pointer.split('/').skip(1) {
            let children = containers.entry(parent.clone()).or_insert_with(|| children(&found));
            let key = percent_decode_str(step).decode_utf8_lossy().replace("~1", "/").replace("~0", "~");
            let Some(child) = children.get(&key) else {
                let container = children.get("$ref").and_then(Json::string).ok_or_else(not_found)?;
                return Ok(Lookup::Moved(self.normalized(&container) + &reference[parent.len()..]));
            };
            found = child.clone();
            parent.extend(["/", step]);
        }
        Ok(Lookup::Found(found))
    }

    fn content(&self, file: &str) -> Result<Json, ResolveError> {
        if let Some(known) = self.contents.borrow().get(file) {
            return known.clone();
        }
        let mut files = self.files.borrow_mut();
        let content = match files.read(file).and_then(parse) {
            Ok(content) => Ok(with_references_from_root(&content, file, &files)),
            Err(cause) => {
                let is_fatal = cause.is_fatal();
                let error = ResolveError::File { name: file.to_owned(), cause: Arc::new(cause) };
                if is_fatal {
                    self.failure.borrow_mut().get_or_insert(error.clone());
                }
                Err(error)
            }
        };
        self.contents.borrow_mut().insert(file.to_owned(), content.clone());
        content
    }

    /// `value`, or what it refers to.
    pub fn followed(&self, value: &Json) -> Result<Json, ResolveError> {
        let mut value = value.clone();
        for _ in 0..MAX_REFERENCE_CHAIN {
            let members = value.object().unwrap_or_default();
            let Some(reference) = members.string("$ref") else { return Ok(value) };
            value = self.at(&reference)?;
        }
        Err(ResolveError::Cycle)
    }

    /// The members of `value`, or of what it refers to. What stands beside a `$ref` is added to those.
    pub fn resolved(&self, value: &Json) -> Result<Object, ResolveError> {
        let own = value.object().unwrap_or_default();
        let Some(reference) = own.string("$ref") else { return Ok(own) };
        let mut members =
            self.followed(value)?.object().ok_or_else(|| ResolveError::NotAnObject(reference.to_string()))?;
        for (key, value) in own.iter().filter(|(key, _)| key != "$ref") {
            if key == "description" || members.get(&key).is_none() {
                members.set(key.into_owned(), value.clone());
            }
        }
        Ok(members)
    }

    /// The members of `object`'s `key`, or of what that refers to. Empty if the key is absent.
    pub fn resolved_at(&self, object: &Object, key: &str) -> Result<Object, ResolveError> {
        object.get(key).map_or(Ok(Object::new()), |value| self.resolved(value))
    }
}

enum Lookup {
    Found(Json),
    /// A container on the way is itself a reference.
    Moved(String),
}

/// A reference's file and pointer.
fn split(reference: &str) -> (&str, &str) {
    reference.split_once('#').unwrap_or((reference, ""))
}

fn parse(bytes: Vec<u8>) -> Result<Json, ReadFileError> {
    // Plain UTF-8 is used without a copy.
    let text = match String::from_utf8(bytes) {
        Ok(text) if !text.starts_with('\u{feff}') => text,
        Ok(with_byte_order_mark) => decode(with_byte_order_mark.as_bytes())?,
        Err(not_utf8) => decode(not_utf8.as_bytes())?,
    };
    // A mapping of YAML may be in braces too, and then its keys need no quotes.
    let first_key = text.trim_start().strip_prefix('{').map(str::trim_start);
    if first_key.is_some_and(|key| !key.starts_with(char::is_alphabetic)) {
        return Ok(Json::from_text(text)?);
    }
    Ok(Json::from_text(yaml::to_json(&text)?)?)
}

/// The content of `file`, with each `$ref` spelled as the first file would spell it.
fn with_references_from_root(content: &Json, file: &str, files: &Files) -> Json {
    const KEY: &[u8] = br#""$ref""#;
    let text = content.as_bytes();
    let mut out = Vec::with_capacity(text.len());
    let mut copied = 0;
    for key_start in memchr::memmem::find_iter(text, KEY) {
        let Some(rest) = text[key_start + KEY.len()..].trim_ascii_start().strip_prefix(b":") else {
            continue;
        };
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<String>();
        let Some(Ok(reference)) = values.next() else { continue };
        let (target, pointer) = split(&reference);
        let value_start = text.len() - rest.len();
        out.extend_from_slice(&text[copied..value_start]);
        out.extend_from_slice(Json::of(&format!("{}#{pointer}", files.name_of(file, target))).as_bytes());
        copied = value_start + values.byte_offset();
    }
    out.extend_from_slice(&text[copied..]);
    Json::from_text(out).expect("only strings were replaced")
}

fn children(container: &Json) -> HashMap<String, Json> {
    match container.array() {
        Some(items) => items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        None => members(&container.object().unwrap_or_default()),
    }
}

fn members(object: &Object) -> HashMap<String, Json> {
    object.iter().map(|(key, value)| (key.into_owned(), value.clone())).collect()
}
