//! Calls to the bulk fixture and to `bulk.py`. Their padding of tildes is shared, and is never copied or parsed.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::{Body, RequestBuilder};
use serde_json::json;
use tokio::sync::oneshot;

use super::client::{Client, answer_in};

pub const MIB: usize = 1 << 20;
pub const LARGE: usize = 15 * MIB;
/// A call may wait for all the others, on a debug build.
const TIMEOUT: Duration = Duration::from_secs(300);

static TILDES: LazyLock<Bytes> = LazyLock::new(|| vec![b'~'; LARGE].into());

#[derive(Clone, Copy)]
pub struct Transfer {
    pub tool: &'static str,
    /// The bytes of padding in the request.
    pub upload: usize,
    /// The bytes of padding in the result.
    pub download: usize,
    /// Progress makes the response a stream of events.
    pub wants_progress: bool,
}

impl Transfer {
    pub const fn new(tool: &'static str, upload: usize, download: usize) -> Self {
        Self { tool, upload, download, wants_progress: false }
    }

    /// The request, and a signal that the connection has taken all of its body.
    pub fn prepare(self, client: &Client) -> (RequestBuilder, oneshot::Receiver<()>) {
        let meta = if self.wants_progress { json!({"progressToken": 1}) } else { json!({}) };
        let call = client.call(self.tool, json!({"padding": "~", "reply": self.download}), meta);
        let (http, request) = call.build_split();
        let request = request.unwrap();
        let text = str::from_utf8(request.body().unwrap().as_bytes().unwrap()).unwrap();
        let (head, tail) = text.split_once('~').unwrap();
        let length = head.len() + self.upload + tail.len();
        let (head, tail) = (Bytes::from(head.to_owned()), Bytes::from(tail.to_owned()));

        let (signal, uploaded) = oneshot::channel();
        let last = stream::once(async move {
            signal.send(()).ok();
            tail
        });
        let parts = stream::iter([head, TILDES.slice(..self.upload)]).chain(last);
        let body = Body::wrap_stream(parts.map(Ok::<_, Infallible>));
        let request = RequestBuilder::from_parts(http, request);
        (request.header("content-length", length).body(body).timeout(TIMEOUT), uploaded)
    }

    /// Calls, reads promptly, and checks that both the request and the result arrived whole.
    pub async fn run(self, client: &Client) -> Result<(), String> {
        let (request, _) = self.prepare(client);
        let mut response = request.send().await.map_err(|error| format!("{:?}", error.without_url()))?;
        let status = response.status();
        let (mut length, mut unpadded) = (0, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|error| format!("{error:?}"))? {
            length += chunk.len();
            for block in chunk.chunks(4096).filter(|block| **block != TILDES[..block.len()]) {
                unpadded.extend(block.iter().filter(|byte| **byte != b'~'));
            }
        }
        let answer = answer_in(&unpadded).map_err(|flaw| format!("HTTP {status}: {flaw}"))?;
        let result = answer.map_err(|error| format!("HTTP {status}: {error}"))?;
        let downloaded = length - unpadded.len();
        if result["content"][0]["text"].as_str() != Some(&self.upload.to_string())
            || downloaded != self.download
        {
            return Err(format!("{result} came with {downloaded} bytes of padding"));
        }
        Ok(())
    }
}
