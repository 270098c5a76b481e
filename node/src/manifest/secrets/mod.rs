//! Removes an addon's secrets from what callers and operators are shown, and from what is stored.

mod classify;
mod escapes;
mod manifest;
mod matcher;
mod panics;
mod passwords;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use hivemesh_addon_sdk::{Error, Event, Json, Object, Reply, Result, code};
use parking_lot::RwLock;

use self::matcher::{MIN_LENGTH, Pattern};
use crate::json_scan::{self, Token};
use crate::manifest::Manifest;

const HIDDEN: &str = "[hidden]";
const MAX_LINE_CHARS: usize = 2000;
/// An access token that has been replaced this often has long expired.
const MAX_LEARNED: usize = 16;

/// Clones share what they learn.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    from_manifest: Vec<Pattern>,
    /// The patterns of each secret, oldest first.
    learned: Vec<Vec<Pattern>>,
}

impl Secrets {
    pub fn of(manifest: &Manifest) -> Self {
        let from_manifest = matcher::patterns(&manifest::secrets(manifest));
        Self(Arc::new(RwLock::new(Known { from_manifest, learned: Vec::new() })))
    }

    /// Adds a secret that the node has obtained for the addon, such as an access token.
    pub fn learn(&self, secret: &str) {
        let learned = &mut self.0.write().learned;
        learned.push(matcher::patterns(&[secret.to_owned()]));
        learned.drain(..learned.len().saturating_sub(MAX_LEARNED));
    }

    pub fn is_empty(&self) -> bool {
        let known = self.0.read();
        known.from_manifest.is_empty() && known.learned.is_empty()
    }

    pub fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if text.len() < MIN_LENGTH || self.is_empty() {
            return text.into();
        }
        let known = self.0.read();
        let found = matcher::find(known.from_manifest.iter().chain(known.learned.iter().flatten()), text);
        if found.is_empty() {
            return text.into();
        }
        let mut shown = String::new();
        let mut end = 0;
        for range in found {
            shown.extend([&text[end..range.start], HIDDEN]);
            end = range.end;
        }
        (shown + &text[end..]).into()
    }

    /// `text` without secrets, as one line of bounded length that is safe to print.
    pub fn scrub(&self, text: &str) -> String {
        let text = self.hide(text);
        let mut rest = text.chars().map(|c| if c.is_control() && c != '\t' { ' ' } else { c });
        let shown: String = rest.by_ref().take(MAX_LINE_CHARS).collect();
        shown + rest.next().map_or("", |_| "…")
    }

    /// Hides secrets in an error, or in the result of a tool that failed. Any other result is the addon's to give.
    pub fn hide_in_outcome(&self, outcome: &mut Result<Reply>) {
        match outcome {
            Err(error) => self.hide_in_error(error),
            Ok(reply) if reply.is_failure() && !self.is_empty() => {
                if let Reply::Complete(result) = reply {
                    self.hide_in_result(result);
                }
            }
            Ok(_) => {}
        }
    }

    pub fn hide_in_event(&self, event: &mut Event) {
        match event {
            Event::Progress(params) => {
                *params = self.hide_in_members(params, &["progressToken", "progress", "total"])
            }
            Event::Log(params) => *params = self.hide_in_members(params, &["level"]),
            Event::ResourceUpdated(_) => {}
        }
    }

    fn hide_in_error(&self, error: &mut Error) {
        if let Cow::Owned(message) = self.hide(&error.message) {
            error.message = message;
        }
        // Links for the user to open are questions, which pass as they are.
        let except: &[&str] =
            if error.code == code::URL_ELICITATION_REQUIRED { &["elicitations"] } else { &[] };
        error.data = error.data.as_ref().map(|data| match data.object() {
            Some(members) if !except.is_empty() => self.hide_in_members(&members, except).into(),
            _ => self.hide_in_json(data),
        });
    }

    /// A secret may be a word such as `content`, and the result must keep the form that MCP gives it.
    fn hide_in_result(&self, result: &mut Object) {
        *result = self.hide_in_members(result, &["content", "resultType"]);
        let Some(content) = result.get("content") else { return };
        let hide_in_block = |block: &Json| match block.object() {
            Some(block) => self.hide_in_block(&block).into(),
            None => self.hide_in_json(block),
        };
        let hidden = match content.array() {
            Some(blocks) => Json::array_of(&blocks.iter().map(hide_in_block).collect::<Vec<_>>()),
            None => self.hide_in_json(content),
        };
        result.set("content", hidden);
    }

    /// Binary content stays whole: a match in its base64 is chance, and hiding that would corrupt it.
    fn hide_in_block(&self, block: &Object) -> Object {
        let kind = block.get("type").and_then(Json::string);
        match (kind.as_deref(), block.get("resource").and_then(Json::object)) {
            (Some("image" | "audio"), _) => self.hide_in_members(block, &["type", "mimeType", "data"]),
            (Some("resource"), Some(resource)) => {
                let mut block = self.hide_in_members(block, &["type", "resource"]);
                block.set("resource", Json::from(self.hide_in_members(&resource, &["mimeType", "blob"])));
                block
            }
            _ => self.hide_in_members(block, &["type", "mimeType", "size"]),
        }
    }

    fn hide_in_members(&self, object: &Object, except: &[&str]) -> Object {
        let members = object.iter().map(|(key, value)| {
            let value = if except.contains(&&*key) { value.clone() } else { self.hide_in_json(value) };
            (key.into_owned(), value)
        });
        members.collect()
    }

    /// Values with no secret stay as they were written. A number that has one becomes a string.
    fn hide_in_json(&self, value: &Json) -> Json {
        if self.is_empty() {
            return value.clone();
        }
        let text = value.well_formed();
        let text = text.as_bytes();
        let mut shown = Vec::new();
        let mut end = 0;
        for range in strings_and_numbers(text) {
            let written = &text[range.clone()];
            let content: Cow<str> = match written[0] {
                b'"' => Cow::Owned(serde_json::from_slice(written).unwrap_or_default()),
                _ => String::from_utf8_lossy(written),
            };
            if let Cow::Owned(hidden) = self.hide(&content) {
                shown.extend_from_slice(&text[end..range.start]);
                shown.extend_from_slice(Json::of(&hidden).as_bytes());
                end = range.end;
            }
        }
        if end == 0 {
            return value.clone();
        }
        shown.extend_from_slice(&text[end..]);
        Json::from_text(shown).expect("replacing whole values keeps JSON valid")
    }
}

/// Where a JSON text has keys, strings and numbers.
fn strings_and_numbers(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_in_number =
        |token: &Token| matches!(token, Token::Byte(b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'));
    let mut tokens = json_scan::tokens(text).peekable();
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let start = at;
            at += 1;
            match tokens.next()? {
                Token::String(range) => at = range.end,
                Token::Byte(b'0'..=b'9' | b'-') => {
                    while tokens.next_if(is_in_number).is_some() {
                        at += 1;
                    }
                }
                Token::Byte(_) => continue,
            }
            return Some(start..at);
        }
    })
}
