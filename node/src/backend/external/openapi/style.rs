//! OpenAPI's parameter styles: how a list or an object is spelled in a path, a query, a header or a cookie.

use hivemesh_addon_sdk::{Json, Object};

use crate::backend::external::values::text;
use crate::net::percent_encoded;

const DEEPEST_OBJECT: usize = 8;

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

/// A value taken apart: each item's text, with its key if it is a member of an object.
fn parts(value: &Json, encode: fn(&str) -> String) -> Vec<(Option<String>, String)> {
    match (value.object(), value.array()) {
        (Some(members), _) => {
            members.iter().map(|(key, it)| (Some(encode(&key)), encode(&text(it)))).collect()
        }
        (_, Some(items)) => items.iter().map(|it| (None, encode(&text(it)))).collect(),
        _ => vec![(None, encode(&text(value)))],
    }
}

impl Style {
    /// The style that a parameter or an `encoding` declares. `is_pair` tells which is the default.
    pub fn of(declaration: &Object, is_pair: bool) -> Result<Self, String> {
        let kind = match (declaration.string("style").as_deref(), is_pair) {
            (None | Some("simple"), false) => Kind::Simple,
            (Some("label"), false) => Kind::Label,
            (Some("matrix"), false) => Kind::Matrix,
            (None | Some("form"), true) => Kind::Form(","),
            (Some("spaceDelimited"), true) => Kind::Form("%20"),
            (Some("pipeDelimited"), true) => Kind::Form("%7C"),
            (Some("deepObject"), true) => Kind::DeepObject,
            (Some(other), _) => {
                return Err(format!("the style `{other}` is not defined for such a parameter"));
            }
        };
        let explodes =
            declaration.get("explode").map_or(kind == Kind::Form(","), |it| it.as_bytes() == b"true");
        Ok(Self { kind, explodes })
    }

    fn joined(self, value: &Json, encode: fn(&str) -> String, between: &str) -> String {
        let part = |(key, item): (Option<String>, String)| match key {
            Some(key) => [key, item].join(if self.explodes { "=" } else { between }),
            None => item,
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
                let pair = |(key, item): (Option<String>, String)| {
                    format!("{}={item}", key.as_ref().unwrap_or(&name))
                };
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
        (Some(members), _) if depth < DEEPEST_OBJECT => {
            members.iter().flat_map(|(key, it)| inner(&key, it)).collect()
        }
        (_, Some(items)) if depth < DEEPEST_OBJECT => {
            items.iter().enumerate().flat_map(|(place, it)| inner(&place.to_string(), it)).collect()
        }
        _ => vec![format!("{name}={}", percent_encoded(&text(value)))],
    }
}
