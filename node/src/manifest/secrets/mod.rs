//! Removes an addon's secrets from what callers and operators are shown, and from what is stored.

mod classify;
mod manifest;
mod panics;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::manifest::Manifest;
use base64::prelude::*;
use hivemesh_addon_sdk::{Error, Event, Json, Object, Reply, Result, code};
use parking_lot::RwLock;

use crate::json_scan::{self, Token};

const HIDDEN: &str = "[hidden]";
/// Shorter values are ports, flags and words that would turn every message into blanks.
const MIN_LENGTH: usize = 6;
const MAX_LINE_CHARS: usize = 2000;
/// An access token that has been replaced this often has long expired.
const MAX_LEARNED: usize = 64;

/// Clones share what they learn.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    from_manifest: Vec<String>,
    learned: Vec<String>,
}

impl Secrets {
    pub fn of(manifest: &Manifest) -> Self {
        let from_manifest = spellings(manifest::secrets(manifest));
        Self(Arc::new(RwLock::new(Known { from_manifest, learned: Vec::new() })))
    }

    /// Adds a secret that the node has obtained for the addon, such as an access token.
    pub fn learn(&self, secret: &str) {
        let learned = &mut self.0.write().learned;
        learned.extend(spellings(vec![secret.to_owned()]));
        learned.drain(..learned.len().saturating_sub(MAX_LEARNED));
    }

    pub fn is_empty(&self) -> bool {
        let known = self.0.read();
        known.from_manifest.is_empty() && known.learned.is_empty()
    }

    pub fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let known = self.0.read();
        let mut found: Vec<Range<usize>> = Vec::new();
        for secret in known.from_manifest.iter().chain(&known.learned) {
            found.extend(memchr::memmem::find_iter(text.as_bytes(), secret).map(|at| at..at + secret.len()));
        }
        if found.is_empty() {
            return text.into();
        }
        found.sort_by_key(|range| range.start);
        let mut shown = String::new();
        let mut end = 0;
        for range in found {
            // Secrets that overlap are hidden as one.
            if range.start >= end {
                shown.extend([&text[end..range.start], HIDDEN]);
            }
            end = end.max(range.end);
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
            Event::Progress(params) | Event::Log(params) => {
                *params = self.hide_in_members(params, &["level"])
            }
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
            Some(block) => self.hide_in_members(&block, &["type", "mimeType"]).into(),
            None => self.hide_in_json(block),
        };
        let hidden = match content.array() {
            Some(blocks) => Json::array_of(&blocks.iter().map(hide_in_block).collect::<Vec<_>>()),
            None => self.hide_in_json(content),
        };
        result.set("content", hidden);
    }

    fn hide_in_members(&self, object: &Object, except: &[&str]) -> Object {
        let members = object.iter().map(|(key, value)| {
            let value = if except.contains(&&*key) { value.clone() } else { self.hide_in_json(value) };
            (key.into_owned(), value)
        });
        members.collect()
    }

    /// Strings with no secret stay as they were written.
    fn hide_in_json(&self, value: &Json) -> Json {
        if self.is_empty() {
            return value.clone();
        }
        let text = value.well_formed();
        let text = text.as_bytes();
        let mut shown = Vec::new();
        let mut end = 0;
        for token in json_scan::tokens(text) {
            let Token::String(range) = token else { continue };
            let string: String = serde_json::from_slice(&text[range.clone()]).unwrap_or_default();
            if let Cow::Owned(hidden) = self.hide(&string) {
                shown.extend_from_slice(&text[end..range.start]);
                shown.extend_from_slice(Json::of(&hidden).as_bytes());
                end = range.end;
            }
        }
        if end == 0 {
            return value.clone();
        }
        shown.extend_from_slice(&text[end..]);
        Json::from_text(shown).expect("replacing whole strings keeps JSON valid")
    }
}

/// Each secret as it is, and as a message would quote it from a URL, a form, JSON or a `Basic` header.
fn spellings(secrets: Vec<String>) -> Vec<String> {
    let mut all = Vec::new();
    // Output is hidden a line at a time, and a key file has many.
    for secret in secrets.iter().flat_map(|secret| secret.lines()).map(str::trim) {
        let quoted = Json::of(secret).to_string();
        all.extend([
            secret.to_owned(),
            crate::net::percent_encoded(secret),
            form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
            quoted[1..quoted.len() - 1].to_owned(),
        ]);
        if secret.contains(':') {
            all.push(BASE64_STANDARD.encode(secret));
        }
    }
    all.retain(|spelling| spelling.len() >= MIN_LENGTH);
    all.sort();
    all.dedup();
    all
}
