//! Undoes one level of the escapes of JSON, URLs, forms and HTML, and maps places in the result back to the text.

use std::ops::Range;

const ENTITIES: &[(&str, char)] =
    &[("&amp;", '&'), ("&lt;", '<'), ("&gt;", '>'), ("&quot;", '"'), ("&apos;", '\'')];
/// The length of `&#x10FFFF;`.
const MAX_ENTITY_BYTES: usize = 10;

/// What an escape stands for.
enum Unescaped {
    Byte(u8),
    Char(char),
}

impl Unescaped {
    fn size(&self) -> usize {
        match self {
            Self::Byte(_) => 1,
            Self::Char(character) => character.len_utf8(),
        }
    }
}

/// `None` if `text` has no escapes.
pub fn unescape(text: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    let mut end = 0;
    for (range, unescaped) in escapes(text) {
        plain.extend_from_slice(&text[end..range.start]);
        match unescaped {
            Unescaped::Byte(byte) => plain.push(byte),
            Unescaped::Char(character) => plain.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
        end = range.end;
    }
    if end == 0 {
        return None;
    }
    plain.extend_from_slice(&text[end..]);
    Some(plain)
}

/// Turns ranges of `unescape(text)` into ranges of `text`. They must be in order, and must not overlap.
pub fn map_to_source(text: &[u8], ranges: &mut [Range<usize>]) {
    let mut escapes = escapes(text).peekable();
    let mut removed_bytes = 0;
    for place in ranges.iter_mut().flat_map(|range| [&mut range.start, &mut range.end]) {
        while let Some((range, unescaped)) =
            escapes.next_if(|(range, _)| range.start < *place + removed_bytes)
        {
            removed_bytes += range.len() - unescaped.size();
        }
        *place += removed_bytes;
    }
}

fn escapes(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Unescaped)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        while at < text.len() {
            let start = at;
            let escape = match text[start] {
                b'\\' => backslash_escape(&text[start..]),
                b'%' => hex(text, start + 1..start + 3).map(|byte| (3, Unescaped::Byte(byte as u8))),
                b'&' => entity(&text[start..]),
                b'+' => Some((1, Unescaped::Byte(b' '))),
                _ => None,
            };
            if let Some((length, unescaped)) = escape {
                at += length;
                return Some((start..at, unescaped));
            }
            at += 1;
        }
        None
    })
}

/// The length and the meaning of the escape that `text` starts with.
fn backslash_escape(text: &[u8]) -> Option<(usize, Unescaped)> {
    let byte = match *text.get(1)? {
        b'u' => return unicode_escape(text),
        b'x' => return Some((4, Unescaped::Byte(hex(text, 2..4)? as u8))),
        b'b' => 0x08,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        byte if byte.is_ascii_punctuation() => byte,
        _ => return None,
    };
    Some((2, Unescaped::Byte(byte)))
}

fn unicode_escape(text: &[u8]) -> Option<(usize, Unescaped)> {
    let first = hex(text, 2..6)?;
    if let Some(character) = char::from_u32(first.into()) {
        return Some((6, Unescaped::Char(character)));
    }
    if text.get(6..8)? != b"\\u" {
        return None;
    }
    let character = char::decode_utf16([first, hex(text, 8..12)?]).next()?.ok()?;
    Some((12, Unescaped::Char(character)))
}

fn entity(text: &[u8]) -> Option<(usize, Unescaped)> {
    let length = text.iter().take(MAX_ENTITY_BYTES).position(|&byte| byte == b';')? + 1;
    let entity = str::from_utf8(&text[..length]).ok()?;
    if let Some(&(_, character)) = ENTITIES.iter().find(|(name, _)| *name == entity) {
        return Some((length, Unescaped::Char(character)));
    }
    let number = entity.strip_prefix("&#")?.strip_suffix(';')?;
    let code = match number.strip_prefix(['x', 'X']) {
        Some(digits) => u32::from_str_radix(digits, 16).ok()?,
        None => number.parse().ok()?,
    };
    Some((length, Unescaped::Char(char::from_u32(code)?)))
}

/// The number that up to four hexadecimal digits spell.
fn hex(text: &[u8], digits: Range<usize>) -> Option<u16> {
    let mut number = 0;
    for &digit in text.get(digits)? {
        number = number * 16 + char::from(digit).to_digit(16)? as u16;
    }
    Some(number)
}
