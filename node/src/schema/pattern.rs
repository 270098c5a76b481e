//! Bounds the time for matching a `pattern`. A match cannot be interrupted, and one with lookaround or
//! back-references takes time that grows with the square of the string's length.

use hivemesh_addon_sdk::{Value, json};
use jsonschema::json::{Array as _, Node as _, Object as _};
use jsonschema::{Keyword, PatternOptions, ValidationError, Validator};

use super::CheckError;
use super::findings::SUBJECT;
use super::timed::{self, Node, Timed};

/// The longest string that is matched against a pattern that backtracks.
pub const MAX_BACKTRACKED_BYTES: usize = 8 << 10;
pub const MAX_BACKTRACKS: usize = 100_000;

/// The `pattern` keyword of a schema in which some pattern backtracks. Each gets the engine that it needs.
pub struct Pattern {
    validator: Validator<Timed>,
    source: Value,
    backtracks: bool,
}

impl Pattern {
    pub fn compile(pattern: &Value) -> Result<Self, ValidationError<'static>> {
        let schema = json!({"pattern": pattern});
        let options = jsonschema::options_for::<Timed>;
        if let Ok(validator) = options().with_pattern_options(PatternOptions::regex()).build(&schema) {
            return Ok(Self { validator, source: pattern.clone(), backtracks: false });
        }
        let engine = PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS);
        Ok(Self {
            validator: options().with_pattern_options(engine).build(&schema)?,
            source: pattern.clone(),
            backtracks: true,
        })
    }

    pub fn matches(&self, text: &str) -> bool {
        use jsonschema::json::Json as _;
        Timed::with_string_node(&mut Default::default(), text, |node| self.is_valid(node))
    }
}

impl<'i> Keyword<'i, Timed> for Pattern {
    fn validate(&self, instance: Node<'i>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) {
            return Ok(());
        }
        Err(ValidationError::custom(format!("{SUBJECT} does not match {}", self.source)))
    }

    fn is_valid(&self, instance: Node<'i>) -> bool {
        if !self.backtracks {
            return self.validator.is_valid(instance);
        }
        if instance.as_string().is_some_and(|text| text.len() > MAX_BACKTRACKED_BYTES) {
            timed::stop(CheckError::TooLongForPattern);
        }
        timed::read_clock() && self.validator.is_valid(instance)
    }
}

/// Keys are matched against `patternProperties` by the validator itself, so long ones are refused beforehand.
pub fn has_long_key(node: Node<'_>) -> bool {
    if let Some(object) = node.as_object() {
        return object.members().any(|(key, value)| key.len() > MAX_BACKTRACKED_BYTES || has_long_key(value));
    }
    node.as_array().is_some_and(|array| array.elements().any(has_long_key))
}
