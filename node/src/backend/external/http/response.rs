//! From an HTTP response to a tool's result.

use base64::prelude::*;
use encoding_rs::{Encoding, UTF_8};
use hivemesh_addon_sdk::{Json, Reply, json};
use http::header::CONTENT_TYPE;
use reqwest::Response;

use super::body::{Format, essence};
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

pub async fn reply(response: Response, context: &ToolContext) -> Result<Reply, ToolError> {
    let status = response.status();
    if status.is_redirection() && response.headers().contains_key("location") {
        return Err(ToolError::Failed(format!(
            "HTTP {status}: the redirect leads to another host or never ends, so it is not followed"
        )));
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
        return Err(ToolError::Failed(format!("HTTP {status}, but {}", context.output_limit_message())));
    };
    let (text, _, is_binary) = charset(&media).unwrap_or(UTF_8).decode(&body);
    if !status.is_success() {
        return Err(ToolError::Failed(format!("HTTP {status}: {text}")));
    }
    if body.is_empty() {
        return Ok(Reply::text(format!("HTTP {status}")));
    }
    if is_binary {
        return Ok(binary_reply(&body, essence(&media)));
    }
    if Format::of(&media) == Format::Json
        && let Ok(json) = Json::from_text(text.to_string())
    {
        return Ok(values::structured(json));
    }
    Ok(Reply::text(text))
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
