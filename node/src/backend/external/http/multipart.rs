//! A form as `multipart/form-data`.

use std::collections::HashMap;

use hivemesh_addon_sdk::Json;
use percent_encoding::percent_decode_str;

use super::Request;
use super::body::decoded;
use crate::backend::external::error::ArgumentError;
use crate::backend::external::values::{items, text};
use crate::private::nonce;

/// How one field is sent.
#[derive(Clone, Default)]
pub struct PartFormat {
    pub kind: PartKind,
    pub media: Option<String>,
}

/// Any file may be given as a `data:` URL.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum PartKind {
    #[default]
    Field,
    /// It is given in base64.
    BinaryFile,
    TextFile,
    /// Only a `data:` URL is a file.
    FileOrField,
}

struct Part {
    file_name: Option<String>,
    media: Option<String>,
    content: Vec<u8>,
}

impl Part {
    fn new(name: &str, value: &Json, format: &PartFormat) -> Result<Self, ArgumentError> {
        let text = text(value);
        let declared_media = format.media.clone();
        let file = |content| Self {
            file_name: Some(name.to_owned()),
            media: Some(declared_media.clone().unwrap_or_else(|| "application/octet-stream".to_owned())),
            content,
        };
        if format.kind != PartKind::Field
            && let Some((head, data)) = text.strip_prefix("data:").and_then(|url| url.split_once(";base64,"))
        {
            return Ok(file(decoded(data)?).described_by(head));
        }
        Ok(match format.kind {
            PartKind::BinaryFile if !value.is_object() => file(decoded(&text)?),
            PartKind::TextFile => file(text.into_bytes()),
            PartKind::Field if declared_media.is_some() => {
                Self { file_name: None, media: declared_media, content: text.into_bytes() }
            }
            _ => {
                let media = value.is_object().then(|| "application/json".to_owned());
                Self { file_name: None, media, content: text.into_bytes() }
            }
        })
    }

    /// Takes the media type and the name that the head of a `data:` URL gives.
    fn described_by(mut self, head: &str) -> Self {
        for piece in head.split(';') {
            if let Some(name) = piece.strip_prefix("name=") {
                self.file_name = Some(percent_decode_str(name).decode_utf8_lossy().into_owned());
            } else if piece.contains('/') && piece.bytes().all(|byte| byte.is_ascii_graphic()) {
                self.media = Some(piece.to_owned());
            }
        }
        self
    }
}

fn quoted(name: &str) -> String {
    let escaped = name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A").replace('\\', "%5C");
    format!("\"{escaped}\"")
}

impl Request {
    /// A list becomes a part for each item.
    pub fn multipart(
        &mut self,
        fields: &[(String, Json)],
        formats: &HashMap<String, PartFormat>,
    ) -> Result<(), ArgumentError> {
        // A caller who could guess it could add parts.
        let boundary = format!("{:032x}", nonce());
        let mut body = Vec::new();
        for (name, value) in fields {
            let format = formats.get(name).cloned().unwrap_or_default();
            for item in items(value) {
                let part = Part::new(name, &item, &format)?;
                let mut head =
                    format!("--{boundary}\r\nContent-Disposition: form-data; name={}", quoted(name));
                if let Some(file_name) = &part.file_name {
                    head += &format!("; filename={}", quoted(file_name));
                }
                if let Some(media) = &part.media {
                    head += &format!("\r\nContent-Type: {media}");
                }
                body.extend([head.as_bytes(), b"\r\n\r\n", &part.content, b"\r\n"].concat());
            }
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        self.body = Some(body.into());
        self.header("content-type", &format!("multipart/form-data; boundary={boundary}"))
    }
}
