//! JSON that stays text, so that big numbers, member order and unknown fields survive every hop.
//! Values share the buffer that they were parsed from.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// The text of one valid JSON value. Cloning it copies nothing.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(Bytes);

impl Json {
    /// `{}`.
    pub const EMPTY_OBJECT: Self = Self::from_static("{}");

    /// Checks that `text` is one JSON value.
    pub fn from_text(text: impl Into<Bytes>) -> serde_json::Result<Self> {
        let text = text.into();
        Ok(Self::within(&text, serde_json::from_slice(&text)?))
    }

    /// A value that was borrowed from `buffer`.
    ///
    /// # Panics
    /// If `value` does not lie in `buffer`.
    pub fn within(buffer: &Bytes, value: &RawValue) -> Self {
        Self(buffer.slice_ref(value.get().as_bytes()))
    }

    /// Serializes `value`.
    ///
    /// # Panics
    /// If `value` has no JSON form, such as a map whose keys are not strings.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self::try_of(value).expect("the value has a JSON form")
    }

    /// Like [`Json::of`], and quicker.
    #[doc(hidden)]
    pub fn of_str(text: &str) -> Self {
        let mut json = Vec::with_capacity(text.len() + 2);
        write_string(text, &mut json);
        Self(json.into())
    }

    /// `text` must be one JSON value. It is not checked.
    #[doc(hidden)]
    pub const fn from_static(text: &'static str) -> Self {
        Self(Bytes::from_static(text.as_bytes()))
    }

    /// Serializes `value`, if it has a JSON form.
    pub fn try_of(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Self> {
        Ok(Self(serde_json::to_vec(value)?.into()))
    }

    /// An array of `items`.
    pub fn array_of<'a>(items: impl IntoIterator<Item = &'a Self>) -> Self {
        let items: Vec<_> = items.into_iter().collect();
        let mut text = Vec::with_capacity(items.iter().map(|item| item.0.len() + 1).sum::<usize>() + 2);
        text.push(b'[');
        for item in items {
            if text.len() > 1 {
                text.push(b',');
            }
            text.extend_from_slice(&item.0);
        }
        text.push(b']');
        Self(text.into())
    }

    /// Deserializes the value.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.0)
    }

    /// The members, if this is an object.
    pub fn object(&self) -> Option<Object> {
        match self.as_bytes() {
            b"{}" => Some(Object::new()),
            [b'{', ..] => Object::from_text(&self.0).ok(),
            _ => None,
        }
    }

    /// The elements, if this is an array.
    pub fn array(&self) -> Option<Vec<Self>> {
        let elements: Vec<&RawValue> = self.parse().ok()?;
        Some(elements.into_iter().map(|element| Self::within(&self.0, element)).collect())
    }

    /// The content, if this is a string. Half of a surrogate pair reads as U+FFFD.
    pub fn string(&self) -> Option<Cow<'_, str>> {
        let [b'"', content @ .., b'"'] = self.as_bytes() else { return None };
        if !content.contains(&b'\\') {
            return str::from_utf8(content).ok().map(Cow::Borrowed);
        }

        self.parse().or_else(|_| self.well_formed().parse()).ok().map(Cow::Owned)
    }

    /// This value with U+FFFD for each half of a surrogate pair that stands alone. JSON allows those, and
    /// JavaScript writes one when it cuts a text inside an emoji, but no Rust string can hold one.
    #[must_use]
    pub fn well_formed(&self) -> Self {
        Self(replace_lone_surrogates(&self.0).unwrap_or_else(|| self.0.clone()))
    }

    /// This value, which keeps `guard` alive for as long as any part of its text is.
    #[doc(hidden)]
    #[must_use]
    pub fn guarded(self, guard: impl Send + 'static) -> Self {
        Self(guarded_bytes(self.0, guard))
    }

    /// Whether this is an object.
    pub fn is_object(&self) -> bool {
        self.0.starts_with(b"{")
    }

    /// Whether this is `null`.
    pub fn is_null(&self) -> bool {
        self.0 == "null"
    }

    /// The text.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The text.
    pub fn into_bytes(self) -> Bytes {
        self.0
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::of(&value)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parse::<&RawValue>().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Ok(Self(text.into_string().into()))
    }
}

/// A JSON object, split into members whose values are still text. Of a repeated key, the last counts.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Object(Vec<(Bytes, Json)>);

impl Object {
    /// An object with no members.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Checks and splits `text` in one pass.
    pub fn from_text(text: &Bytes) -> serde_json::Result<Self> {
        match serde_json::from_slice::<Members>(text) {
            Ok(members) => Ok(members.within(text)),
            Err(error) => Self::from_text(&replace_lone_surrogates(text).ok_or(error)?),
        }
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The value of `key`, if it is a string.
    pub fn string(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.string()
    }

    /// Removes `key`, with any repeats, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let first = self.0.iter().position(|(name, _)| name == key)?;
        self.0.extract_if(first.., |(name, _)| name == key).last().map(|(_, value)| value)
    }

    /// Sets `key`. A key that is already there keeps its place.
    pub fn set(&mut self, key: impl Into<Bytes>, value: impl Into<Json>) {
        let (key, value) = (key.into(), value.into());
        match self.0.iter_mut().rfind(|(name, _)| *name == key) {
            Some(member) => member.1 = value,
            None => self.0.push((key, value)),
        }
    }

    /// This object with `key` set.
    #[must_use]
    pub fn with(mut self, key: impl Into<Bytes>, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    /// The values, in order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Json> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Cow<'_, str>, &Json)> {
        self.0.iter().map(|(key, value)| (String::from_utf8_lossy(key), value))
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// About how many bytes the text takes.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.0.len() + 4).sum::<usize>() + 2
    }

    /// Appends the text to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_with(out, |value, out| out.extend_from_slice(&value.0));
    }

    /// Appends the text to `out`, and leaves each value to `write_value`.
    #[doc(hidden)]
    pub fn write_with(&self, out: &mut Vec<u8>, mut write_value: impl FnMut(&Json, &mut Vec<u8>)) {
        out.push(b'{');
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if is_plain(key) {
                write_quoted(key, out);
            } else {
                write_string(&String::from_utf8_lossy(key), out);
            }
            out.push(b':');
            write_value(value, out);
        }
        out.push(b'}');
    }

    /// The whole object as one value.
    pub fn to_json(&self) -> Json {
        let mut text = Vec::with_capacity(self.size());
        self.write(&mut text);
        Json(text.into())
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        object.to_json()
    }
}

impl<K: Into<Bytes>> FromIterator<(K, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (K, Json)>>(members: I) -> Self {
        Self(members.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}

/// A borrowed [`Object`], for splitting a nested object in the same pass as the message around it.
pub struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl Members<'_> {
    /// The members, sharing the `buffer` that they were borrowed from.
    pub fn within(self, buffer: &Bytes) -> Object {
        let key = |text: Text| match text.0 {
            Cow::Borrowed(key) => buffer.slice_ref(key.as_bytes()),
            Cow::Owned(key) => key.into(),
        };
        self.0.into_iter().map(|(name, value)| (key(name), Json::within(buffer, value))).collect()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect;

        impl<'de> Visitor<'de> for Collect {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
            }
        }

        deserializer.deserialize_map(Collect)
    }
}

/// Appends `text` to `out` as a JSON string.
#[doc(hidden)]
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    if is_plain(text.as_bytes()) {
        write_quoted(text.as_bytes(), out);
    } else {
        serde_json::to_writer(out, text).expect("a string has a JSON form");
    }
}

/// Whether `text` is ASCII that needs no escapes, as most names are.
fn is_plain(text: &[u8]) -> bool {
    text.iter().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\'))
}

fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
}

/// `bytes`, which keep `guard` alive for as long as any part of them is.
#[doc(hidden)]
pub fn guarded_bytes(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Guarded<G> {
        bytes: Bytes,
        _guard: G,
    }

    impl<G> AsRef<[u8]> for Guarded<G> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Guarded { bytes, _guard: guard })
}

/// `None` if `text` has no `\uD800` to `\uDFFF` outside a pair.
fn replace_lone_surrogates(text: &[u8]) -> Option<Bytes> {
    const ESCAPE: usize = r"\uXXXX".len();
    let code_unit = |at: usize| {
        let digits = text.get(at..at + ESCAPE)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut copy: Option<Vec<u8>> = None;
    let mut pair_end = 0;
    for at in memchr::memmem::find_iter(text, br"\u") {
        let Some(unit @ 0xD800..=0xDFFF) = code_unit(at) else { continue };
        let backslashes_before = text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count();
        if at < pair_end || backslashes_before % 2 == 1 {
            continue;
        }
        if unit < 0xDC00 && matches!(code_unit(at + ESCAPE), Some(0xDC00..=0xDFFF)) {
            pair_end = at + 2 * ESCAPE;
        } else {
            copy.get_or_insert_with(|| text.to_vec())[at..at + ESCAPE].copy_from_slice(br"\ufffd");
        }
    }
    copy.map(Bytes::from)
}

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splitting_and_writing_keeps_numbers_order_and_escapes() {
        let text = r#"{"z":123456789012345678901234567890,"a\"b":1.50,"n":{"x": 1e400},"s":"\u00e9"}"#;
        assert_eq!(Object::from_text(&text.into()).unwrap().to_json().to_string(), text);
    }

    #[test]
    fn a_repeated_key_cannot_be_smuggled_past_remove() {
        let mut object = Object::from_text(&r#"{"name":"a","k":1,"n\u0061me":"b"}"#.into()).unwrap();
        assert_eq!(object.remove("name"), Some(Json::of("b")));
        assert_eq!(object.to_json().to_string(), r#"{"k":1}"#);
    }

    #[test]
    fn half_a_surrogate_pair_reads_as_the_replacement_character() {
        let object = Object::from_text(&r#"{"\udf89":"\ud83c \ud83c\udf89 \\ud83c"}"#.into()).unwrap();
        assert_eq!(object.string("\u{fffd}").unwrap(), "\u{fffd} 🎉 \\ud83c");
    }

    #[test]
    fn a_string_is_written_as_serde_writes_it_and_reads_back() {
        for text in ["", "plain", "a\"b", "a\\b", "line\n", "\u{7f}", "café"] {
            assert_eq!(Json::of_str(text), Json::of(text));
            assert_eq!(Json::of_str(text).string().unwrap(), text);
        }
    }

    #[test]
    fn only_one_whole_value_is_json() {
        assert!(Json::from_text(" {} \n").unwrap().is_object());
        for text in [&b"{} {}"[..], b"", b"{\"a\":", b"\"\xff\""] {
            assert!(Json::from_text(text).is_err());
        }
    }
}
