//! A document's texts, numbers and flags, whether or not their author has put them in quotes.

use hivemesh_addon_sdk::{Json, Object};

/// A string's content, or a number or flag as it is written.
pub fn text(value: &Json) -> Option<String> {
    match value.as_bytes().first()? {
        b'"' => value.string().map(String::from),
        b'{' | b'[' | b'n' => None,
        _ => Some(value.to_string()),
    }
}

pub fn text_at(object: &Object, key: &str) -> Option<String> {
    text(object.get(key)?)
}

/// It also knows the spellings of YAML 1.1.
pub fn flag(value: &Json) -> Option<bool> {
    match &*text(value)?.trim().to_lowercase() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

pub fn is_true(object: &Object, key: &str) -> bool {
    object.get(key).and_then(flag) == Some(true)
}

/// Whether it is a number as JSON spells one, and within the range of a float.
pub fn is_json_number(text: &str) -> bool {
    text.ends_with(|c: char| c.is_ascii_digit())
        && text.starts_with(|c: char| c.is_ascii_digit() || c == '-')
        && text.parse::<serde_json::Number>().is_ok()
}

pub fn number(value: &Json) -> Option<Json> {
    let text = text(value)?.trim().replace('_', "");
    if is_json_number(&text) {
        return Json::from_text(text).ok();
    }
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        _ => (&*text, 10),
    };
    if let Ok(whole) = i64::from_str_radix(digits, radix) {
        return Some(Json::of(&whole));
    }
    text.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| Json::of(&number))
}
