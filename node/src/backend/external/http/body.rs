//! A value as the body of a request.

use std::collections::HashMap;

use base64::prelude::*;
use hivemesh_addon_sdk::Json;

use super::Request;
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

pub fn decoded(base64: &str) -> Result<Vec<u8>, ArgumentError> {
    BASE64_STANDARD.decode(base64).map_err(|_| ArgumentError::NotBase64)
}

impl Request {
    pub fn body(&mut self, media: &str, value: &Json) -> Result<(), ArgumentError> {
        self.body = Some(match Format::of(media) {
            Format::Json => value.clone().into_bytes(),
            Format::Form => {
                let pairs: Vec<_> =
                    fields(value)?.iter().flat_map(|(name, value)| pairs(name, value)).collect();
                pairs.join("&").into()
            }
            Format::Multipart => return self.multipart(&fields(value)?, &HashMap::new()),
            Format::Text => text(value).into(),
            Format::Binary => decoded(&text(value))?.into(),
        });
        self.header("content-type", media)
    }
}
