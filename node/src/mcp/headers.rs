//! The HTTP headers of MCP, and the parameters that a modern client mirrors into them.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hivemesh_addon_sdk::{Error, Json, Result, code};
use http::{HeaderMap, HeaderName, HeaderValue};

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const PARAM_PREFIX: &str = "mcp-param-";

const ANNOTATION: &str = "x-mcp-header";
const MAX_SCHEMA_DEPTH: usize = 128;

/// The member of a request's params that `Mcp-Name` mirrors.
pub fn named_by(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        _ => None,
    }
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// Any text as a header value.
pub fn encode(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    let value = if is_plain && wrapped(text).is_none() {
        HeaderValue::from_str(text)
    } else {
        HeaderValue::try_from(format!("=?base64?{}?=", STANDARD.encode(text)))
    };
    value.expect("printable ASCII is a valid header value")
}

pub fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    let Some(encoded) = wrapped(text) else { return Some(text.into()) };
    let bytes = STANDARD.decode(encoded).ok()?;
    Some(String::from_utf8(bytes).ok()?.into())
}

/// Fails unless `header` is there exactly once and `matches`, or is absent where the body has no value.
fn verify(headers: &HeaderMap, header: &HeaderName, matches: Option<impl Fn(&str) -> bool>) -> Result<()> {
    let mut values = headers.get_all(header).into_iter();
    let problem = match (values.next(), values.next(), matches) {
        (None, _, None) => return Ok(()),
        (Some(value), None, Some(matches)) if decode(value).is_some_and(|text| matches(&text)) => {
            return Ok(());
        }
        (None, ..) => "is missing",
        _ => "does not match the body",
    };
    Err(Error::coded(code::HEADER_MISMATCH, format!("Header mismatch: `{header}` {problem}")))
}

/// Fails unless `header` says `expected`.
pub fn expect(headers: &HeaderMap, header: &HeaderName, expected: &str) -> Result<()> {
    verify(headers, header, Some(|text: &str| text == expected))
}

/// Why the `x-mcp-header` marks of a schema make its tool invalid.
#[derive(Debug, thiserror::Error)]
pub enum InvalidMark {
    #[error("its schema nests deeper than {MAX_SCHEMA_DEPTH} levels")]
    TooDeep,
    #[error("`{ANNOTATION}: {0}` must be a unique header name on a string, integer or boolean property")]
    Unusable(Json),
}

/// A tool's parameter that is marked with `x-mcp-header`.
#[derive(Clone, Debug)]
pub struct Mirrored {
    header: HeaderName,
    path: Vec<String>,
}

impl Mirrored {
    /// The marked parameters of an input schema, or why its marks make the tool invalid.
    pub fn all_in(schema: &Json) -> Result<Vec<Self>, InvalidMark> {
        let mut found = Vec::new();
        collect(schema, Some(Vec::new()), 0, &mut found)?;
        Ok(found)
    }

    fn value(&self, arguments: Option<&Json>) -> Option<Json> {
        self.path
            .iter()
            .try_fold(arguments?.clone(), |parent, key| parent.object()?.remove(key))
            .filter(|value| !value.is_null())
    }

    pub fn write(&self, arguments: Option<&Json>, headers: &mut HeaderMap) {
        if let Some(value) = self.value(arguments) {
            headers.insert(&self.header, encode(&value.string().unwrap_or_else(|| value.to_string().into())));
        }
    }

    pub fn verify(&self, arguments: Option<&Json>, headers: &HeaderMap) -> Result<()> {
        let matches = |value: Json| {
            move |text: &str| match (value.string(), value.parse::<f64>()) {
                (Some(string), _) => string == text,
                (_, Ok(number)) => text.parse() == Ok(number),
                _ => value.as_bytes() == text.as_bytes(),
            }
        };
        verify(headers, &self.header, self.value(arguments).map(matches))
    }
}

/// `path` is the chain of `properties` keys that leads to `schema`, if one does.
fn collect(
    schema: &Json,
    path: Option<Vec<String>>,
    depth: usize,
    found: &mut Vec<Mirrored>,
) -> Result<(), InvalidMark> {
    if memchr::memmem::find(schema.as_bytes(), ANNOTATION.as_bytes()).is_none() {
        return Ok(());
    }
    if depth > MAX_SCHEMA_DEPTH {
        return Err(InvalidMark::TooDeep);
    }
    let Some(schema) = schema.object() else {
        return schema.array().iter().flatten().try_for_each(|item| collect(item, None, depth + 1, found));
    };
    for (key, value) in schema.iter() {
        match &*key {
            ANNOTATION => {
                let name = value.string().filter(|name| !name.is_empty());
                let header = name.and_then(|name| HeaderName::try_from(format!("{PARAM_PREFIX}{name}")).ok());
                let header = header.filter(|header| found.iter().all(|other| other.header != header));
                let is_simple =
                    matches!(schema.string("type").as_deref(), Some("string" | "integer" | "boolean"));
                match (header, &path) {
                    (Some(header), Some(path)) if is_simple => {
                        found.push(Mirrored { header, path: path.clone() })
                    }
                    _ => return Err(InvalidMark::Unusable(value.clone())),
                }
            }
            "properties" => {
                for (name, property) in value.object().unwrap_or_default().iter() {
                    let path = path.as_ref().map(|path| [&path[..], &[name.into_owned()]].concat());
                    collect(property, path, depth + 1, found)?;
                }
            }
            "default" | "const" | "enum" | "examples" => {}
            _ => collect(value, None, depth + 1, found)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::json;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_mark_off_the_chain_of_properties_is_invalid() {
        let marked = json!({"type": "string", "x-mcp-header": "A"});
        let nested = json!({"properties": {"a": {"properties": {"b": marked}}}});
        assert_eq!(Mirrored::all_in(&nested.into()).unwrap()[0].path, ["a", "b"]);
        for schema in [
            json!({"properties": {"a": {"items": marked}}}),
            json!({"properties": {"a": marked, "b": marked}}),
        ] {
            assert!(Mirrored::all_in(&schema.into()).is_err());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_text_crosses_a_header_unchanged(text in r"(?s)(=\?base64\?)?.{0,12}(\?=)?") {
            let value = encode(&text);
            prop_assert_eq!(decode(&value).unwrap(), text);
        }
    }
}
