//! Arguments as text, and output as a result. JSON stays text throughout, so numbers of any size survive.

use crate::manifest::external::{Piece, Template};
use hivemesh_addon_sdk::{Call, Json, Object, Reply};

/// An argument, unless it is absent or null.
pub fn given<'a>(arguments: &'a Object, name: &str) -> Option<&'a Json> {
    arguments.get(name).filter(|value| !value.is_null())
}

/// A string's content, or the JSON of anything else. JSON Schema takes `2.0` for an integer, and programs do not.
pub fn text(value: &Json) -> String {
    match value.string() {
        Some(text) => text.into_owned(),
        None => value.to_string().trim_end_matches(".0").to_owned(),
    }
}

/// Whether `object` has the member `key` with the value `true`.
pub fn is_true(object: &Object, key: &str) -> bool {
    object.get(key).is_some_and(|value| value.as_bytes() == b"true")
}

/// A list's items, or else the value alone.
pub fn items(value: &Json) -> Vec<Json> {
    value.array().unwrap_or_else(|| vec![value.clone()])
}

/// The template as a value, unless an argument in it is absent. A lone argument keeps its type.
pub fn filled(template: &Template, arguments: &Object) -> Option<Json> {
    if let [Piece::Slot(name)] = &template.0[..] {
        return given(arguments, name).cloned();
    }
    let filled = template.fill(|name| given(arguments, name).map(text).ok_or(())).ok()?;
    Some(Json::of(&filled))
}

/// Clients of older revisions take only an object as structured content.
pub fn structured(value: Json) -> Reply {
    Reply::structured(&if value.is_object() { value } else { Object::new().with("result", value).into() })
}

/// The W3C trace headers of a call.
pub fn trace(call: &Call) -> impl Iterator<Item = (&'static str, &str)> {
    let both =
        call.trace.iter().flat_map(|trace| [("traceparent", &*trace.parent), ("tracestate", &*trace.state)]);
    both.filter(|(_, value)| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_has_no_fraction_and_other_values_are_unchanged() {
        let texts =
            ["2.0", "20", "2.05", r#""2.0""#].map(|json| text(&Json::from_text(json.to_owned()).unwrap()));
        assert_eq!(texts, ["2", "20", "2.05", "2.0"]);
    }
}
