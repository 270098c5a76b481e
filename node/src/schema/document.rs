//! Makes a JSON text ready for the validator, and refuses one that is too large to check or can be read two ways.

use std::collections::HashSet;

use hivemesh_addon_sdk::{Json, Object};
use jsonschema::json::{Array as _, JsonText, JsonTextNode, Node as _, Object as _};

use super::CheckError;
use super::timed::Node;
use crate::json_scan::{self, Token};

/// The depth that the validator's parser stops at.
pub const MAX_DEPTH: usize = 128;
/// The parser takes up to 64 bytes for each key and value, however short its text.
pub const MAX_VALUES: usize = 1_000_000;

pub fn read<T>(
    value: &Json,
    use_root: impl FnOnce(Node<'_>) -> Result<T, CheckError>,
) -> Result<T, CheckError> {
    let text = value.as_bytes();
    if text.len() > MAX_VALUES && json_scan::count(text, b",:[{") > MAX_VALUES {
        return Err(CheckError::TooManyValues);
    }
    if let Ok(document) = JsonText::parse(text) {
        return use_root(Node(document.root()));
    }
    if json_scan::is_deeper_than(text, MAX_DEPTH - 1) {
        return Err(CheckError::TooDeep);
    }
    let clamped = clamp_numbers(value);
    let document =
        JsonText::parse(clamped.as_bytes()).map_err(|error| CheckError::Unreadable(error.to_string()))?;
    use_root(Node(document.root()))
}

/// A copy for checking, in which numbers beyond the range of a float are the largest floats.
fn clamp_numbers(value: &Json) -> Json {
    if let Some(object) = value.object() {
        let members = object.iter().map(|(key, value)| (key.into_owned(), clamp_numbers(value)));
        return members.collect::<Object>().into();
    }
    if let Some(items) = value.array() {
        return Json::array_of(&items.iter().map(clamp_numbers).collect::<Vec<_>>());
    }
    match str::from_utf8(value.as_bytes()).map(str::parse::<f64>) {
        Ok(Ok(number)) if number.is_infinite() => Json::of(&f64::MAX.copysign(number)),
        _ => value.clone(),
    }
}

/// The validator sees the last value of a repeated key, and an addon's parser may take the first.
pub fn refuse_repeated_keys(value: &Json, root: Node<'_>) -> Result<(), CheckError> {
    // Each key has a colon, so no key is repeated if the text has no more colons than there are distinct keys.
    let (text, distinct) = (value.as_bytes(), count_distinct_keys(root.0));
    if memchr::memchr_iter(b':', text).count() == distinct || json_scan::count(text, b":") == distinct {
        return Ok(());
    }
    Err(CheckError::RepeatedKey(first_repeated_key(text).unwrap_or_default()))
}

fn count_distinct_keys(node: JsonTextNode<'_>) -> usize {
    if let Some(object) = node.as_object() {
        object.members().map(|(_, value)| 1 + count_distinct_keys(value)).sum()
    } else if let Some(array) = node.as_array() {
        array.elements().map(count_distinct_keys).sum()
    } else {
        0
    }
}

fn first_repeated_key(text: &[u8]) -> Option<String> {
    let mut open_objects: Vec<HashSet<String>> = Vec::new();
    let mut last_string = 0..0;
    for token in json_scan::tokens(text) {
        match token {
            Token::String(range) => last_string = range,
            Token::Byte(b'{') => open_objects.push(HashSet::new()),
            Token::Byte(b'}') => drop(open_objects.pop()),
            Token::Byte(b':') => {
                let key: String = serde_json::from_slice(&text[last_string.clone()]).ok()?;
                if let Some(repeated) = open_objects.last_mut()?.replace(key) {
                    return Some(super::findings::shorten(&repeated));
                }
            }
            Token::Byte(_) => {}
        }
    }
    None
}
