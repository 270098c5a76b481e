//! The bodies of responses: JSON, or a stream of events.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hivemesh_addon_sdk::{Error, code};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;

use crate::front::Outgoing;
use crate::front::budget::{Budget, SMALL};
use crate::mcp::sse;

pub const KEEPALIVE: Duration = Duration::from_secs(15);
pub const JSON: &str = "application/json";

pub type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

pub fn no_room() -> Error {
    Error::coded(
        code::OVERLOADED,
        "The request has run, but other clients' unread responses leave no room for its answer (--max-buffered)",
    )
}

pub fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    let mut response = typed(JSON, text);
    *response.status_mut() = status;
    response
}

pub fn typed(media_type: &'static str, content: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::new(content.into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// `first`, by its event name, and then each of `rest` until its senders are gone.
pub fn events(
    mut first: Option<(&'static str, Vec<u8>)>,
    mut rest: mpsc::Receiver<Outgoing>,
    budget: Arc<Budget>,
) -> Response<Body> {
    // Its first tick is at once, which flushes the headers through proxies.
    let mut keepalive = tokio::time::interval(KEEPALIVE);
    let chunks = stream::poll_fn(move |cx| {
        let mut chunk = Vec::new();
        first.take().inspect(|(name, data)| sse::frame(name, data, &mut chunk));
        while chunk.len() < SMALL / 2 {
            match rest.poll_recv(cx) {
                Poll::Ready(Some(message)) => sse::frame("message", &message.text, &mut chunk),
                Poll::Ready(None) if chunk.is_empty() => return Poll::Ready(None),
                Poll::Pending if chunk.is_empty() => {
                    return keepalive.poll_tick(cx).map(|_| Some(Bytes::from_static(sse::KEEPALIVE)));
                }
                _ => break,
            }
        }
        // With no room the stream ends, which a client takes for a lost connection.
        Poll::Ready(budget.try_take(chunk.len()).map(|share| share.hold(chunk)))
    });
    let mut response =
        Response::new(Either::Right(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))).boxed())));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(sse::CONTENT_TYPE));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
