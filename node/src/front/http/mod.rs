//! The `/mcp` endpoint: Streamable HTTP of every revision, and the HTTP+SSE transport of 2024.

pub(super) mod body;
mod oversized;
mod reading;

use std::sync::Arc;
use std::time::Duration;

pub use body::{Body, empty, json, typed};
use hivemesh_addon_sdk::{Error, code};
use http::header::{ACCEPT, ALLOW, CONNECTION};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::sync::mpsc;

pub(super) use self::reading::{ReadOutcome, Received};
use super::accept::Accepted;
use super::legacy::event_source;
use super::legacy::session::Session;
use super::legacy::session_state::SessionChange;
use super::request::unsupported;
use super::{Front, Verdict};
use crate::access::Caller;
use crate::mcp::{self, Message, Revision, headers, sse};

/// A quiet call becomes a stream after this long, so that keepalives can hold proxies and clients open.
const STREAM_AFTER: Duration = body::KEEPALIVE;

/// A request that is turned away before it is read as a message.
pub struct Refusal {
    pub status: StatusCode,
    pub error: Error,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, error: Error::coded(code::INVALID_REQUEST, why) }
    }

    pub(super) fn busy(error: Error) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, error }
    }

    pub fn response(self) -> Response<Body> {
        let mut response = json(self.status, mcp::response(None, &Err(self.error)));
        // An unread body ends the connection, and a client that was not told would send its next request on it.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        if self.status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        }
        response
    }
}

pub async fn serve(
    front: &Arc<Front>,
    caller: Arc<Caller>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let has_session = request.headers().contains_key(headers::SESSION);
    match *request.method() {
        Method::POST => match event_source::connection_in(request.uri()) {
            Some(connection) => Box::pin(event_source::post(front, &caller, connection, request)).await,
            None => post(front, caller, request).await,
        },
        Method::GET if has_session => listen(front, lasting_session(front, caller, request.headers())?),
        Method::GET
            if !request.headers().contains_key(headers::VERSION)
                && accepts(request.headers(), sse::CONTENT_TYPE) =>
        {
            event_source::open(front, caller)
        }
        Method::DELETE if has_session => {
            let session = lasting_session(front, caller, request.headers())?;
            Box::pin(front.update_session(&session.client, SessionChange::End))
                .await
                .map_err(|error| Refusal { status: StatusCode::BAD_REQUEST, error })?;
            Ok(body::empty(StatusCode::OK))
        }
        _ => Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "This is an MCP endpoint: POST JSON-RPC messages to it",
        )),
    }
}

fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    headers.get_all(ACCEPT).iter().any(|value| value.to_str().is_ok_and(|value| value.contains(media_type)))
}

fn session(front: &Front, caller: Arc<Caller>, http: &HeaderMap) -> Result<Session, Refusal> {
    let version =
        http.get(headers::VERSION).map(|version| Revision::parse(version.to_str().unwrap_or_default()));
    match (version, http.get(headers::SESSION)) {
        (Some(None), Some(_)) => {
            let error = unsupported(&String::from_utf8_lossy(http[headers::VERSION].as_bytes()));
            Err(Refusal { status: StatusCode::BAD_REQUEST, error })
        }
        // The request's `_meta` is checked against an unknown version, and the error then has the request's id.
        (Some(None | Some(Revision::MODERN)), _) => Ok(Session::stateless(Revision::MODERN, caller)),
        (_, Some(id)) => match id.to_str().ok().and_then(|id| Session::from_id(id, caller)) {
            Some(session) if !front.sessions.has_ended(session.client.id) => Ok(session),
            _ => Err(Refusal::new(StatusCode::NOT_FOUND, "Session not found: initialize again")),
        },
        (version, None) => Ok(Session::stateless(version.flatten().unwrap_or(Revision::V2025_03_26), caller)),
    }
}

fn lasting_session(front: &Front, caller: Arc<Caller>, headers: &HeaderMap) -> Result<Session, Refusal> {
    let session = session(front, caller, headers)?;
    if !session.client.lasts {
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "This revision has no sessions"));
    }
    Ok(session)
}

async fn post(
    front: &Arc<Front>,
    caller: Arc<Caller>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let Received { mut head, text, room } = match front.read_up_to_limit(request).await? {
        ReadOutcome::Complete(received) => received,
        ReadOutcome::TooLarge { head, body } => {
            // Only a client with a session is asked questions.
            if let Ok(session) = lasting_session(front, caller, &head.headers) {
                front.fail_questions(session.client.id, &Box::pin(body.ends()).await, &front.too_large());
            }
            return Err(front.refuse_too_large());
        }
    };
    let mut session = match session(front, caller.clone(), &head.headers) {
        // Some clients keep their old session's header when they start a new one.
        Err(_) if matches!(Message::parse(&text), Ok(Message::Request { method, .. }) if method == "initialize") =>
        {
            head.headers.remove(headers::SESSION);
            session(front, caller, &head.headers)?
        }
        session => session?,
    };
    let (outbox, mut outgoing) = mpsc::channel(16);
    let accepted = front.accept(&text, room, &mut session, Some(&head.headers), outbox);
    let accepts_events = accepts(&head.headers, sse::CONTENT_TYPE)
        || accepts(&head.headers, "*/*")
        || !head.headers.contains_key(ACCEPT);
    drop((head, text));
    if accepted < Accepted::Answering {
        return Ok(body::empty(StatusCode::ACCEPTED));
    }
    // The status depends on the outcome, so nothing is sent before the first message.
    let mut response = loop {
        match tokio::time::timeout(STREAM_AFTER, outgoing.recv()).await {
            Ok(Some(message)) if let Some(verdict) = message.verdict => {
                break body::message(status(verdict), message);
            }
            Ok(Some(first)) if accepts_events => break body::events(Some(first), outgoing),
            Err(_) if accepts_events => break body::events(None, outgoing),
            // It has been cancelled.
            Ok(None) => break body::events(None, outgoing),
            _ => {}
        }
    };
    if accepted == Accepted::Initializing {
        response.headers_mut().insert(headers::SESSION, headers::encode(&session.issue_id()));
    }
    Ok(response)
}

fn status(verdict: Verdict) -> StatusCode {
    match verdict {
        Verdict::Answered => StatusCode::OK,
        Verdict::Malformed => StatusCode::BAD_REQUEST,
        Verdict::UnknownMethod => StatusCode::NOT_FOUND,
    }
}

fn listen(front: &Arc<Front>, session: Session) -> Result<Response<Body>, Refusal> {
    let permit = front.reserve_stream().map_err(Refusal::busy)?;
    let front = front.clone();
    let (outbox, outgoing) = mpsc::channel(16);
    tokio::spawn(async move {
        front.listen_legacy(&session, &outbox).await;
        drop(permit);
    });
    Ok(body::events(None, outgoing))
}
