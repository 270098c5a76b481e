//! A form as `multipart/form-data`.

use hivemesh_addon_sdk::Json;

use super::Request;
use super::body::{DataUrl, Format, decoded};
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
            && let Some(url) = DataUrl::parse(&text)
        {
            let mut part = file(decoded(url.base64)?);
            part.file_name = url.name.or(part.file_name);
            part.media = url.media.map(String::from).or(part.media);
            return Ok(part);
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
}

/// A string that holds an object or a list is JSON already.
fn as_json_text(value: &Json) -> Json {
    let is_json = |text: &str| text.starts_with(['{', '[']) && Json::from_text(text.to_owned()).is_ok();
    if value.string().is_some_and(|text| is_json(&text)) {
        value.clone()
    } else {
        Json::of(&value.to_string())
    }
}

fn quoted(name: &str) -> String {
    let escaped = name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A").replace('\\', "%5C");
    format!("\"{escaped}\"")
}

impl Request {
    /// A list becomes a part for each item, unless its field is of JSON.
    pub fn multipart(
        &mut self,
        fields: &[(String, Json)],
        format_of: impl Fn(&str) -> PartFormat,
    ) -> Result<(), ArgumentError> {
        // A caller who could guess it could add parts.
        let boundary = format!("{:032x}", nonce());
        let mut body = Vec::new();
        for (name, value) in fields {
            let format = format_of(name);
            let is_json = format.kind == PartKind::Field
                && format.media.as_deref().map(Format::of) == Some(Format::Json);
            for item in if is_json { vec![as_json_text(value)] } else { items(value) } {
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
