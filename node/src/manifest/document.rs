//! A manifest's top-level keys with their values and lines, whatever syntax they were written in.

use hivemesh_addon_sdk::AddonId;
use serde::Deserialize;
use serde_json::Value;
use toml::de::{DeTable, Deserializer};

use super::Problem;
use crate::text_file::LineIndex;

const TOML_HINT: &str =
    r#"write `key = "text"` or `key = ["a", "b"]`, with plain quotes and spaces, and each key once"#;

/// The keys of one manifest, in no particular order.
#[derive(Clone, Debug, Default)]
pub struct Document {
    pub(super) entries: Vec<Field>,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    /// In lower case, with `-` for `_`.
    pub key: String,
    pub line: usize,
    pub value: Value,
}

impl Document {
    /// Adds a key. Its letter case, and `_` for `-`, make no difference.
    pub fn push(&mut self, key: &str, line: usize, value: Value) {
        self.entries.push(Field { key: plain(key), line, value });
    }

    /// Adds a key, in the place of any with that name.
    pub fn set(&mut self, key: &str, line: usize, value: Value) {
        self.entries.retain(|entry| entry.key != plain(key));
        self.push(key, line, value);
    }

    /// Like [`Self::set`], but a table is added to one that is there.
    pub fn merge(&mut self, key: &str, line: usize, value: Value) {
        let earlier = self.entries.iter_mut().find(|entry| entry.key == plain(key));
        match (earlier.map(|entry| &mut entry.value), value) {
            (Some(Value::Object(earlier)), Value::Object(members)) => earlier.extend(members),
            (_, value) => self.set(key, line, value),
        }
    }

    /// Each key with its line and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, usize, &Value)> {
        self.entries.iter().map(|entry| (entry.key.as_str(), entry.line, &entry.value))
    }

    /// The `id`, if it is one.
    pub fn id(&self) -> Option<AddonId> {
        self.entries.iter().find(|entry| entry.key == "id")?.value.as_str()?.trim().parse().ok()
    }

    /// The `id` of TOML that has errors, if they leave it readable.
    pub fn id_in_invalid_toml(text: &str) -> Option<AddonId> {
        let (table, _) = DeTable::parse_recoverable(text);
        let (_, value) = table.get_ref().iter().find(|(key, _)| key.get_ref().eq_ignore_ascii_case("id"))?;
        value.get_ref().as_str()?.trim().parse().ok()
    }

    /// Parses TOML.
    pub fn from_toml(text: &str) -> Result<Self, Problem> {
        let lines = LineIndex::new(text);
        let invalid = |error: toml::de::Error| {
            let line = error.span().map_or(1, |span| lines.line_at(span.start));
            Problem::error(line, format!("invalid TOML: {}", error.message()), TOML_HINT)
        };
        let table = DeTable::parse(text).map_err(invalid)?;
        let keys: Vec<_> = table.get_ref().keys().cloned().collect();
        let mut values = toml::Table::deserialize(Deserializer::from(table)).map_err(invalid)?;
        let mut document = Self::default();
        for key in keys {
            let value = values.remove(key.get_ref().as_ref()).map_or(Value::Null, to_json);
            document.push(key.get_ref(), lines.line_at(key.span().start), value);
        }
        Ok(document)
    }
}

fn plain(key: &str) -> String {
    key.to_lowercase().replace('_', "-")
}

fn to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
    }
}
