//! HTTP bodies: reading one within a limit, and answering with JSON or with a stream of events.

use std::convert::Infallible;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full, LengthLimitError, Limited, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use tokio::sync::mpsc;

use super::Refusal;
use crate::front::Outgoing;
use crate::mcp::sse;

pub const KEEPALIVE: Duration = Duration::from_secs(15);
const JSON: &str = "application/json";

pub type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

/// A browser sends no JSON to another origin without asking first, so insisting on it keeps pages out.
pub async fn read(request: Request<Incoming>, limit: usize) -> Result<(Parts, Bytes), Refusal> {
    let (head, body) = request.into_parts();
    let media_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..JSON.len()));
    if !media_type.is_some_and(|it| it.eq_ignore_ascii_case(JSON.as_bytes())) {
        return Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "The Content-Type must be application/json",
        ));
    }
    let too_large = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The message is over the limit of {limit} bytes (--max-message)"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match Limited::new(body, limit).collect().await {
        Ok(whole) => Ok((head, whole.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(error) => Err(Refusal::new(StatusCode::BAD_REQUEST, format!("The body cannot be read: {error}"))),
    }
}

pub fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    let mut response = empty(status).map(|_| Either::Left(Full::new(text.into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    response
}

/// `first`, by its event name, and then each of `rest` until its senders are gone.
pub fn events(
    mut first: Option<(&'static str, Vec<u8>)>,
    mut rest: mpsc::Receiver<Outgoing>,
) -> Response<Body> {
    // Its first tick is at once, which flushes the headers through proxies.
    let mut keepalive = tokio::time::interval(KEEPALIVE);
    let chunks = stream::poll_fn(move |cx| {
        let mut chunk = Vec::new();
        first.take().inspect(|(name, data)| sse::frame(name, data, &mut chunk));
        while chunk.len() < 64 << 10 {
            match rest.poll_recv(cx) {
                Poll::Ready(Some(message)) => sse::frame("message", &message.text, &mut chunk),
                Poll::Ready(None) if chunk.is_empty() => return Poll::Ready(None),
                Poll::Pending if chunk.is_empty() => {
                    return keepalive.poll_tick(cx).map(|_| Some(Bytes::from_static(sse::KEEPALIVE)));
                }
                _ => break,
            }
        }
        Poll::Ready(Some(chunk.into()))
    });
    let mut response =
        Response::new(Either::Right(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))).boxed())));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(sse::CONTENT_TYPE));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
