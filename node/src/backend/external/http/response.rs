//! From an HTTP response to a tool's result.

use base64::prelude::*;
use encoding_rs::{Encoding, UTF_8};
use hivemesh_addon_sdk::{Json, Reply, json};
use http::header::CONTENT_TYPE;
use reqwest::Response;

use super::body::{Format, essence};
use crate::backend::external::toolset::ToolError;
use crate::backend::external::{Terms, values};
use crate::memory::Intake;

/// The error's own text has the URL in it, and its causes do not.
pub fn unreachable(error: reqwest::Error) -> ToolError {
    let was_sent = !error.is_connect();
    let message =
        format!("the server cannot be reached: {}", hivemesh_addon_sdk::Error::from(error.without_url()));
    if was_sent { ToolError::ConnectionBroke(message) } else { ToolError::Failed(message) }
}

pub async fn reply(response: Response, terms: &Terms) -> Result<Reply, ToolError> {
    let status = response.status();
    if status.is_redirection() && response.headers().contains_key("location") {
        return Err(format!(
            "HTTP {status}: the redirect leads to another host or never ends, so it is not followed"
        )
        .into());
    }
    let media = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|it| it.to_str().ok())
        .unwrap_or_default()
        .to_lowercase();
    let body = Intake::new(terms.results.clone())
        .read_body(response, terms.max_output)
        .await
        .map_err(unreachable)?;
    let body = body.ok_or_else(|| format!("HTTP {status}, but {}", terms.too_much()))?;
    let charset = media
        .split_once("charset=")
        .and_then(|(_, it)| Encoding::for_label(essence(it).trim_matches('"').as_bytes()));
    let (text, _, is_binary) = charset.unwrap_or(UTF_8).decode(&body);
    if !status.is_success() {
        return Err(format!("HTTP {status}: {text}").into());
    } else if body.is_empty() {
        return Ok(Reply::text(format!("HTTP {status}")));
    } else if !is_binary {
        let json = (Format::of(&media) == Format::Json).then(|| Json::from_text(text.to_string()).ok());
        return Ok(json.flatten().map_or_else(|| Reply::text(text), values::structured));
    }
    let (data, media) = (BASE64_STANDARD.encode(&body), essence(&media));
    let block = match media.split_once('/') {
        Some((kind @ ("image" | "audio"), _)) => json!({"type": kind, "data": data, "mimeType": media}),
        _ => {
            json!({"type": "resource", "resource": {"uri": "hivemesh:response", "mimeType": media, "blob": data}})
        }
    };
    Ok(Reply::result(json!({"content": [block]})))
}
