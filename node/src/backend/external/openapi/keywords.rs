//! The keywords of a schema that hold no other schema, in the form that JSON Schema asks for.

use std::collections::{HashMap, HashSet};

use hivemesh_addon_sdk::{Json, Object, json};
use jsonschema::json::JsonText;

use super::scalar;
use crate::backend::external::http::body::Format;
use crate::backend::external::values::{self, items};

const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];
const BOUNDS: [(&str, &str); 2] = [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")];

/// What becomes of a keyword.
pub enum Keyword<'a> {
    Kept(&'a str, Json),
    /// It does not help to make a value.
    Dropped,
    /// It would be kept, but its value cannot be understood.
    Malformed,
}

/// What the other keywords of a schema depend on.
pub struct Keywords<'a> {
    schema: &'a Object,
    /// Empty if it has none, or one that is unknown.
    pub types: Vec<&'static str>,
    pub holds_bytes: bool,
}

/// Compiling a pattern is slow, and documents repeat them.
#[derive(Default)]
pub struct Patterns {
    is_valid: HashMap<String, bool>,
}

/// Whether a schema stands for raw bytes, which a call gives in base64.
pub fn holds_bytes(schema: &Object) -> bool {
    let is = |key, word| schema.string(key).is_some_and(|text| text == word);
    let has_binary_media =
        schema.string("contentMediaType").is_some_and(|media| Format::of(&media) == Format::Binary);
    is("format", "binary")
        || is("type", "file")
        || (has_binary_media && schema.get("contentEncoding").is_none())
}

impl<'a> Keywords<'a> {
    pub fn of(schema: &'a Object) -> Self {
        let known_type = |name: &Json| {
            // YAML reads an unquoted `null` as no text.
            let name = if name.is_null() { "null".into() } else { name.string()?.trim().to_lowercase() };
            if name == "file" { Some("string") } else { TYPES.into_iter().find(|known| *known == name) }
        };
        let declared = schema.get("type").filter(|kind| !kind.is_null()).map(items).unwrap_or_default();
        let mut types: Vec<_> = declared.iter().map(known_type).collect::<Option<_>>().unwrap_or_default();
        let mut seen = HashSet::new();
        types.retain(|name| seen.insert(*name));
        Self { schema, types, holds_bytes: holds_bytes(schema) }
    }

    pub fn convert<'k>(&self, key: &'k str, value: &Json, patterns: &mut Patterns) -> Keyword<'k> {
        let converted = match key {
            "const" => self.of_own_type(value),
            "default" if let Some(value) = self.of_own_type(value) => Some(value),
            _ if value.is_null() => return Keyword::Dropped,
            "format" if self.holds_bytes => return Keyword::Dropped,
            "description" | "title" | "format" | "contentEncoding" | "contentMediaType"
                if let Some(text) = scalar::text(value) =>
            {
                Some(Json::of(&text))
            }
            // Base64 is longer than its bytes.
            "minLength" | "maxLength" if self.holds_bytes => return Keyword::Dropped,
            "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
                count(value)
            }
            "uniqueItems" | "deprecated" => scalar::flag(value).map(|flag| Json::of(&flag)),
            "type" => match &self.types[..] {
                [] => None,
                [only] => Some(Json::of(only)),
                several => Some(Json::of(several)),
            },
            "enum" => self.choices(value),
            "pattern" => patterns.checked(value),
            _ => return self.bound(key, value),
        };
        converted.map_or(Keyword::Malformed, |value| Keyword::Kept(key, value))
    }

    /// Before 3.1, `exclusiveMinimum` is a flag on `minimum`.
    fn bound(&self, key: &str, value: &Json) -> Keyword<'static> {
        let key = match BOUNDS
            .into_iter()
            .find(|(inclusive, exclusive)| key == *inclusive || key == *exclusive)
        {
            None => return Keyword::Dropped,
            Some((_, exclusive)) if key == exclusive && scalar::flag(value).is_some() => {
                return Keyword::Dropped;
            }
            Some((_, exclusive)) if key == exclusive || scalar::is_true(self.schema, exclusive) => exclusive,
            Some((inclusive, _)) => inclusive,
        };
        scalar::number(value).map_or(Keyword::Malformed, |number| Keyword::Kept(key, number))
    }

    /// `None` unless every choice is understood: leaving one out would refuse it.
    fn choices(&self, declared: &Json) -> Option<Json> {
        let declared = declared.array().filter(|choices| !choices.is_empty())?;
        let takes_null = self.types.contains(&"null") || scalar::is_true(self.schema, "nullable");
        let takes_texts = self.types.is_empty() || self.types.contains(&"string");
        let mut choices = Vec::new();
        for choice in &declared {
            let may_be_null = choice.string().is_some_and(|text| text == "Null" || text == "NULL");
            if takes_texts || !may_be_null {
                choices.push(self.of_own_type(choice)?);
            }
            if may_be_null && (takes_null || self.types != ["string"]) {
                choices.push(Json::of(&()));
            }
        }
        if self.types.is_empty() {
            choices.extend(declared.iter().filter_map(other_reading));
        }
        Some(Json::array_of(&choices))
    }

    /// `value` as one of the schema's types. Authors put numbers in quotes, and leave them off texts.
    fn of_own_type(&self, value: &Json) -> Option<Json> {
        let has = |name| self.types.contains(&name);
        let takes_numbers = has("number") || has("integer");
        let fits = match value.as_bytes().first()? {
            b'"' => has("string"),
            b'{' => has("object"),
            b'[' => has("array"),
            b't' | b'f' => has("boolean"),
            b'n' => true,
            _ => takes_numbers,
        };
        if fits || self.types.is_empty() {
            Some(value.clone())
        } else if has("string") {
            scalar::text(value).map(|text| Json::of(&text))
        } else if takes_numbers {
            scalar::number(value)
        } else if has("boolean") {
            scalar::flag(value).map(|flag| Json::of(&flag))
        } else {
            None
        }
    }
}

/// The number or flag that YAML may have meant by a text such as `+1` or `True`.
fn other_reading(choice: &Json) -> Option<Json> {
    match &*choice.string()? {
        "True" | "TRUE" | "False" | "FALSE" => scalar::flag(choice).map(|flag| Json::of(&flag)),
        text if scalar::is_json_number(text) => None,
        _ => scalar::number(choice),
    }
}

fn count(value: &Json) -> Option<Json> {
    values::text(&scalar::number(value)?).parse::<u64>().ok().map(|count| Json::of(&count))
}

impl Patterns {
    /// One that cannot be compiled would leave the whole schema unchecked.
    fn checked(&mut self, pattern: &Json) -> Option<Json> {
        let pattern = scalar::text(pattern)?;
        let compiles = |pattern: &String| {
            jsonschema::options_for::<JsonText>().build(&json!({"pattern": pattern})).is_ok()
        };
        let is_valid = *self.is_valid.entry(pattern.clone()).or_insert_with_key(compiles);
        is_valid.then(|| Json::of(&pattern))
    }
}
