//! From an HTTP response to a tool's result.

use std::borrow::Cow;

use base64::prelude::*;
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use hivemesh_addon_sdk::{Json, Reply, json};
use http::Method;
use http::header::{CONTENT_TYPE, LOCATION};
use reqwest::Response;

use super::Request;
use super::body::{Format, essence};
use super::response_headers::{self, ArgumentFor};
use crate::backend::external::error::ToolError;
use crate::backend::external::{ToolContext, values};
use crate::memory::Intake;

/// A failure to send or receive. The URL is left out of the message, because it may hold a secret.
pub fn transport_error(error: reqwest::Error) -> ToolError {
    let was_sent = !error.is_connect();
    let message =
        format!("the server cannot be reached: {}", hivemesh_addon_sdk::Error::from(error.without_url()));
    if was_sent { ToolError::ConnectionBroke(message) } else { ToolError::Failed(message) }
}

/// `method` is the call's, and `answered` the request that any redirects have led to.
pub async fn reply(
    response: Response,
    method: &Method,
    answered: &Request,
    argument_for: ArgumentFor<'_>,
    context: &ToolContext,
) -> Result<Reply, ToolError> {
    let status = response.status();
    let mut notes =
        response_headers::lines(response.headers(), &answered.url, argument_for, &context.secrets);
    let was_redirected_to_result = answered.method != method;
    if was_redirected_to_result {
        let location = response_headers::shown(answered.url.as_str(), &answered.url);
        notes.push(format!(
            "The {method} was answered with 303 See Other: {}",
            context.secrets.scrub(&location)
        ));
    }
    // A failure's text is cut, so the notes come before the body.
    let summary = || match &notes[..] {
        [] => format!("HTTP {status}"),
        notes => format!("HTTP {status} ({})", notes.join(". ")),
    };
    if status.is_redirection() && response.headers().contains_key(LOCATION) {
        let why = if answered.method.is_safe() {
            "the redirect leads to another host or never ends, so it is not followed"
        } else {
            "the redirect is not followed, and the request may not have been carried out"
        };
        return Err(ToolError::Failed(format!("{}: {why}", summary())));
    }
    let media = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
        .to_lowercase();
    let body = Intake::new(context.results.clone())
        .read_body(response, context.max_output)
        .await
        .map_err(transport_error)?;
    let Some(body) = body else {
        return Err(ToolError::Failed(format!("{}, but {}", summary(), context.output_limit_message())));
    };
    if !status.is_success() {
        let (text, ..) = charset(&media).unwrap_or(UTF_8).decode(&body);
        return Err(ToolError::Failed(format!("{}: {text}", summary())));
    }
    let reply =
        if body.is_empty() { Reply::text(format!("HTTP {status}")) } else { body_reply(&body, &media) };
    Ok(with_notes(reply, &notes))
}

fn body_reply(body: &Bytes, media: &str) -> Reply {
    let Some(text) = text_of(body, media) else { return binary_reply(body, essence(media)) };
    let utf8 = || match &text {
        Cow::Borrowed(text) => body.slice_ref(text.as_bytes()),
        Cow::Owned(text) => text.clone().into(),
    };
    if Format::of(media) == Format::Json
        && let Ok(json) = Json::from_text(utf8())
    {
        return values::structured(json);
    }
    Reply::text(text)
}

/// `None` for bytes. What does not say that it is text must be plain UTF-8, or decoding would change it.
fn text_of<'a>(body: &'a [u8], media: &str) -> Option<Cow<'a, str>> {
    let is_text = Format::of(media) != Format::Binary;
    // Some servers add a charset to every type.
    let is_media =
        ["image/", "audio/", "video/", "application/pdf"].iter().any(|kind| media.starts_with(kind));
    if !is_text && (is_media || body.contains(&0)) {
        return None;
    }
    let Some(charset) = charset(media).or(is_text.then_some(UTF_8)) else {
        return str::from_utf8(body).ok().map(Cow::from);
    };
    let (text, _, has_errors) = charset.decode(body);
    (!has_errors).then_some(text)
}

/// Adds them as a last text, so that the structured content stays the service's own.
fn with_notes(reply: Reply, notes: &[String]) -> Reply {
    match reply {
        Reply::Complete(result) if !notes.is_empty() => {
            let mut blocks = result.get("content").and_then(Json::array).unwrap_or_default();
            blocks.push(json!({"type": "text", "text": notes.join("\n")}).into());
            Reply::Complete(result.with("content", Json::array_of(&blocks)))
        }
        reply => reply,
    }
}

fn charset(media: &str) -> Option<&'static Encoding> {
    let (_, label) = media.split_once("charset=")?;
    Encoding::for_label(essence(label).trim_matches('"').as_bytes())
}

fn binary_reply(body: &[u8], media: &str) -> Reply {
    let data = BASE64_STANDARD.encode(body);
    let block = match media.split_once('/') {
        Some((kind @ ("image" | "audio"), _)) => json!({"type": kind, "data": data, "mimeType": media}),
        _ => {
            json!({"type": "resource", "resource": {"uri": "hivemesh:response", "mimeType": media, "blob": data}})
        }
    };
    Reply::result(json!({"content": [block]}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charset_does_not_make_bytes_text() {
        assert_eq!(text_of(b"\x89PNG", "image/png;charset=iso-8859-1"), None);
        assert_eq!(text_of(b"\xe9", "application/x-notes;charset=iso-8859-1").unwrap(), "é");
    }
}
