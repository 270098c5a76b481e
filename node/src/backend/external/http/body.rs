//! A value as the body of a request.

use base64::prelude::*;
use hivemesh_addon_sdk::Json;

use super::Request;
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
        match &*essence(media).to_lowercase() {
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            media if media.ends_with("/json") || media.ends_with("+json") => Self::Json,
            media
                if media.starts_with("text/")
                    || ["xml", "yaml", "ndjson"].iter().any(|it| media.ends_with(it)) =>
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
pub fn fields(value: &Json) -> Result<Vec<(String, Json)>, String> {
    let members = value.object().ok_or("the body of a form must be an object")?;
    Ok(members
        .iter()
        .filter(|(_, it)| !it.is_null())
        .map(|(name, it)| (name.into_owned(), it.clone()))
        .collect())
}

fn decoded(value: &Json) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(text(value)).map_err(|_| "a file must be given in base64".to_owned())
}

impl Request {
    /// `files` are the fields of a multipart form that hold bytes.
    pub fn body(&mut self, media: &str, value: &Json, files: &[String]) -> Result<(), String> {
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

    fn multipart(&mut self, value: &Json, files: &[String]) -> Result<Vec<u8>, String> {
        let mut random = [0; 18];
        // A caller who could guess it could add parts.
        aws_lc_rs::rand::fill(&mut random).map_err(|_| "the system has no random numbers")?;
        let (boundary, mut body) = (BASE64_URL_SAFE.encode(random), Vec::new());
        self.header("content-type", &format!("multipart/form-data; boundary={boundary}"))?;
        for (name, value) in fields(value)? {
            let quoted =
                name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A").replace('\\', "%5C");
            for item in items(&value) {
                let (more, content) = match files.contains(&name) {
                    true => (
                        format!("; filename=\"{quoted}\"\r\nContent-Type: application/octet-stream"),
                        decoded(&item)?,
                    ),
                    false if item.is_object() => {
                        ("\r\nContent-Type: application/json".to_owned(), text(&item).into())
                    }
                    false => (String::new(), text(&item).into()),
                };
                let head = format!(
                    "--{boundary}\r\nContent-Disposition: form-data; name=\"{quoted}\"{more}\r\n\r\n"
                );
                body.extend([head.as_bytes(), &content, b"\r\n"].concat());
            }
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        Ok(body)
    }
}
