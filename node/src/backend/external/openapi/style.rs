//! OpenAPI's parameter styles: how a list or an object is spelled in a path, a query, a header or a cookie.

use hivemesh_addon_sdk::{Json, Object};

use super::error::DescribeError;
use crate::backend::external::values::{items, text};
use crate::net::percent_encoded;

const MAX_OBJECT_DEPTH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Simple,
    Label,
    Matrix,
    /// Pairs, with this between the items of one value.
    Form(&'static str),
    DeepObject,
}

#[derive(Clone, Copy)]
pub struct Style {
    kind: Kind,
    explodes: bool,
}

/// An item of a list, a member of an object, or a whole value of any other type. Both texts are encoded.
struct Part {
    /// Only a member of an object has one.
    key: Option<String>,
    text: String,
}

fn parts(value: &Json, encode: fn(&str) -> String) -> Vec<Part> {
    let part = |key: Option<&str>, value: &Json| Part { key: key.map(encode), text: encode(&text(value)) };
    match value.object() {
        Some(members) => members.iter().map(|(key, member)| part(Some(&key), member)).collect(),
        None => items(value).iter().map(|item| part(None, item)).collect(),
    }
}

impl Style {
    /// The style that a parameter or an `encoding` declares. `is_pair` tells which is the default.
    pub fn of(declaration: &Object, is_pair: bool) -> Result<Self, DescribeError> {
        let kind = match (declaration.string("style").as_deref(), is_pair) {
            (None | Some("simple"), false) => Kind::Simple,
            (Some("label"), false) => Kind::Label,
            (Some("matrix"), false) => Kind::Matrix,
            (None | Some("form"), true) => Kind::Form(","),
            (Some("spaceDelimited"), true) => Kind::Form("%20"),
            (Some("pipeDelimited"), true) => Kind::Form("%7C"),
            (Some("deepObject"), true) => Kind::DeepObject,
            (Some(other), _) => {
                return Err(DescribeError::UnknownStyle(other.to_owned()));
            }
        };
        let explodes =
            declaration.get("explode").map_or(kind == Kind::Form(","), |flag| flag.as_bytes() == b"true");
        Ok(Self { kind, explodes })
    }

    fn joined(self, value: &Json, encode: fn(&str) -> String, between: &str) -> String {
        let part = |Part { key, text }| match key {
            Some(key) => [key, text].join(if self.explodes { "=" } else { between }),
            None => text,
        };
        parts(value, encode).into_iter().map(part).collect::<Vec<_>>().join(between)
    }

    pub fn in_header(self, value: &Json) -> String {
        self.joined(value, str::to_owned, ",")
    }

    pub fn in_path(self, name: &str, value: &Json) -> String {
        match self.kind {
            Kind::Label => {
                format!(".{}", self.joined(value, percent_encoded, if self.explodes { "." } else { "," }))
            }
            Kind::Matrix => {
                self.pairs(name, value).iter().flat_map(|pair| [";", pair.trim_end_matches('=')]).collect()
            }
            _ => self.joined(value, percent_encoded, ","),
        }
    }

    /// Encoded `name=value` pairs.
    pub fn pairs(self, name: &str, value: &Json) -> Vec<String> {
        let name = percent_encoded(name);
        match self.kind {
            Kind::DeepObject => deep_pairs(&name, value, 0),
            _ if self.explodes => {
                let pair = |Part { key, text }| format!("{}={text}", key.as_ref().unwrap_or(&name));
                parts(value, percent_encoded).into_iter().map(pair).collect()
            }
            Kind::Form(between) => vec![format!("{name}={}", self.joined(value, percent_encoded, between))],
            _ => vec![format!("{name}={}", self.joined(value, percent_encoded, ","))],
        }
    }
}

/// Nesting is not defined by OpenAPI. This is the spelling that the services which use it expect.
fn deep_pairs(name: &str, value: &Json, depth: usize) -> Vec<String> {
    let inner = |key: &str, item: &Json| {
        deep_pairs(&format!("{name}%5B{}%5D", percent_encoded(key)), item, depth + 1)
    };
    match (value.object(), value.array()) {
        (Some(members), _) if depth < MAX_OBJECT_DEPTH => {
            members.iter().flat_map(|(key, member)| inner(&key, member)).collect()
        }
        (_, Some(items)) if depth < MAX_OBJECT_DEPTH => {
            items.iter().enumerate().flat_map(|(index, item)| inner(&index.to_string(), item)).collect()
        }
        _ => vec![format!("{name}={}", percent_encoded(&text(value)))],
    }
}
