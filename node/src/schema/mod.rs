//! Checks JSON text against a JSON Schema, in bounded time and memory.
//!
//! The `jsonschema` crate decides whether a value is valid. Its own error reports grow exponentially with a
//! recursive `anyOf`, so what is wrong is found by [`explain`].

mod document;
mod explain;
mod findings;
mod rules;
#[cfg(test)]
mod tests;
mod timed;

use std::sync::OnceLock;

use hivemesh_addon_sdk::{Json, Object, Value};
use jsonschema::{Draft, Validator};

use self::document::{MAX_DEPTH, MAX_VALUES};
use self::findings::Findings;
use self::rules::Rules;
use self::timed::{TIME_LIMIT, Timed};

/// A converted string may hold more to convert, which takes another round.
const MAX_REPAIR_ROUNDS: usize = 4;

pub struct Schema {
    validator: Validator<Timed>,
    source: Json,
    /// Built for the first value that is invalid.
    rules: OnceLock<Rules>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(String);

/// Why a value is refused. It names places, and never quotes a value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckError {
    #[error("{0}")]
    Mismatch(String),
    #[error("the key {0:?} is given twice")]
    RepeatedKey(String),
    #[error("the value nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the value has more than {MAX_VALUES} parts, which is too many to check")]
    TooManyValues,
    #[error("checking it takes more than {} s", TIME_LIMIT.as_secs())]
    TooSlow,
    #[error("the value cannot be read: {0}")]
    Unreadable(String),
}

impl Schema {
    /// Fails for a schema that is invalid or refers to another document. Nothing is ever fetched.
    pub fn compile(source: &Json) -> Result<Self, CompileError> {
        let schema: Value = source.parse().map_err(|error| CompileError(error.to_string()))?;
        Ok(Self { validator: validator(&schema, None)?, source: source.clone(), rules: OnceLock::new() })
    }

    /// Checks a value as it is. Of a repeated key, the last counts.
    pub fn check(&self, value: &Json) -> Result<(), CheckError> {
        timed::start();
        match document::read(value, |root| self.findings(root))? {
            Some(findings) => Err(CheckError::Mismatch(findings.to_string())),
            None => Ok(()),
        }
    }

    /// Checks a tool's arguments, and returns them in the form that passed, which is the one to deliver:
    /// - A member whose `null` the schema does not allow is removed.
    /// - A string that is the JSON of the number, boolean, array or object that the schema wants is converted.
    /// - Half of a surrogate pair becomes U+FFFD.
    pub fn check_arguments(&self, given: &Json) -> Result<Json, CheckError> {
        timed::start();
        let mut arguments = given.clone();
        let mut rounds = 0;
        loop {
            arguments = arguments.well_formed();
            let findings = document::read(&arguments, |root| {
                document::refuse_repeated_keys(&arguments, root)?;
                self.findings(root)
            })?;
            let Some(findings) = findings else { return Ok(arguments) };
            let repaired = if findings.has_repairs() {
                findings.repair(&arguments)
            } else if findings.is_vague() {
                without_nulls(&arguments)
            } else {
                None
            };
            match repaired {
                Some(repaired) if rounds < MAX_REPAIR_ROUNDS => arguments = repaired,
                _ => return Err(CheckError::Mismatch(findings.to_string())),
            }
            rounds += 1;
        }
    }

    /// `None` if the value is valid.
    fn findings(&self, root: timed::Node<'_>) -> Result<Option<Findings>, CheckError> {
        let is_valid = self.validator.is_valid(root);
        if timed::is_over() {
            return Err(CheckError::TooSlow);
        }
        if is_valid {
            return Ok(None);
        }
        let rules = self.rules.get_or_init(|| Rules::new(&self.source, self.validator.draft()));
        Ok(Some(explain::explain(rules, root)))
    }
}

fn validator(schema: &Value, draft: Option<Draft>) -> Result<Validator<Timed>, CompileError> {
    // Formats are annotations: a server may accept more than a strict reading of one does.
    let mut options = jsonschema::options_for::<Timed>().should_validate_formats(false);
    if let Some(draft) = draft {
        options = options.with_draft(draft);
    }
    options.build(schema).map_err(|error| CompileError(error.to_string()))
}

/// `None` if the object has no member that is `null`.
fn without_nulls(arguments: &Json) -> Option<Json> {
    let all = arguments.object()?;
    let given = all.iter().filter(|(_, value)| !value.is_null());
    let given: Object = given.map(|(name, value)| (name.into_owned(), value.clone())).collect();
    (given.size() < all.size()).then(|| given.into())
}
