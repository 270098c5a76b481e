//! An operation's body: its media type, and how each field of a form is written.

use std::collections::{HashMap, HashSet};

use hivemesh_addon_sdk::{Json, Object};

use super::document::Document;
use super::error::DescribeError;
use super::keywords::holds_bytes;
use super::outline::{self, COMPOSITIONS};
use super::style::{Style, Target};
use crate::backend::external::error::ArgumentError;
use crate::backend::external::http::Request;
use crate::backend::external::http::body::{self, Format};
use crate::backend::external::http::multipart::{PartFormat, PartKind};

const MAX_ALTERNATIVES: usize = 1000;

pub struct RequestBody {
    pub media: String,
    pub is_required: bool,
    /// By the fields of a form.
    parts: HashMap<String, PartFormat>,
    /// For the fields that the form does not declare.
    other_parts: PartFormat,
    /// The fields of a form that declare a style.
    styles: HashMap<String, Style>,
}

/// One entry of a `content`.
pub struct Content {
    pub media: String,
    pub declaration: Object,
}

impl Content {
    /// The media type that suits a tool best.
    pub fn best(document: &Document, owner: &Object) -> Result<Option<Self>, DescribeError> {
        let mut all = Vec::new();
        for (media, declaration) in document.resolved_at(owner, "content")?.iter() {
            let declaration = document.resolved(declaration)?;
            let is_bytes = || {
                let schema = document.resolved_at(&declaration, "schema").unwrap_or_default();
                schema.is_empty() || holds_bytes(&schema)
            };
            let media = match &*media {
                "*/*" | "application/*" | "application/*+json" if !is_bytes() => "application/json",
                "text/*" => "text/plain",
                range if range.contains('*') => "application/octet-stream",
                media => media,
            };
            all.push(Self { media: media.to_owned(), declaration });
        }
        // Within a format, plain `application/json` comes first.
        Ok(all
            .into_iter()
            .min_by_key(|content| (Format::of(&content.media), content.media != "application/json")))
    }
}

impl RequestBody {
    pub fn new(document: &Document, content: &Content, is_required: bool) -> Result<Self, DescribeError> {
        let format = Format::of(&content.media);
        if format == Format::Binary && content.media.starts_with("multipart/") {
            return Err(DescribeError::UnsupportedBody(content.media.clone()));
        }
        let mut body = Self {
            media: content.media.clone(),
            is_required,
            parts: HashMap::new(),
            other_parts: PartFormat::default(),
            styles: HashMap::new(),
        };
        let encodings = document.resolved_at(&content.declaration, "encoding")?;
        if format == Format::Multipart {
            let schema = content.declaration.get("schema").and_then(Json::object).unwrap_or_default();
            for form in alternatives(document, schema) {
                body.add_fields(document, &form, &encodings)?;
            }
        }
        for (name, encoding) in encodings.iter() {
            body.add_encoding(name.into_owned(), &document.resolved(encoding)?, format)?;
        }
        Ok(body)
    }

    fn add_fields(
        &mut self,
        document: &Document,
        form: &Object,
        encodings: &Object,
    ) -> Result<(), DescribeError> {
        for (name, field) in outline::properties(document, form)?.iter() {
            let encoding = document.resolved_at(encodings, &name)?;
            let is_sent_as_bytes =
                encoding.string("contentType").is_some_and(|media| Format::of(&media) == Format::Binary);
            let format = part_format(document, field.object().unwrap_or_default(), is_sent_as_bytes);
            let known = self.parts.entry(name.into_owned()).or_default();
            if known.kind == PartKind::Field {
                *known = format;
            }
        }
        if let Some(others) = form.get("additionalProperties").and_then(Json::object) {
            self.other_parts = part_format(document, others, false);
        }
        Ok(())
    }

    fn add_encoding(&mut self, name: String, encoding: &Object, format: Format) -> Result<(), DescribeError> {
        let has_style = ["style", "explode", "allowReserved"].iter().any(|key| encoding.get(key).is_some());
        if has_style && self.part(&name).kind == PartKind::Field {
            let target = if format == Format::Multipart { Target::Multipart } else { Target::Query };
            self.styles.insert(name, Style::of(encoding, target)?);
        } else if let Some(media_types) = encoding.string("contentType") {
            self.parts.entry(name).or_default().media = concrete(&media_types);
        }
        Ok(())
    }

    fn part(&self, name: &str) -> &PartFormat {
        self.parts.get(name).unwrap_or(&self.other_parts)
    }

    /// Tells the caller how to give the form's files, if it has any.
    pub fn advice(&self) -> Option<&'static str> {
        let has_files =
            self.parts.values().chain([&self.other_parts]).any(|part| part.kind != PartKind::Field);
        has_files.then_some("Give each file as data:TYPE;name=NAME;base64,DATA")
    }

    pub fn write(&self, value: &Json, request: &mut Request) -> Result<(), ArgumentError> {
        match Format::of(&self.media) {
            Format::Form => {
                let form = match value.string() {
                    Some(encoded) => encoded.into_owned(),
                    None => self.pairs(value)?.join("&"),
                };
                request.body = Some(form.into());
                request.header("content-type", &self.media)
            }
            Format::Multipart => {
                let mut fields = Vec::new();
                for (name, value) in body::fields(value)? {
                    match self.styles.get(&name) {
                        Some(style) => fields.extend(
                            style
                                .fields(&name, &value)
                                .into_iter()
                                .map(|(name, text)| (name, Json::of(&text))),
                        ),
                        None => fields.push((name, value)),
                    }
                }
                request.multipart(&fields, |name| self.part(name).clone())
            }
            _ => request.body(&self.media, value),
        }
    }

    /// The encoded `name=value` pairs of a form.
    pub fn pairs(&self, value: &Json) -> Result<Vec<String>, ArgumentError> {
        let mut pairs = Vec::new();
        for (name, value) in body::fields(value)? {
            let media = self.parts.get(&name).and_then(|part| part.media.as_deref());
            pairs.extend(match self.styles.get(&name) {
                Some(style) => style.pairs(&name, &value),
                None if media.map(Format::of) == Some(Format::Json) => {
                    body::pairs(&name, &Json::of(&value.to_string()))
                }
                None => body::pairs(&name, &value),
            });
        }
        Ok(pairs)
    }
}

/// The first of a list of media types that is not a range.
fn concrete(media_types: &str) -> Option<String> {
    let is_concrete = |media: &&str| !media.contains('*') && !media.contains(char::is_control);
    media_types.split(',').map(str::trim).find(is_concrete).map(String::from)
}

/// A schema, with all that it refers to, is composed of, or is a list of.
fn alternatives(document: &Document, schema: Object) -> Vec<Object> {
    let mut found = Vec::new();
    let mut pending = vec![schema];
    let mut seen = HashSet::new();
    while let Some(schema) = pending.pop()
        && found.len() < MAX_ALTERNATIVES
    {
        if let Some(reference) = schema.string("$ref")
            && seen.insert(reference.to_string())
        {
            pending.extend(document.at(&reference).ok().and_then(|target| target.object()));
        }
        pending.extend(COMPOSITIONS.iter().flat_map(|key| outline::branches(&schema, key)));
        pending.extend(schema.get("items").and_then(Json::object));
        found.push(schema);
    }
    found
}

/// `is_sent_as_bytes` says that the field's `encoding` has a binary media type.
fn part_format(document: &Document, field: Object, is_sent_as_bytes: bool) -> PartFormat {
    let alternatives = alternatives(document, field);
    let media_of = |schema: &Object| concrete(&schema.string("contentMediaType")?);
    let bytes = alternatives.iter().find(|schema| holds_bytes(schema));
    if bytes.is_some() || is_sent_as_bytes {
        let is_text = |schema: &Object| {
            schema.string("type").is_some_and(|kind| kind == "string") && !holds_bytes(schema)
        };
        let kind =
            if alternatives.iter().any(is_text) { PartKind::FileOrField } else { PartKind::BinaryFile };
        return PartFormat { kind, media: bytes.and_then(media_of) };
    }
    let media =
        alternatives.iter().filter(|schema| schema.get("contentEncoding").is_none()).find_map(media_of);
    let is_text_file = media.as_deref().map(Format::of) == Some(Format::Text);
    PartFormat { kind: if is_text_file { PartKind::TextFile } else { PartKind::Field }, media }
}
