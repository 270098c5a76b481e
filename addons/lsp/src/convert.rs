//! The protocol's URIs, positions and many forms of answer, turned into plain paths, lines and texts.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hivemesh_addon_sdk::Value;
use hivemesh_addon_sdk::local::Root;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use schemars::JsonSchema;
use serde::Serialize;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

/// In the order of the protocol's numbers, from 1.
const SYMBOL_KINDS: &str = "file module namespace package class method property field constructor enum interface \
    function variable constant string number boolean array object key null enum-member struct event operator \
    type-parameter";
const SEVERITIES: &str = "error warning information hint";

pub fn uri(path: &Path) -> String {
    format!("file://{}", percent_encode(path.as_os_str().as_bytes(), ESCAPED))
}

pub fn decode_uri(uri: &str) -> String {
    percent_decode_str(uri).decode_utf8_lossy().into_owned()
}

/// An answer may be null, one thing or a list.
pub fn as_list(answer: &Value) -> &[Value] {
    match answer {
        Value::Null => &[],
        Value::Array(all) => all,
        one => std::slice::from_ref(one),
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn name_of(names: &'static str, number: &Value) -> Option<&'static str> {
    names.split_whitespace().nth(number.as_u64()?.checked_sub(1)? as usize)
}

#[derive(Serialize, JsonSchema)]
pub struct Position {
    line: u64,
    column: u64,
}

impl Position {
    fn start_of(range: &Value) -> Self {
        let from_one = |key: &str| range["start"][key].as_u64().unwrap_or_default().saturating_add(1);
        Self { line: from_one("line"), column: from_one("character") }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Location {
    /// Absolute, or a URI, if it is outside the project.
    path: String,
    #[serde(flatten)]
    position: Position,
}

impl Location {
    /// From a `Location` or a `LocationLink`.
    pub fn new(found: &Value, root: &Root) -> Self {
        let uri = text(found.get("targetUri").unwrap_or(&found["uri"]));
        Self {
            path: uri.strip_prefix("file://").map(|path| root.relative(decode_uri(path))).unwrap_or(uri),
            position: Position::start_of(found.get("targetSelectionRange").unwrap_or(&found["range"])),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Symbol {
    name: String,
    kind: Option<&'static str>,
    /// The symbol that holds it.
    container: Option<String>,
    #[serde(flatten)]
    position: Position,
}

/// From a tree of `DocumentSymbol`s, or a list of `SymbolInformation`.
pub fn symbols(found: &Value, parent: Option<&str>) -> Vec<Symbol> {
    let mut flattened = Vec::new();
    for symbol in as_list(found) {
        let range = symbol.get("selectionRange").unwrap_or(&symbol["location"]["range"]);
        flattened.push(Symbol {
            name: text(&symbol["name"]),
            kind: name_of(SYMBOL_KINDS, &symbol["kind"]),
            container: symbol["containerName"].as_str().or(parent).map(String::from),
            position: Position::start_of(range),
        });
        flattened.extend(symbols(&symbol["children"], symbol["name"].as_str()));
    }
    flattened
}

#[derive(Serialize, JsonSchema)]
pub struct Diagnostic {
    severity: Option<&'static str>,
    message: String,
    #[serde(flatten)]
    position: Position,
}

impl Diagnostic {
    pub fn new(found: &Value) -> Self {
        Self {
            severity: name_of(SEVERITIES, &found["severity"]),
            message: text(&found["message"]),
            position: Position::start_of(&found["range"]),
        }
    }
}

pub fn hover_text(hover: &Value) -> String {
    let parts = as_list(&hover["contents"]).iter().map(|part| text(part.get("value").unwrap_or(part)));
    parts.collect::<Vec<_>>().join("\n\n").trim().to_owned()
}
