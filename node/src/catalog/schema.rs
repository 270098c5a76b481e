//! Checks JSON text against a JSON Schema, without building a tree of it.

use hivemesh_addon_sdk::{Json, Object, Value};
use jsonschema::Validator;
use jsonschema::json::JsonText;

/// The depth that the validator's parser stops at.
const DEEPEST: usize = 128;
const MOST_PROBLEMS: usize = 5;
const LONGEST_PROBLEM: usize = 300;

pub struct Schema(Validator<JsonText>);

impl Schema {
    /// Fails for a schema that is invalid or refers to another document. Nothing is ever fetched.
    pub fn compile(schema: &Value) -> Result<Self, String> {
        // Formats are annotations: a server may accept more than a strict reading of one does.
        let options = jsonschema::options_for::<JsonText>().should_validate_formats(false);
        options.build(schema).map(Self).map_err(|error| error.to_string())
    }

    /// Names the first few places where `value` breaks the schema. It never quotes the value.
    pub fn check(&self, value: &Json) -> Result<(), String> {
        let in_range;
        let document = match JsonText::parse(value.as_bytes()) {
            Ok(document) => document,
            Err(_) => {
                in_range = clamp_numbers(value, 0)?;
                JsonText::parse(in_range.as_bytes()).map_err(|error| error.to_string())?
            }
        };
        if self.0.is_valid(document.root()) {
            return Ok(());
        }
        let problems = self.0.iter_errors(document.root()).take(MOST_PROBLEMS).map(|error| {
            let path = error.instance_path().to_string();
            let subject =
                path.strip_prefix('/').map_or_else(|| "the value".to_owned(), |path| format!("`{path}`"));
            let mut text = error.masked_with(&subject).to_string();
            if !path.is_empty() && !text.contains(&subject) {
                text = format!("in {subject}, {text}");
            }
            text.chars().take(LONGEST_PROBLEM).collect::<String>()
        });
        Err(problems.collect::<Vec<_>>().join("; "))
    }
}

/// A copy for checking, in which numbers beyond the range of a float are the largest floats.
fn clamp_numbers(value: &Json, depth: usize) -> Result<Json, String> {
    if depth >= DEEPEST - 1 {
        return Err(format!("the value nests deeper than {DEEPEST} levels"));
    }
    Ok(if let Some(object) = value.object() {
        let members =
            object.iter().map(|(key, value)| Ok((key.into_owned(), clamp_numbers(value, depth + 1)?)));
        members.collect::<Result<Object, String>>()?.into()
    } else if let Some(items) = value.array() {
        Json::of(&items.iter().map(|item| clamp_numbers(item, depth + 1)).collect::<Result<Vec<_>, _>>()?)
    } else {
        match str::from_utf8(value.as_bytes()).map(str::parse::<f64>) {
            Ok(Ok(number)) if number.is_infinite() => Json::of(&f64::MAX.copysign(number)),
            _ => value.clone(),
        }
    })
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::json;

    use super::*;

    fn check(text: String) -> Result<(), String> {
        let schema = json!({"required": ["n"], "properties": {"n": {"type": "integer", "minimum": 0}}});
        Schema::compile(&schema).unwrap().check(&Json::from_text(text).unwrap())
    }

    #[test]
    fn a_problem_names_its_place_and_not_its_value() {
        assert_eq!(check(r#"{"n":"hunter2"}"#.into()), Err(r#"`n` is not of type "integer""#.into()));
    }

    #[test]
    fn numbers_of_any_size_are_still_checked() {
        assert_eq!(check(format!(r#"{{"n":{}}}"#, "9".repeat(400))), Ok(()));
        assert!(check(format!(r#"{{"n":-{}}}"#, "9".repeat(400))).unwrap_err().contains("minimum"));
    }

    #[test]
    fn nesting_past_the_limit_is_refused() {
        let error = check(format!(r#"{{"n":1,"a":{}{}}}"#, "[".repeat(5000), "]".repeat(5000))).unwrap_err();
        assert_eq!(error, "the value nests deeper than 128 levels");
    }
}
