//! Takes typed values out of a document, and collects every problem with its line.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde_json::Value;

use super::document::{Document, Entry};
use super::expand::{Lookup, expand};
use super::keys::Key;
use super::{Problem, Severity};

/// The one of `known` that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(word, known), known));
    scored.filter(|(score, _)| *score > 0.82).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// Reads a value, or says what it should have been.
pub(super) type Shape<T> = fn(Value) -> Result<T, String>;

pub(super) struct Fields<'a> {
    keys: &'static [Key],
    entries: Vec<Entry>,
    lines: BTreeMap<String, usize>,
    lookup: Lookup<'a>,
    pub expanded: Vec<String>,
    pub problems: Vec<Problem>,
}

impl<'a> Fields<'a> {
    pub fn new(keys: &'static [Key], document: Document, lookup: Lookup<'a>) -> Self {
        let (entries, lines) = (Vec::new(), BTreeMap::new());
        let mut fields = Self { keys, entries, lines, lookup, expanded: Vec::new(), problems: Vec::new() };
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
        let line = self.lines.get(key).copied().unwrap_or(1);
        self.problems.push(Problem { severity, line, message, hint });
    }

    fn known(&self, key: &str) -> Option<&'static Key> {
        self.keys.iter().find(|known| known.name == key)
    }

    pub fn example(&self, key: &str) -> String {
        format!("for example, {key} = {}", self.known(key).map_or("…", |known| known.example))
    }

    /// The value of `key`. `None` if it is absent, or if it is wrong, which is then reported.
    pub fn take<T>(&mut self, key: &str, shape: Shape<T>) -> Option<T> {
        let value = self.take_unexpanded(key, Ok)?;
        let value = if self.known(key)?.public { value } else { self.expanded(key, value)? };
        self.shaped(key, value, shape)
    }

    /// The same, for a value whose parts differ in how they are expanded.
    pub fn take_unexpanded<T>(&mut self, key: &str, shape: Shape<T>) -> Option<T> {
        let value = self.entries.extract_if(.., |entry| entry.key == key).last()?.value;
        self.shaped(key, value, shape)
    }

    fn shaped<T>(&mut self, key: &str, value: Value, shape: Shape<T>) -> Option<T> {
        shape(value).map_err(|why| self.error(key, format!("`{key}` {why}"), self.example(key))).ok()
    }

    /// A value of `key`, or a part of one, with its variables expanded.
    pub fn expanded(&mut self, key: &str, mut value: Value) -> Option<Value> {
        let Err(name) = expand(&mut value, self.lookup, &mut self.expanded) else { return Some(value) };
        let hint = format!("set it for the node, or give a default: ${{{name}:-default}}");
        // Any other text between `${` and `}` may be part of a password.
        let is_usual = name.starts_with(char::is_uppercase)
            && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'));
        let name = if is_usual { name } else { format!("`{name}`") };
        self.error(key, format!("`{key}` uses the variable {name}, which is not set"), hint);
        None
    }

    /// Reports it if `key` is missing.
    pub fn expect(&mut self, key: &str) {
        if !self.has(key) {
            self.error(key, format!("`{key}` is missing"), self.example(key));
        }
    }

    pub fn require<T>(&mut self, key: &str, shape: Shape<T>) -> Option<T> {
        self.expect(key);
        self.take(key, shape)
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
        let (mut document, line) = (Document::default(), self.lines.get(key).copied().unwrap_or(1));
        members.into_iter().for_each(|(key, value)| document.push(&key, line, value));
        let mut inner = Fields::new(keys, document, self.lookup);
        let value = read(&mut inner);
        inner.warn_of_the_rest(value.is_some());
        self.expanded.append(&mut inner.expanded);
        for Problem { severity, message, hint, .. } in inner.problems {
            self.report(severity, key, format!("in {label}, {message}"), hint);
        }
        value
    }

    /// Warns of each key that nothing took. A known key is only out of place if the rest made sense.
    pub fn warn_of_the_rest(&mut self, complete: bool) {
        for Entry { key, .. } in std::mem::take(&mut self.entries) {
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

/// A string, or a number or boolean that was typed without quotes.
pub(super) fn text(value: Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err("must be text".to_owned()),
    }
}

pub(super) fn texts(value: Value) -> Result<Vec<String>, String> {
    let Value::Array(items) = value else { return Err("must be a list".to_owned()) };
    items.into_iter().map(text).collect::<Result<_, _>>().map_err(|_| "must be a list of texts".to_owned())
}

pub(super) fn table(value: Value) -> Result<serde_json::Map<String, Value>, String> {
    let Value::Object(members) = value else { return Err("must be a table".to_owned()) };
    Ok(members)
}

pub(super) fn text_table(value: Value) -> Result<BTreeMap<String, String>, String> {
    let entry = |(key, value): (String, Value)| match text(value) {
        Ok(value) => Ok((key, value)),
        Err(_) => Err(format!("must hold only texts, and `{key}` is not one")),
    };
    table(value)?.into_iter().map(entry).collect()
}

fn parsed<T: FromStr>(value: Value) -> Option<T> {
    text(value).ok()?.trim().to_lowercase().parse().ok()
}

pub(super) fn count(value: Value) -> Result<u32, String> {
    parsed(value).ok_or_else(|| "must be a whole number".to_owned())
}

pub(super) fn positive(value: Value) -> Result<std::num::NonZeroU32, String> {
    parsed(value).ok_or_else(|| "must be a whole number above 0".to_owned())
}

pub(super) fn flag(value: Value) -> Result<bool, String> {
    parsed(value).ok_or_else(|| "must be true or false".to_owned())
}

pub(super) fn duration(value: Value) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    parsed::<humantime::Duration>(value)
        .map(Duration::from)
        .filter(|duration| !duration.is_zero() && *duration <= YEAR)
        .ok_or_else(|| "must be a time with a unit (ms, s, m or h), above 0 and at most a year".to_owned())
}
