//! Facts about a JSON text that take no parsing: its strings, its depth, and how many values it has.

use std::ops::Range;

pub enum Token {
    /// A key or a string value, with its quotes.
    String(Range<usize>),
    /// Any byte outside a string.
    Byte(u8),
}

pub fn tokens(text: &[u8]) -> impl Iterator<Item = Token> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at;
        let byte = *text.get(start)?;
        if byte == b'"' {
            at = end_of_string(text, start + 1);
            Some(Token::String(start..at))
        } else {
            at += 1;
            Some(Token::Byte(byte))
        }
    })
}

fn end_of_string(text: &[u8], mut at: usize) -> usize {
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if text[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    text.len()
}

/// Whether arrays and objects nest more than `limit` deep in `text`.
pub fn is_deeper_than(text: &[u8], limit: usize) -> bool {
    // Most messages have too few brackets to matter, and counting those is far quicker than following strings.
    if memchr::memchr2_iter(b'[', b'{', text).nth(limit).is_none() {
        return false;
    }
    let mut depth = 0_usize;
    for token in tokens(text) {
        match token {
            Token::Byte(b'[' | b'{') if depth == limit => return true,
            Token::Byte(b'[' | b'{') => depth += 1,
            Token::Byte(b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// How often any of `punctuation` occurs outside strings.
pub fn count(text: &[u8], punctuation: &[u8]) -> usize {
    tokens(text).filter(|token| matches!(token, Token::Byte(byte) if punctuation.contains(byte))).count()
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::{Value, json};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn brackets_in_strings_do_not_count(depth in 0..8usize, text in r#"[\[\]{}"\\a]{0,12}"#) {
            let wrap = |inner: Value, level| if level % 2 == 0 { json!([text, inner]) } else { json!({&text: inner}) };
            let message = (0..depth).fold(json!(text), wrap).to_string();
            prop_assert_eq!(super::is_deeper_than(message.as_bytes(), 4), depth > 4);
            prop_assert_eq!(super::count(message.as_bytes(), b"[{"), depth);
        }
    }
}
