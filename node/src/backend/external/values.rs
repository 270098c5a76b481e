//! Arguments as text, and output as a result. JSON stays text throughout, so numbers of any size survive.

use hivemesh_addon_sdk::{Call, Json, Object, Reply};

use crate::manifest::external::{Piece, Template};

/// Enough for an integer of 128 bits. It keeps a short exponent from becoming a long text.
const MAX_EXPANDED_DIGITS: usize = 40;

/// An argument, unless it is absent or null.
pub fn given<'a>(arguments: &'a Object, name: &str) -> Option<&'a Json> {
    arguments.get(name).filter(|value| !value.is_null())
}

/// A string's content, or the JSON of anything else. JSON Schema takes `2.0` and `1e1` for integers, and programs do not.
pub fn text(value: &Json) -> String {
    if let Some(text) = value.string() {
        return text.into_owned();
    }
    let json = value.to_string();
    plain_integer(&json).unwrap_or(json)
}

/// A whole number with no fraction and no exponent. `None` for any other JSON.
fn plain_integer(json: &str) -> Option<String> {
    let (sign, number) = json.strip_prefix('-').map_or(("", json), |number| ("-", number));
    if !number.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_matches('0');
    if significant.is_empty() {
        return Some("0".to_owned());
    }
    let leading_zeros = digits.len() - digits.trim_start_matches('0').len();
    let length = whole.len().checked_add_signed(exponent.parse().ok()?)?.checked_sub(leading_zeros)?;
    if length > MAX_EXPANDED_DIGITS.max(json.len()) {
        return None;
    }
    let zeros = "0".repeat(length.checked_sub(significant.len())?);
    Some(format!("{sign}{significant}{zeros}"))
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
    Reply::structured_json(if value.is_object() { value } else { Object::new().with("result", value).into() })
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

    #[test]
    fn a_whole_number_has_no_exponent_unless_it_is_huge() {
        let text_of = |json: &str| text(&Json::from_text(json.to_owned()).unwrap());
        let whole = ["1e1", "-1.50E+2", "100e-1", "0.05e2", "4.00", "0e9"].map(text_of);
        assert_eq!(whole, ["10", "-150", "10", "5", "4", "0"]);
        for json in ["15e-1", "1e-9", "1e99999999", "[1e1]", "true"] {
            assert_eq!(text_of(json), json);
        }
    }
}
