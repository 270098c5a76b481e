//! Finds secrets in a text, however each of their characters is escaped.
//!
//! The text is searched as it is, and again after each level of escapes is undone. Each search is linear.

use std::collections::BTreeSet;
use std::ops::Range;

use base64::prelude::*;
use memchr::memmem::Finder;

use super::escapes::{map_to_source, unescape};
use crate::net::percent_encoded;

/// Shorter values are ports, flags and words that would turn every message into blanks.
pub const MIN_LENGTH: usize = 6;
/// Up to this length, a word or a number may be part of another by chance.
const MAX_SHORT_LENGTH: usize = 12;
/// Enough for a URL in JSON that is quoted in JSON.
const MAX_ESCAPE_LEVELS: usize = 3;

/// One form of a secret.
pub struct Pattern {
    finder: Finder<'static>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Anywhere,
    /// Matches only where no letter is next to it.
    Word,
    /// Matches only where no digit is next to it.
    Number,
    /// Matches together with the base64 around it.
    Base64,
}

impl Kind {
    fn of(secret: &str) -> Self {
        if secret.len() > MAX_SHORT_LENGTH {
            Self::Anywhere
        } else if secret.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            Self::Word
        } else if secret.bytes().all(|byte| byte.is_ascii_digit()) {
            Self::Number
        } else {
            Self::Anywhere
        }
    }
}

pub fn patterns(secrets: &[String]) -> Vec<Pattern> {
    let mut forms = BTreeSet::new();
    // Output is hidden a line at a time, and a key file has many.
    let lines = secrets.iter().flat_map(|secret| secret.lines()).map(str::trim);
    for secret in lines {
        if secret.len() < MIN_LENGTH {
            // It may be long enough to recognise in a URL.
            forms.insert((Kind::Anywhere, percent_encoded(secret)));
            continue;
        }
        forms.extend(unescaped_forms(secret).into_iter().map(|form| (Kind::of(&form), form)));
        for offset in 0..3 {
            let encoded = base64_at(offset, secret);
            forms.extend(unescaped_forms(&encoded).into_iter().map(|form| (Kind::Base64, form)));
        }
    }
    forms.retain(|(_, form)| form.len() >= MIN_LENGTH);
    forms.into_iter().map(|(kind, form)| Pattern { finder: Finder::new(&form).into_owned(), kind }).collect()
}

/// A secret may have what looks like an escape, and that is undone along with the escapes of the text.
fn unescaped_forms(secret: &str) -> Vec<String> {
    let next = |form: &String| String::from_utf8(unescape(form.as_bytes())?).ok();
    std::iter::successors(Some(secret.to_owned()), next).take(MAX_ESCAPE_LEVELS + 1).collect()
}

/// The base64 characters that depend on `secret` alone, when `offset` other bytes are encoded before it.
fn base64_at(offset: usize, secret: &str) -> String {
    let bytes = " ".repeat(offset) + secret;
    let start = (offset * 8).div_ceil(6);
    let end = bytes.len() * 8 / 6;
    BASE64_STANDARD.encode(bytes)[start..end].to_owned()
}

/// Where `text` has secrets, in order. Secrets that overlap are one range.
pub fn find<'a>(patterns: impl Iterator<Item = &'a Pattern> + Clone, text: &str) -> Vec<Range<usize>> {
    find_escaped(patterns, text.as_bytes(), MAX_ESCAPE_LEVELS)
}

fn find_escaped<'a>(
    patterns: impl Iterator<Item = &'a Pattern> + Clone,
    text: &[u8],
    levels: usize,
) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if levels > 0
        && let Some(unescaped) = unescape(text)
    {
        found = find_escaped(patterns.clone(), &unescaped, levels - 1);
        map_to_source(text, &mut found);
    }
    for pattern in patterns {
        pattern.find(text, &mut found);
    }
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    found
}

impl Pattern {
    fn find(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        let mut searched = 0;
        while let Some(offset) = self.finder.find(&text[searched..]) {
            let start = searched + offset;
            let mut range = start..start + self.finder.needle().len();
            let (before, after) = (&text[..range.start], &text[range.end..]);
            let is_next_to =
                |test: fn(&u8) -> bool| before.last().is_some_and(test) || after.first().is_some_and(test);
            let is_match = match self.kind {
                Kind::Anywhere => true,
                Kind::Word => !is_next_to(u8::is_ascii_alphabetic) || ends_with_colour_code(before),
                Kind::Number => !is_next_to(u8::is_ascii_digit),
                Kind::Base64 => {
                    range.start -= before[searched..].iter().rev().take_while(|byte| is_base64(byte)).count();
                    range.end += after.iter().take_while(|byte| is_base64(byte)).count();
                    range.end += text[range.end..].iter().take_while(|&&byte| byte == b'=').count();
                    true
                }
            };
            searched = range.end;
            if is_match {
                found.push(range);
            }
        }
    }
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')
}

/// A terminal's colour code, such as `ESC[31m`, ends in a letter that belongs to no word.
fn ends_with_colour_code(text: &[u8]) -> bool {
    let Some(code) = text.strip_suffix(b"m") else { return false };
    let parameters = code.iter().rev().take_while(|&&byte| byte.is_ascii_digit() || byte == b';').count();
    code[..code.len() - parameters].ends_with(b"\x1b[")
}
