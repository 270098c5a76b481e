//! YAML as JSON text, with no tree in between. A number keeps its digits.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Tag};
use hivemesh_addon_sdk::{Json, Object};

use super::scalar::is_json_number;

/// For all that anchors, aliases and merges copy, which a small file could multiply without end.
const MAX_COPIED_BYTES: usize = 64 << 20;
const MERGE_KEY: &str = "<<";
/// The id of the anchor of a node that has none.
const NO_ANCHOR: usize = 0;

#[derive(Debug, thiserror::Error)]
pub enum YamlError {
    #[error(transparent)]
    Syntax(#[from] ScanError),
    #[error("{problem} at line {line}")]
    NotJson { problem: Problem, line: usize },
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("a second YAML document begins")]
    SecondDocument,
    #[error("a key is not a text")]
    ComplexKey,
    #[error("an alias is inside its own anchor")]
    RecursiveAlias,
    #[error("its aliases stand for more than {} MiB", MAX_COPIED_BYTES >> 20)]
    TooManyAliases,
    #[error("`<<` is given what is not a mapping")]
    MergeOfScalar,
}

pub fn to_json(text: &str) -> Result<Vec<u8>, YamlError> {
    let mut writer = JsonWriter { out: Vec::with_capacity(text.len() / 2), ..JsonWriter::default() };
    for event in Parser::new_from_str(text) {
        let (event, span) = event?;
        writer.add(event).map_err(|problem| YamlError::NotJson { problem, line: span.start.line() })?;
    }
    Ok(if writer.out.is_empty() { b"null".to_vec() } else { writer.out })
}

#[derive(Default)]
struct JsonWriter {
    out: Vec<u8>,
    /// The collections that have begun and not ended, outermost first.
    open: Vec<Collection>,
    anchors: HashMap<usize, Vec<u8>>,
    copied_bytes: usize,
}

struct Collection {
    is_mapping: bool,
    /// Where it begins in the output.
    start: usize,
    anchor: usize,
    /// In a mapping, keys and values both count.
    children: usize,
    has_merge_key: bool,
    /// It is the list of a schema's `enum`.
    is_enum: bool,
}

impl JsonWriter {
    fn add(&mut self, event: Event) -> Result<(), Problem> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_plain =
                    matches!(style, ScalarStyle::Plain { .. }) && !tag.as_deref().is_some_and(is_string_tag);
                self.scalar(&value, is_plain, anchor_id)
            }
            Event::Alias { anchor_id, .. } => self.alias(anchor_id),
            Event::MappingStart { anchor_id, .. } => self.begin_collection(true, anchor_id),
            Event::SequenceStart { anchor_id, .. } => self.begin_collection(false, anchor_id),
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => self.end_collection(),
            _ => Ok(()),
        }
    }

    /// Writes the punctuation before a node. Returns whether the node is a key.
    fn begin_node(&mut self) -> Result<bool, Problem> {
        let Some(parent) = self.open.last_mut() else {
            return if self.out.is_empty() { Ok(false) } else { Err(Problem::SecondDocument) };
        };
        let is_value = parent.is_mapping && !parent.children.is_multiple_of(2);
        if parent.children > 0 {
            self.out.push(if is_value { b':' } else { b',' });
        }
        parent.children += 1;
        Ok(parent.is_mapping && !is_value)
    }

    fn scalar(&mut self, text: &str, is_plain: bool, anchor: usize) -> Result<(), Problem> {
        let is_choice = self.open.last().is_some_and(|parent| parent.is_enum);
        let literal = if is_plain { literal(text, is_choice) } else { None };
        let is_empty_document = self.open.is_empty() && literal == Some("null");
        if is_empty_document {
            return Ok(());
        }
        let is_key = self.begin_node()?;
        let start = self.out.len();
        match literal {
            Some(literal) if !is_key => self.out.extend_from_slice(literal.as_bytes()),
            _ => serde_json::to_writer(&mut self.out, text).expect("a string has a JSON form"),
        }
        if is_key
            && is_plain
            && text == MERGE_KEY
            && let Some(mapping) = self.open.last_mut()
        {
            mapping.has_merge_key = true;
        }
        self.remember(anchor, start)
    }

    fn alias(&mut self, anchor: usize) -> Result<(), Problem> {
        let is_key = self.begin_node()?;
        let node = self.anchors.get(&anchor).ok_or(Problem::RecursiveAlias)?;
        match node.first() {
            Some(b'{' | b'[') if is_key => return Err(Problem::ComplexKey),
            Some(first) if is_key && *first != b'"' => self.out.extend([b"\"", &node[..], b"\""].concat()),
            _ => self.out.extend_from_slice(node),
        }
        self.count_copy(node.len())
    }

    fn begin_collection(&mut self, is_mapping: bool, anchor: usize) -> Result<(), Problem> {
        if self.begin_node()? {
            return Err(Problem::ComplexKey);
        }
        let start = self.out.len();
        let is_enum = !is_mapping && self.out.ends_with(br#""enum":"#);
        self.open.push(Collection { is_mapping, start, anchor, children: 0, has_merge_key: false, is_enum });
        self.out.push(if is_mapping { b'{' } else { b'[' });
        Ok(())
    }

    fn end_collection(&mut self) -> Result<(), Problem> {
        let collection = self.open.pop().expect("the parser ends only what has begun");
        self.out.push(if collection.is_mapping { b'}' } else { b']' });
        if collection.has_merge_key {
            let mapping = self.out.split_off(collection.start);
            self.count_copy(mapping.len())?;
            merged(&Object::from_text(&mapping.into()).expect("this writer wrote it"))?.write(&mut self.out);
        }
        self.remember(collection.anchor, collection.start)
    }

    /// Keeps the output from `start` on for the aliases of `anchor`.
    fn remember(&mut self, anchor: usize, start: usize) -> Result<(), Problem> {
        if anchor == NO_ANCHOR {
            return Ok(());
        }
        self.anchors.insert(anchor, self.out[start..].to_vec());
        self.count_copy(self.out.len() - start)
    }

    fn count_copy(&mut self, bytes: usize) -> Result<(), Problem> {
        self.copied_bytes += bytes;
        if self.copied_bytes > MAX_COPIED_BYTES { Err(Problem::TooManyAliases) } else { Ok(()) }
    }
}

fn is_string_tag(tag: &Tag) -> bool {
    tag.is_yaml_core_schema_tag("str")
}

/// The JSON of a plain scalar that is not a text. A number that JSON would spell otherwise, such as `007`, stays a
/// text, and the type of its schema says what it is. So do `True` and `NULL` among the choices of an `enum`.
fn literal(text: &str, is_choice: bool) -> Option<&str> {
    match text {
        "" | "~" => Some("null"),
        "null" | "true" | "false" => Some(text),
        "Null" | "NULL" if !is_choice => Some("null"),
        "True" | "TRUE" if !is_choice => Some("true"),
        "False" | "FALSE" if !is_choice => Some("false"),
        number if is_json_number(number) => Some(number),
        _ => None,
    }
}

/// A mapping's own members, and then those of what its `<<` names. Of each key, the first counts.
fn merged(mapping: &Object) -> Result<Object, Problem> {
    let mut sources = vec![mapping.clone()];
    for (_, value) in mapping.iter().filter(|(key, _)| key == MERGE_KEY) {
        for source in value.array().unwrap_or_else(|| vec![value.clone()]) {
            sources.push(source.object().ok_or(Problem::MergeOfScalar)?);
        }
    }
    let mut seen = HashSet::from([MERGE_KEY.into()]);
    let members = sources.iter().flat_map(Object::iter).filter(|(key, _)| seen.insert(key.clone()));
    Ok(members.map(|(key, value)| (key.into_owned(), Json::clone(value))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(yaml: &str) -> String {
        to_json(yaml).map_or_else(|error| error.to_string(), |json| String::from_utf8(json).unwrap())
    }

    #[test]
    fn scalars_keep_their_text() {
        assert_eq!(
            json(
                "200: [1.10, -9223372036854776000, 007, 1e999, NO, True, ~, '1', !!str 2, 2020-01-01]\n---\n"
            ),
            r#"{"200":[1.10,-9223372036854776000,"007","1e999","NO",true,null,"1","2","2020-01-01"]}"#
        );
    }

    #[test]
    fn aliases_and_merges_are_expanded() {
        assert_eq!(
            json("a: &a {x: 1, y: &k z}\nb: {x: 2, <<: [*a, {w: 3, y: 4}]}\n*k : *a"),
            r#"{"a":{"x":1,"y":"z"},"b":{"x":2,"y":"z","w":3},"z":{"x":1,"y":"z"}}"#
        );
    }

    #[test]
    fn what_json_cannot_hold_is_refused_with_its_line() {
        assert_eq!(json("a: 1\n---\nb: 2"), "a second YAML document begins at line 3");
        assert_eq!(json("a: 1\n[b]: 2"), "a key is not a text at line 2");
        assert_eq!(json("a: &a\n  - *a"), "an alias is inside its own anchor at line 2");
    }
}
