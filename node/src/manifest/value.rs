//! Converts a manifest's values to their types.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use serde_json::Value;

const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_TOOL_NAME: usize = 128;

/// Why a value cannot be converted. The message continues a sentence that begins with the key's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum ValueError {
    #[error("must be {0}")]
    Expected(&'static str),
    #[error("must hold only texts, and `{0}` is not one")]
    MemberNotText(String),
    #[error("is wrong: {0}")]
    InvalidId(hivemesh_addon_sdk::InvalidId),
    #[error("is wrong: {0}")]
    InvalidTable(serde_json::Error),
    #[error("{0}: the program, then each argument")]
    InvalidCommand(Box<Self>),
    #[error("must name a program")]
    NoProgram,
    #[error(r#"has a table that is not like {{ when = "all", add = ["--all"] }}"#)]
    InvalidWordGroup,
}

/// A string, or a number or boolean that was typed without quotes.
pub(super) fn text(value: Value) -> Result<String, ValueError> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(ValueError::Expected("text")),
    }
}

pub(super) fn texts(value: Value) -> Result<Vec<String>, ValueError> {
    let Value::Array(items) = value else { return Err(ValueError::Expected("a list")) };
    items.into_iter().map(text).collect::<Result<_, _>>().map_err(|_| ValueError::Expected("a list of texts"))
}

pub(super) fn table(value: Value) -> Result<serde_json::Map<String, Value>, ValueError> {
    let Value::Object(members) = value else { return Err(ValueError::Expected("a table")) };
    Ok(members)
}

pub(super) fn text_table(value: Value) -> Result<BTreeMap<String, String>, ValueError> {
    let entry = |(key, value): (String, Value)| match text(value) {
        Ok(value) => Ok((key, value)),
        Err(_) => Err(ValueError::MemberNotText(key)),
    };
    table(value)?.into_iter().map(entry).collect()
}

fn parsed<T: FromStr>(value: Value) -> Option<T> {
    text(value).ok()?.trim().to_lowercase().parse().ok()
}

pub(super) fn count(value: Value) -> Result<u32, ValueError> {
    parsed(value).ok_or(ValueError::Expected("a whole number"))
}

pub(super) fn positive(value: Value) -> Result<NonZeroU32, ValueError> {
    parsed(value).ok_or(ValueError::Expected("a whole number above 0"))
}

pub(super) fn flag(value: Value) -> Result<bool, ValueError> {
    parsed(value).ok_or(ValueError::Expected("true or false"))
}

pub(super) fn duration(value: Value) -> Result<Duration, ValueError> {
    parsed::<humantime::Duration>(value)
        .map(Duration::from)
        .filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION)
        .ok_or(ValueError::Expected("a time with a unit (ms, s, m or h), above 0 and at most a year"))
}

pub(super) fn tool_name(value: Value) -> Result<String, ValueError> {
    let name = text(value)?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    if !is_plain || !(1..=MAX_TOOL_NAME).contains(&name.len()) {
        return Err(ValueError::Expected("up to 128 letters, digits, `_`, `-` and `.`"));
    }
    Ok(name)
}
