//! How deep a JSON text nests, without parsing it.

/// Whether arrays and objects nest more than `limit` deep in `text`.
pub fn exceeds(text: &[u8], limit: usize) -> bool {
    // Most messages have too few brackets to matter, and counting those is far quicker than following strings.
    if memchr::memchr2_iter(b'[', b'{', text).nth(limit).is_none() {
        return false;
    }
    let (mut depth, mut at) = (0_usize, 0);
    while let Some(byte) = text.get(at) {
        at += 1;
        match byte {
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => at = end_of_string(text, at),
            _ => {}
        }
    }
    false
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
            prop_assert_eq!(super::exceeds(message.as_bytes(), 4), depth > 4);
        }
    }
}
