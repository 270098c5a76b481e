//! OpenAPI's parameter styles: how a list or an object is spelled in a path, a query, a header or a cookie.

use hivemesh_addon_sdk::{Json, Object};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::error::DescribeError;
use super::scalar;
use crate::backend::external::values::{items, text};
use crate::net::percent_encoded;

const MAX_OBJECT_DEPTH: usize = 8;
/// What would end a cookie, or is not allowed in one.
const NOT_IN_COOKIE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\');
/// `allowReserved` does not lift the encoding of what would end a value, or is not allowed in a URL.
#[rustfmt::skip]
const NOT_IN_QUERY: &AsciiSet = &CONTROLS
    .add(b' ').add(b'"').add(b'#').add(b'&').add(b'+').add(b';').add(b'<').add(b'=').add(b'>')
    .add(b'[').add(b'\\').add(b']').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');
const NOT_IN_PATH: &AsciiSet = &NOT_IN_QUERY.add(b'?');

/// Where a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Path,
    /// Or a form that is written like one.
    Query,
    Header,
    Cookie,
    Multipart,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Delimited,
    Label,
    Matrix,
    DeepObject,
}

#[derive(Clone, Copy)]
pub struct Style {
    kind: Kind,
    /// What comes between the items of one value.
    delimiter: &'static str,
    /// The same for a list inside a list. Only Swagger has those, and without it one is written as JSON.
    inner_delimiter: Option<&'static str>,
    explodes: bool,
    encode: fn(&str) -> String,
}

/// An item of a list, a member of an object, or a whole value of any other type. Both texts are encoded.
struct Part {
    /// Only a member of an object has one.
    key: Option<String>,
    text: String,
}

impl Style {
    /// The style that a parameter or an `encoding` declares.
    pub fn of(declaration: &Object, target: Target) -> Result<Self, DescribeError> {
        let is_pair = !matches!(target, Target::Path | Target::Header);
        let name = declaration.string("style").unwrap_or(if is_pair { "form" } else { "simple" }.into());
        let (kind, delimiter) = match &*name {
            "simple" | "form" | "cookie" => (Kind::Delimited, ","),
            "spaceDelimited" => (Kind::Delimited, " "),
            "pipeDelimited" => (Kind::Delimited, "|"),
            "tabDelimited" => (Kind::Delimited, "\t"),
            "label" if !is_pair => (Kind::Label, ","),
            "matrix" if !is_pair => (Kind::Matrix, ","),
            "deepObject" if is_pair => (Kind::DeepObject, ","),
            other => return Err(DescribeError::UnknownStyle(other.to_owned())),
        };
        let explodes_by_default = is_pair && (name == "form" || name == "cookie");
        let explodes = declaration.get("explode").and_then(scalar::flag).unwrap_or(explodes_by_default);
        let encode: fn(&str) -> String = match (target, scalar::is_true(declaration, "allowReserved")) {
            (Target::Header | Target::Multipart, _) => str::to_owned,
            (Target::Cookie, _) if name == "cookie" => {
                |text| utf8_percent_encode(text, NOT_IN_COOKIE).collect()
            }
            (Target::Query, true) => |text| encoded_except_escapes(text, NOT_IN_QUERY),
            (Target::Path, true) => |text| encoded_except_escapes(text, NOT_IN_PATH),
            _ => percent_encoded,
        };
        let inner =
            declaration.get("items").and_then(Json::object).filter(|inner| inner.get("items").is_some());
        let inner_delimiter = inner.map(|inner| match inner.string("collectionFormat").as_deref() {
            Some("ssv") => " ",
            Some("tsv") => "\t",
            Some("pipes") => "|",
            _ => ",",
        });
        Ok(Self { kind, delimiter, inner_delimiter, explodes, encode })
    }

    fn parts(self, value: &Json) -> Vec<Part> {
        let encode = self.encode;
        let text = |value: &Json| match self.inner_delimiter {
            Some(delimiter) => items(value).iter().map(text).collect::<Vec<_>>().join(delimiter),
            None => text(value),
        };
        let part =
            |key: Option<&str>, value: &Json| Part { key: key.map(encode), text: encode(&text(value)) };
        match value.object() {
            Some(members) => members.iter().map(|(key, member)| part(Some(&key), member)).collect(),
            None => items(value).iter().map(|item| part(None, item)).collect(),
        }
    }

    fn joined(self, value: &Json) -> String {
        let between = match self.delimiter {
            _ if self.kind == Kind::Label && self.explodes => ".".to_owned(),
            "," => ",".to_owned(),
            other => (self.encode)(other),
        };
        let part = |Part { key, text }| match key {
            Some(key) => [key, text].join(if self.explodes { "=" } else { &between }),
            None => text,
        };
        self.parts(value).into_iter().map(part).collect::<Vec<_>>().join(&between)
    }

    /// The value as one text, for a path or a header.
    pub fn text(self, name: &str, value: &Json) -> String {
        match self.kind {
            Kind::Label => format!(".{}", self.joined(value)),
            Kind::Matrix => {
                self.pairs(name, value).iter().flat_map(|pair| [";", pair.trim_end_matches('=')]).collect()
            }
            Kind::Delimited | Kind::DeepObject => self.joined(value),
        }
    }

    /// Encoded `name=value` pairs.
    pub fn pairs(self, name: &str, value: &Json) -> Vec<String> {
        self.fields(name, value).into_iter().map(|(name, text)| format!("{name}={text}")).collect()
    }

    /// Encoded names with their values.
    pub fn fields(self, name: &str, value: &Json) -> Vec<(String, String)> {
        if self.kind == Kind::DeepObject {
            return self.deep_fields(name, value, 0);
        }
        let name = (self.encode)(name);
        if !self.explodes {
            return vec![(name, self.joined(value))];
        }
        self.parts(value)
            .into_iter()
            .map(|part| (part.key.unwrap_or_else(|| name.clone()), part.text))
            .collect()
    }

    /// Nesting is not defined by OpenAPI. This is the spelling that the services which use it expect.
    fn deep_fields(self, name: &str, value: &Json, depth: usize) -> Vec<(String, String)> {
        let inner = |key: &str, item: &Json| self.deep_fields(&format!("{name}[{key}]"), item, depth + 1);
        match (value.object(), value.array()) {
            (Some(members), _) if depth < MAX_OBJECT_DEPTH => {
                members.iter().flat_map(|(key, member)| inner(&key, member)).collect()
            }
            (_, Some(items)) if depth < MAX_OBJECT_DEPTH => {
                items.iter().enumerate().flat_map(|(index, item)| inner(&index.to_string(), item)).collect()
            }
            _ => vec![((self.encode)(name), (self.encode)(&text(value)))],
        }
    }
}

/// A `%` that two hexadecimal digits follow is left as it is.
fn encoded_except_escapes(text: &str, set: &'static AsciiSet) -> String {
    let mut pieces = text.split('%');
    let mut out = utf8_percent_encode(pieces.next().unwrap_or_default(), set).to_string();
    for piece in pieces {
        let is_escape = piece.as_bytes().get(..2).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
        out += if is_escape { "%" } else { "%25" };
        out.extend(utf8_percent_encode(piece, set));
    }
    out
}
