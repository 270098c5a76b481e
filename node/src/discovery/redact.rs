//! Removes private text from the reason why a manifest is invalid, because that reason is stored in the registry.

use std::fmt::Write;

use hivemesh_addon_sdk::Value;

use crate::manifest::{self, Document};

/// A problem's message puts what it quotes between these.
const QUOTES: [char; 5] = ['`', '"', '{', '}', ':'];

/// The keys and values under a manifest's private keys.
pub struct PrivateText(String);

impl PrivateText {
    pub fn of(document: &Document) -> Self {
        let mut text = Self(String::new());
        for (_, _, value) in document.iter().filter(|(key, ..)| !manifest::is_public_key(key)) {
            text.add(value);
        }
        text
    }

    fn add(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.add_text(text),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(members) => {
                for (key, member) in members {
                    self.add_text(key);
                    self.add(member);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn add_text(&mut self, text: &str) {
        writeln!(self.0, "{text}\n{text:?}").expect("writing to a string cannot fail");
    }

    /// `message` with `…` for each quotation of private text.
    pub fn redact(&self, message: &str) -> String {
        let mut redacted = String::new();
        for part in message.split_inclusive(QUOTES) {
            let quoted = part.trim_end_matches(QUOTES);
            let is_private = quoted.contains(char::is_alphanumeric)
                && !manifest::is_key(quoted)
                && self.0.contains(quoted);
            redacted += if is_private { "…" } else { quoted };
            redacted += &part[quoted.len()..];
        }
        redacted
    }
}
