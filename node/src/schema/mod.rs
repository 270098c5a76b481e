//! Checks JSON text against a JSON Schema, in bounded time and memory.
//!
//! The `jsonschema` crate decides whether a value is valid. Its own error reports grow exponentially with a
//! recursive `anyOf`, so what is wrong is found by [`explain`].

mod document;
mod explain;
mod findings;
mod pattern;
mod rules;
#[cfg(test)]
mod tests;
mod timed;

use std::sync::OnceLock;

use hivemesh_addon_sdk::{Json, Object, Value};
use jsonschema::{Draft, PatternOptions, Validator};

use self::document::{MAX_DEPTH, MAX_VALUES};
use self::findings::Findings;
use self::pattern::{MAX_BACKTRACKED_BYTES, MAX_BACKTRACKS, Pattern};
use self::rules::Rules;
use self::timed::{TIME_LIMIT, Timed};

/// A converted string may hold more to convert, which takes another round.
const MAX_REPAIR_ROUNDS: usize = 4;
/// Each takes a check of its own, if the rules cannot tell which of them the schema forbids.
const MAX_UNEXPLAINED_NULLS: usize = 64;

pub struct Schema {
    validator: Validator<Timed>,
    /// Some pattern has lookaround or back-references.
    backtracks: bool,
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
    #[error(
        "a string is longer than {MAX_BACKTRACKED_BYTES} bytes, which is too long for a `pattern` with lookaround"
    )]
    TooLongForPattern,
    #[error("the value cannot be read: {0}")]
    Unreadable(String),
}

impl Schema {
    /// Fails for a schema that is invalid or refers to another document. Nothing is ever fetched.
    pub fn compile(source: &Json) -> Result<Self, CompileError> {
        let schema: Value = source.parse().map_err(|error| CompileError(error.to_string()))?;
        let (validator, backtracks) = validator(&schema, None)?;
        Ok(Self { validator, backtracks, source: source.clone(), rules: OnceLock::new() })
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
                self.without_forbidden_nulls(&arguments)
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
        if self.is_valid(root)? {
            return Ok(None);
        }
        let rules = self.rules.get_or_init(|| Rules::new(&self.source, self.validator.draft()));
        Ok(Some(explain::explain(rules, root)))
    }

    fn is_valid(&self, root: timed::Node<'_>) -> Result<bool, CheckError> {
        if self.backtracks && pattern::has_long_key(root) {
            return Err(CheckError::TooLongForPattern);
        }
        let is_valid = self.validator.is_valid(root);
        timed::ensure_complete()?;
        Ok(is_valid)
    }

    /// For keywords that the rules leave out: removes every `null`, and puts back each that the validator accepts.
    /// `None` if that does not make the arguments valid.
    fn without_forbidden_nulls(&self, arguments: &Json) -> Option<Json> {
        let is_valid = |candidate: &Object| {
            timed::read_clock()
                && document::read(&candidate.to_json(), |root| self.is_valid(root)) == Ok(true)
        };
        let given = arguments.object()?;
        let members = given.iter().map(|(name, value)| (name.into_owned(), value.clone()));
        let (nulls, others): (Vec<_>, Vec<_>) = members.partition(|(_, value)| value.is_null());
        let mut kept: Object = others.into_iter().collect();
        if nulls.is_empty() || nulls.len() > MAX_UNEXPLAINED_NULLS || !is_valid(&kept) {
            return None;
        }
        for (name, null) in nulls {
            let candidate = kept.clone().with(name, null);
            if is_valid(&candidate) {
                kept = candidate;
            }
        }
        timed::ensure_complete().ok()?;
        Some(kept.into())
    }
}

/// The validator, and whether some pattern needs the engine that backtracks.
fn validator(schema: &Value, draft: Option<Draft>) -> Result<(Validator<Timed>, bool), CompileError> {
    let options = || {
        // Formats are annotations: a server may accept more than a strict reading of one does.
        let options = jsonschema::options_for::<Timed>().should_validate_formats(false);
        match draft {
            Some(draft) => options.with_draft(draft),
            None => options,
        }
    };
    if let Ok(validator) = options().with_pattern_options(PatternOptions::regex()).build(schema) {
        return Ok((validator, false));
    }
    let validator = options()
        .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS))
        .with_keyword("pattern", |_, pattern, _| Ok(Box::new(Pattern::compile(pattern)?)))
        .build(schema)
        .map_err(|error| CompileError(error.to_string()))?;
    Ok((validator, true))
}
