//! Takes typed values out of a document, and collects every problem with its line.

use std::collections::BTreeMap;

use serde_json::Value;

use super::document::{Document, Field};
use super::expand::{UnsetVariable, expand};
use super::keys::Key;
use super::value::ValueError;
use super::{Environment, Problem, Severity, Unset};

/// The Jaro-Winkler similarity above which one word counts as a misspelling of another.
const MIN_SIMILARITY: f64 = 0.82;

/// The one of `known` that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(word, candidate), candidate))
        .filter(|(score, _)| *score > MIN_SIMILARITY)
        .max_by(|(left, _), (right, _)| left.total_cmp(right))
        .map(|(_, candidate)| candidate)
}

/// Converts a value to its type, or says what it should have been.
pub(super) type Parser<T> = fn(Value) -> Result<T, ValueError>;

pub(super) struct Fields<'a> {
    keys: &'static [Key],
    /// The keys that have not been taken yet.
    entries: Vec<Field>,
    lines: BTreeMap<String, usize>,
    environment: Environment<'a>,
    /// The values of the variables that were expanded.
    pub expanded: Vec<String>,
    /// The keys in which stand-ins took the place of unset variables.
    pub assumed: Vec<String>,
    pub problems: Vec<Problem>,
}

impl<'a> Fields<'a> {
    pub fn new(keys: &'static [Key], document: Document, environment: Environment<'a>) -> Self {
        let mut fields = Self {
            keys,
            entries: Vec::new(),
            lines: BTreeMap::new(),
            environment,
            expanded: Vec::new(),
            assumed: Vec::new(),
            problems: Vec::new(),
        };
        for entry in document.entries {
            if let Some(other) = fields.lines.insert(entry.key.clone(), entry.line) {
                let message = format!("`{}` is given twice, here and on line {other}", entry.key);
                fields.error(&entry.key, message, "delete one of them");
            }
            fields.entries.push(entry);
        }
        fields
    }

    pub fn has(&self, key: &str) -> bool {
        self.lines.contains_key(key)
    }

    pub fn error(&mut self, key: &str, message: String, hint: impl Into<String>) {
        self.report(Severity::Error, key, message, hint.into());
    }

    pub fn report(&mut self, severity: Severity, key: &str, message: String, hint: String) {
        self.problems.push(Problem { severity, line: self.line_of(key), message, hint });
    }

    fn line_of(&self, key: &str) -> usize {
        self.lines.get(key).copied().unwrap_or(1)
    }

    fn known(&self, key: &str) -> Option<&'static Key> {
        self.keys.iter().find(|known| known.name == key)
    }

    pub fn example(&self, key: &str) -> String {
        format!("for example, {key} = {}", self.known(key).map_or("…", |known| known.example))
    }

    /// The value of `key`. `None` if it is absent, or if it is wrong, which is then reported.
    pub fn take<T>(&mut self, key: &str, parser: Parser<T>) -> Option<T> {
        let value = self.take_unexpanded(key, Ok)?;
        let value = if self.known(key)?.public { value } else { self.expanded(key, value)? };
        self.parse_value(key, value, parser)
    }

    /// Like [`Self::take`], but leaves it to the caller to expand variables.
    pub fn take_unexpanded<T>(&mut self, key: &str, parser: Parser<T>) -> Option<T> {
        let value = self.entries.extract_if(.., |entry| entry.key == key).last()?.value;
        self.parse_value(key, value, parser)
    }

    fn parse_value<T>(&mut self, key: &str, value: Value, parser: Parser<T>) -> Option<T> {
        let is_text =
            value.is_string() && self.known(key).is_some_and(|known| !known.example.starts_with(['[', '{']));
        match parser(value) {
            Ok(parsed) => Some(parsed),
            Err(_) if is_text && self.assumed.iter().any(|assumed| assumed == key) => None,
            Err(error) => {
                self.error(key, format!("`{key}` {error}"), self.example(key));
                None
            }
        }
    }

    /// A value of `key`, or a part of one, with its variables expanded.
    pub fn expanded(&mut self, key: &str, mut value: Value) -> Option<Value> {
        let Environment { lookup, unset } = self.environment;
        let mut stand_in = |name: &str, begins_text: bool| {
            if unset == Unset::IsError {
                return Err(UnsetVariable { name: name.to_owned() });
            }
            self.assumed.push(key.to_owned());
            let is_url = begins_text && (key.ends_with("url") || key == "oauth");
            Ok(if is_url { "https://unset.invalid" } else { "1" })
        };
        let Err(UnsetVariable { name }) = expand(&mut value, lookup, &mut stand_in, &mut self.expanded)
        else {
            return Some(value);
        };
        let hint = format!("set it for the node, or give a default: ${{{name}:-default}}");
        // An unusual name may be part of a password. Backquotes mark it for redaction.
        let is_usual = name.starts_with(char::is_uppercase)
            && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'));
        let name = if is_usual { name } else { format!("`{name}`") };
        self.error(key, format!("`{key}` uses the variable {name}, which is not set"), hint);
        None
    }

    /// For keys that restrict: with only a warning, a typing mistake would lift the restriction.
    pub fn refuse_misspellings_of(&mut self, keys: &[&str]) {
        let known_keys = self.keys;
        let meant = |key: &str| {
            nearest(key, known_keys.iter().map(|known| known.name)).filter(|near| keys.contains(near))
        };
        let misspelt: Vec<_> = self.entries.extract_if(.., |entry| meant(&entry.key).is_some()).collect();
        for Field { key, .. } in misspelt {
            self.error(
                &key,
                format!("unknown key `{key}`"),
                format!("did you mean `{}`?", meant(&key).unwrap_or_default()),
            );
        }
    }

    pub fn refuse_other_keys(&mut self) {
        let hint = format!(
            "it takes `{}`",
            self.keys.iter().map(|known| known.name).collect::<Vec<_>>().join("`, `")
        );
        for Field { key, .. } in std::mem::take(&mut self.entries) {
            self.error(&key, format!("unknown key `{key}`"), &hint);
        }
    }

    /// Reports it if `key` is missing.
    pub fn expect(&mut self, key: &str) {
        if !self.has(key) {
            self.error(key, format!("`{key}` is missing"), self.example(key));
        }
    }

    pub fn require<T>(&mut self, key: &str, parser: Parser<T>) -> Option<T> {
        self.expect(key);
        self.take(key, parser)
    }

    /// Reads a table inside `key` by the same rules as a manifest. Its problems begin with `label`.
    pub fn within<T>(
        &mut self,
        key: &str,
        label: &str,
        keys: &'static [Key],
        members: serde_json::Map<String, Value>,
        read: impl FnOnce(&mut Fields) -> Option<T>,
    ) -> Option<T> {
        let mut document = Document::default();
        for (member, value) in members {
            document.push(&member, self.line_of(key), value);
        }
        let mut inner = Fields::new(keys, document, self.environment);
        let value = read(&mut inner);
        inner.warn_of_unused_keys(value.is_some());
        self.expanded.append(&mut inner.expanded);
        for Problem { severity, message, hint, .. } in inner.problems {
            self.report(severity, key, format!("in {label}, {message}"), hint);
        }
        value
    }

    /// Warns of each key that was not taken. Known keys are reported only if reading was `complete`, because an
    /// earlier error may be why they were not taken.
    pub fn warn_of_unused_keys(&mut self, complete: bool) {
        for Field { key, .. } in std::mem::take(&mut self.entries) {
            let (message, hint) = match nearest(&key, self.keys.iter().map(|known| known.name)) {
                Some(known) if known == key && !complete => continue,
                Some(known) if known == key => {
                    (format!("`{key}` has no effect on this kind of addon"), "delete it".to_owned())
                }
                Some(known) => (format!("unknown key `{key}`"), format!("did you mean `{known}`?")),
                None => (format!("unknown key `{key}`"), "it is ignored".to_owned()),
            };
            self.report(Severity::Warning, &key, message, hint);
        }
    }
}
