//! Reads a request's body, within the limits on its size, its pace and the memory for large ones.

use std::time::Duration;

use bytes::Bytes;
use hivemesh_addon_sdk::{Error, code};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout_at};

use super::Refusal;
use super::body::JSON;
use super::oversized::OversizedBody;
use crate::front::Front;
use crate::memory::{Room, SMALL};

/// Bytes a second that a sender must keep up, after its first `--stall-timeout`.
const MIN_BYTES_PER_SECOND: usize = 32 << 10;

pub struct Received {
    pub head: Parts,
    pub text: Bytes,
    /// For a large body.
    pub room: Option<Room>,
}

pub enum ReadOutcome {
    Complete(Received),
    TooLarge { head: Parts, body: OversizedBody },
}

impl Front {
    /// Reads a body, and refuses one that is over `--max-message`.
    pub async fn read(&self, request: Request<Incoming>) -> Result<Received, Refusal> {
        match self.read_up_to_limit(request).await? {
            ReadOutcome::Complete(received) => Ok(received),
            ReadOutcome::TooLarge { .. } => Err(self.refuse_too_large()),
        }
    }

    pub(in crate::front) fn refuse_too_large(&self) -> Refusal {
        Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, error: self.too_large() }
    }

    /// A browser sends no JSON to another origin without asking first, so insisting on it keeps pages out.
    pub(in crate::front) async fn read_up_to_limit(
        &self,
        request: Request<Incoming>,
    ) -> Result<ReadOutcome, Refusal> {
        let (head, mut body) = request.into_parts();
        let media_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..JSON.len()));
        if !media_type.is_some_and(|name| name.eq_ignore_ascii_case(JSON.as_bytes())) {
            return Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "The Content-Type must be application/json",
            ));
        }
        let limit = self.limits.max_message;
        let stall_timeout = self.limits.stall_timeout;
        let announced = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        if announced.is_some_and(|length| length > limit) {
            return Ok(ReadOutcome::TooLarge { head, body: OversizedBody::new(&[], body) });
        }
        let mut text = Vec::new();
        let mut room = None;
        let mut began = Instant::now();
        while announced != Some(text.len()) {
            // A sender gets time for the bytes that it has sent, but cannot save time up for later.
            let earned = Duration::from_secs((text.len() / MIN_BYTES_PER_SECOND) as u64);
            let deadline = (began + earned).min(Instant::now()) + stall_timeout;
            let frame = timeout_at(deadline, body.frame()).await;
            let frame = frame.map_err(|_| {
                Refusal::new(StatusCode::REQUEST_TIMEOUT, "The body comes too slowly (--stall-timeout)")
            })?;
            let Some(frame) = frame else { break };
            let frame = frame.map_err(|error| {
                Refusal::new(StatusCode::BAD_REQUEST, format!("The body cannot be read: {error}"))
            })?;
            let part = frame.into_data().unwrap_or_default();
            if text.len() + part.len() > limit {
                return Ok(ReadOutcome::TooLarge {
                    head,
                    body: OversizedBody::new(&[&text[..], &part[..]], body),
                });
            }
            if text.len() + part.len() > SMALL && room.is_none() {
                let start = [&text, &part[..SMALL - text.len()]].concat();
                room = Some(Box::pin(self.wait_for_room(&head, &start, announced.unwrap_or(limit))).await?);
                began = Instant::now();
                text.reserve_exact(announced.unwrap_or_default().saturating_sub(text.len()));
            }
            text.extend_from_slice(&part);
        }
        // A body of unknown length was given room for the longest.
        if let Some(room) = &mut room {
            room.shrink_to(text.capacity());
        }
        Ok(ReadOutcome::Complete(Received { head, text: text.into(), room }))
    }

    async fn wait_for_room(&self, head: &Parts, start: &[u8], length: usize) -> Result<Room, Refusal> {
        self.room_for_request(&head.headers, start, length).await.ok_or_else(|| {
            Refusal::busy(Error::coded(
                code::OVERLOADED,
                "There are too many large requests (--max-buffered)",
            ))
        })
    }
}
