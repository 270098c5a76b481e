//! The bodies of responses: JSON, or a stream of events.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use hyper::body::{Frame, SizeHint};
use tokio::sync::mpsc;
use tokio::time::Interval;

use crate::front::outgoing::{Framer, Outgoing};
use crate::mcp::sse;

pub const KEEPALIVE: Duration = Duration::from_secs(15);
pub const JSON: &str = "application/json";

pub struct Body {
    content: Content,
}

enum Content {
    Whole(Outgoing),
    Events(Box<EventStream>),
}

struct EventStream {
    /// An event that is no message, before all others.
    opening: Option<Bytes>,
    first: Option<Outgoing>,
    rest: mpsc::Receiver<Outgoing>,
    framer: Framer,
    keepalive: Interval,
}

impl EventStream {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        if let Some(opening) = self.opening.take() {
            return Poll::Ready(Some(opening));
        }
        let mut has_ended = false;
        let chunk = self.framer.next_chunk(|| {
            self.first.take().or_else(|| match self.rest.poll_recv(cx) {
                Poll::Ready(message) => {
                    has_ended = message.is_none();
                    message
                }
                Poll::Pending => None,
            })
        });
        match chunk {
            Some(chunk) => Poll::Ready(Some(chunk.into())),
            None if has_ended => Poll::Ready(None),
            None => self.keepalive.poll_tick(cx).map(|_| Some(Bytes::from_static(sse::KEEPALIVE))),
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = match &mut self.content {
            Content::Whole(message) => Poll::Ready(message.next_chunk()),
            Content::Events(stream) => stream.poll_chunk(cx),
        };
        chunk.map(|chunk| chunk.map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(message) => SizeHint::with_exact(message.len() as u64),
            Content::Events(_) => SizeHint::default(),
        }
    }
}

fn response(status: StatusCode, media_type: &'static str, content: Content) -> Response<Body> {
    let mut response = Response::new(Body { content });
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body { content: Content::Whole(Outgoing::message(Bytes::new())) });
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    message(status, Outgoing::message(text))
}

pub fn message(status: StatusCode, message: Outgoing) -> Response<Body> {
    response(status, JSON, Content::Whole(message))
}

pub fn typed(media_type: &'static str, content: impl Into<Bytes>) -> Response<Body> {
    response(StatusCode::OK, media_type, Content::Whole(Outgoing::message(content)))
}

/// `first`, and then each of `rest` until its senders are gone.
pub fn events(first: Option<Outgoing>, rest: mpsc::Receiver<Outgoing>) -> Response<Body> {
    event_stream(None, first, rest)
}

/// The stream of the HTTP+SSE transport, which begins with the address to POST to.
pub fn events_with_endpoint(endpoint: &str, messages: mpsc::Receiver<Outgoing>) -> Response<Body> {
    event_stream(Some(format!("event: endpoint\ndata: {endpoint}\n\n").into()), None, messages)
}

fn event_stream(
    opening: Option<Bytes>,
    first: Option<Outgoing>,
    rest: mpsc::Receiver<Outgoing>,
) -> Response<Body> {
    // Its first tick is at once, which flushes the headers through proxies.
    let keepalive = tokio::time::interval(KEEPALIVE);
    let framer = Framer::new(sse::MESSAGE_START, sse::EVENT_END);
    let stream = Box::new(EventStream { opening, first, rest, framer, keepalive });
    let mut response = response(StatusCode::OK, sse::CONTENT_TYPE, Content::Events(stream));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
