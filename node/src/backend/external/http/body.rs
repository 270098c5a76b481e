//! A value as the body of a request.

use std::borrow::Cow;

use base64::prelude::*;
use hivemesh_addon_sdk::Json;
use percent_encoding::percent_decode_str;

use super::Request;
use super::multipart::PartFormat;
use crate::backend::external::error::ArgumentError;
use crate::backend::external::values::{items, text};
use crate::net::percent_encoded;

/// How a value is written, the most useful first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Json,
    Form,
    Multipart,
    Text,
    /// Bytes, which a call gives in base64.
    Binary,
}

/// A media type without its parameters.
pub fn essence(media: &str) -> &str {
    media.split(';').next().unwrap_or_default().trim()
}

impl Format {
    pub fn of(media: &str) -> Self {
        if media == "application/json" {
            return Self::Json;
        }
        match &*essence(media).to_lowercase() {
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            media if media.ends_with("/json") || media.ends_with("+json") => Self::Json,
            media
                if media.starts_with("text/")
                    || ["xml", "yaml", "ndjson", "jsonl", "json-seq"]
                        .iter()
                        .any(|suffix| media.ends_with(suffix)) =>
            {
                Self::Text
            }
            _ => Self::Binary,
        }
    }
}

/// A field of a form: one pair, or one for each item of a list.
pub fn pairs(name: &str, value: &Json) -> Vec<String> {
    items(value)
        .iter()
        .map(|item| format!("{}={}", percent_encoded(name), percent_encoded(&text(item))))
        .collect()
}

/// The members of a form that are set.
pub fn fields(value: &Json) -> Result<Vec<(String, Json)>, ArgumentError> {
    let members = value.object().ok_or(ArgumentError::FormNotObject)?;
    Ok(members
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.into_owned(), value.clone()))
        .collect())
}

/// A file as `data:TYPE;name=NAME;base64,DATA`.
pub struct DataUrl<'a> {
    pub media: Option<&'a str>,
    pub name: Option<String>,
    pub base64: &'a str,
}

impl<'a> DataUrl<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (head, base64) = text.strip_prefix("data:")?.split_once(";base64,")?;
        let is_media =
            |piece: &&str| piece.contains('/') && piece.bytes().all(|byte| byte.is_ascii_graphic());
        let name = head.split(';').find_map(|piece| piece.strip_prefix("name="));
        Some(Self {
            media: head.split(';').next().filter(is_media),
            name: name.map(|name| percent_decode_str(name).decode_utf8_lossy().into_owned()),
            base64,
        })
    }
}

pub fn decoded(base64: &str) -> Result<Vec<u8>, ArgumentError> {
    BASE64_STANDARD.decode(base64).map_err(|_| ArgumentError::NotBase64)
}

impl Request {
    pub fn body(&mut self, media: &str, value: &Json) -> Result<(), ArgumentError> {
        let mut media = Cow::from(media);
        self.body = Some(match Format::of(&media) {
            Format::Json => value.clone().into_bytes(),
            Format::Form => {
                let pairs: Vec<_> =
                    fields(value)?.iter().flat_map(|(name, value)| pairs(name, value)).collect();
                pairs.join("&").into()
            }
            Format::Multipart => return self.multipart(&fields(value)?, |_| PartFormat::default()),
            Format::Text => text(value).into(),
            Format::Binary => {
                let text = text(value);
                let url = DataUrl::parse(&text);
                media = url.as_ref().and_then(|url| url.media).map_or(media, |own| own.to_owned().into());
                decoded(url.map_or(&text, |url| url.base64))?.into()
            }
        });
        self.header("content-type", &media)
    }
}
