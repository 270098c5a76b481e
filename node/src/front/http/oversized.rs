//! Keeps the two ends of a body over `--max-message`, which show the question that it answers, if any.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;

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

    /// The body's first bytes, and the last that were read.
    pub async fn ends(mut self) -> Vec<u8> {
        tokio::time::timeout(SKIP_TIMEOUT, self.skip_to_end()).await.ok();
        [self.head, self.tail].concat()
    }

    /// Stops early if the message is a request.
    async fn skip_to_end(&mut self) {
        while member_at_ends("method", &self.head, b"").is_none()
            && let Some(Ok(frame)) = self.unread.frame().await
        {
            self.keep_ends(&frame.into_data().unwrap_or_default());
        }
    }

    fn keep_ends(&mut self, part: &[u8]) {
        let missing = KEPT_END - self.head.len();
        self.head.extend_from_slice(&part[..missing.min(part.len())]);
        self.tail.extend_from_slice(&part[part.len().saturating_sub(KEPT_END)..]);
        self.tail.drain(..self.tail.len().saturating_sub(KEPT_END));
    }
}
