//! Finds the question that a body over `--max-message` answers. Only the body's two ends are kept in memory.

use std::time::Duration;

use hivemesh_addon_sdk::Json;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::front::legacy::questions::answer_id;
use crate::mcp::lines::{KEPT_END, member_at_ends};

/// How long the refusal is delayed to reach the end of the body, where some clients put the id.
const SKIP_TIMEOUT: Duration = Duration::from_secs(3);

/// A body that is over the limit, and has not been read to its end.
pub struct OversizedBody {
    head: Vec<u8>,
    tail: Vec<u8>,
    unread: Incoming,
}

impl OversizedBody {
    /// `parts` are what has been read so far.
    pub fn new(parts: &[&[u8]], unread: Incoming) -> Self {
        let mut body = Self { head: Vec::new(), tail: Vec::new(), unread };
        for part in parts {
            body.keep_ends(part);
        }
        body
    }

    /// The message's id, if it is a response.
    pub async fn answer_id(mut self) -> Option<Json> {
        match tokio::time::timeout(SKIP_TIMEOUT, self.skip_to_end()).await {
            Ok(true) => answer_id(&self.head, &self.tail),
            Ok(false) | Err(_) => answer_id(&self.head, b""),
        }
    }

    /// Returns whether the end was reached. It stops early at a request, or if the connection breaks.
    async fn skip_to_end(&mut self) -> bool {
        while member_at_ends("method", &self.head, b"").is_none() {
            match self.unread.frame().await {
                Some(Ok(frame)) => self.keep_ends(&frame.into_data().unwrap_or_default()),
                Some(Err(_)) => return false,
                None => return true,
            }
        }
        false
    }

    fn keep_ends(&mut self, part: &[u8]) {
        let missing = KEPT_END - self.head.len();
        self.head.extend_from_slice(&part[..missing.min(part.len())]);
        self.tail.extend_from_slice(&part[part.len().saturating_sub(KEPT_END)..]);
        self.tail.drain(..self.tail.len().saturating_sub(KEPT_END));
    }
}
