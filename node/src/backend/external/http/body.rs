//! A value as the body of a request.

use base64::prelude::*;
use hivemesh_addon_sdk::Json;

use super::Request;
use crate::backend::external::error::ArgumentError;
use crate::backend::external::values::{items, text};
use crate::net::percent_encoded;
use crate::private::nonce;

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
        match &*essence(media).to_lowercase() {
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            media if media.ends_with("/json") || media.ends_with("+json") => Self::Json,
            media
                if media.starts_with("text/")
                    || ["xml", "yaml", "ndjson"].iter().any(|suffix| media.ends_with(suffix)) =>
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

fn decoded(value: &Json) -> Result<Vec<u8>, ArgumentError> {
    BASE64_STANDARD.decode(text(value)).map_err(|_| ArgumentError::NotBase64)
}

impl Request {
    /// `files` are the fields of a multipart form that hold bytes.
    pub fn body(&mut self, media: &str, value: &Json, files: &[String]) -> Result<(), ArgumentError> {
        self.header("content-type", media)?;
        self.body = Some(match Format::of(media) {
            Format::Json => value.as_bytes().to_vec(),
            Format::Form => {
                let pairs: Vec<_> =
                    fields(value)?.iter().flat_map(|(name, value)| pairs(name, value)).collect();
                pairs.join("&").into()
            }
            Format::Multipart => self.multipart(value, files)?,
            Format::Text => text(value).into(),
            Format::Binary => decoded(value)?,
        });
        Ok(())
    }

    fn multipart(&mut self, value: &Json, files: &[String]) -> Result<Vec<u8>, ArgumentError> {
        // A caller who could guess it could add parts.
        let boundary = format!("{:032x}", nonce());
        let mut body = Vec::new();
        self.header("content-type", &format!("multipart/form-data; boundary={boundary}"))?;
        for (name, value) in fields(value)? {
            let quoted =
                name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A").replace('\\', "%5C");
            for item in items(&value) {
                let mut head = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{quoted}\"");
                let content = if files.contains(&name) {
                    head += &format!("; filename=\"{quoted}\"\r\nContent-Type: application/octet-stream");
                    decoded(&item)?
                } else {
                    if item.is_object() {
                        head += "\r\nContent-Type: application/json";
                    }
                    text(&item).into_bytes()
                };
                body.extend([head.as_bytes(), b"\r\n\r\n", &content, b"\r\n"].concat());
            }
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        Ok(body)
    }
}
