//! The Language Server Protocol's framing: headers, a blank line, and JSON.

use hivemesh_addon_sdk::local::MAX_OUTPUT;
use hivemesh_addon_sdk::{Error, Result, Value};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

const MAX_HEADER_BYTES: u64 = 8192;

pub fn encode(mut message: Value) -> String {
    message["jsonrpc"] = "2.0".into();
    let body = message.to_string();
    format!("Content-Length: {}\r\n\r\n{body}", body.len())
}

pub async fn read(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Value> {
    let mut headers = (&mut *reader).take(MAX_HEADER_BYTES).lines();
    let mut length = None;
    let length = loop {
        let line =
            headers.next_line().await?.ok_or_else(|| Error::new("its output holds no more messages"))?;
        if let Some((name, value)) = line.split_once(':')
            && name.eq_ignore_ascii_case("content-length")
        {
            length = Some(value.trim().parse::<usize>()?);
        } else if line.is_empty()
            && let Some(length) = length
        {
            break length;
        }
    };
    if length > MAX_OUTPUT {
        return Err(Error::new(format!("it sent a message of more than {} MiB", MAX_OUTPUT >> 20)));
    }
    let mut body = vec![0; length];
    reader.read_exact(&mut body).await?;
    Ok(serde_json::from_slice(&body)?)
}
