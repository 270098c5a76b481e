//! Streamable HTTP: a POST for each message. Legacy servers add a session, a GET stream and resumption.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hivemesh_addon_sdk::Object;
use http::header::{ACCEPT, CONTENT_ENCODING};
use http::{HeaderMap, HeaderValue, Method};
use reqwest::Response;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, OnRefusedToken, failure, refusal};
use super::error::RequestError;
use super::inbox::Inbox;
use super::link::{Outgoing, Sending, Transport};
use crate::mcp::lines::Line;
use crate::mcp::{Revision, headers, notification, sse};
use crate::wait::backoff;

/// The pause before resuming a stream, where the server names none.
const DEFAULT_RESUME_DELAY: Duration = Duration::from_millis(200);
/// For ending a session, and for reading the rest of a stream that has given its answer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A stream that stayed open for longer resets the backoff.
const MIN_HEALTHY_STREAM: Duration = Duration::from_secs(2);

/// With those that the HTTP client adds.
const USUAL_HEADERS: usize = 12;

pub struct Streamable {
    session: Arc<HttpSession>,
    listener: OnceLock<AbortOnDropHandle<()>>,
}

struct HttpSession {
    connection: Arc<Connection>,
    inbox: Arc<Inbox>,
    revision: OnceLock<Revision>,
    id: OnceLock<HeaderValue>,
}

/// Where a stream left off.
#[derive(Default)]
struct Position {
    last_id: Option<Bytes>,
    retry: Option<Duration>,
}

impl Streamable {
    pub fn new(connection: Arc<Connection>, inbox: Arc<Inbox>) -> Self {
        let session = HttpSession { connection, inbox, revision: OnceLock::new(), id: OnceLock::new() };
        Self { session: Arc::new(session), listener: OnceLock::new() }
    }
}

impl Transport for Streamable {
    fn send(&self, Outgoing { text, id, mirrored, on_refused_token }: Outgoing) -> Option<Sending> {
        let is_modern = mirrored.is_some();
        let mut header_map = HeaderMap::with_capacity(USUAL_HEADERS);
        if let Some((method, params, parameter_headers)) = mirrored {
            header_map.extend(parameter_headers);
            header_map.insert(headers::VERSION, HeaderValue::from_static(Revision::MODERN.as_str()));
            header_map.insert(headers::METHOD, headers::encode(method));
            if let Some(name) = headers::named_by(method).and_then(|key| params.string(key)) {
                header_map.insert(headers::NAME, headers::encode(&name));
            }
        }
        header_map.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        Some(self.session.clone().post(text, header_map, id, is_modern, on_refused_token).boxed())
    }

    fn on_handshake(&self, revision: Revision) {
        // All callers share the one session with a modern server, so a cookie of one call must not go with another's.
        if revision.is_modern() {
            self.session.connection.cookies.close();
        }
        if self.session.revision.set(revision).is_ok() && !revision.is_modern() {
            self.listener.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(self.session.clone().listen())));
        }
    }

    fn cancels_by_disconnecting(&self) -> bool {
        true
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(listener) = self.listener.get() {
                listener.abort();
            }
            if self.session.id.get().is_some() {
                timeout(
                    CLOSE_TIMEOUT,
                    self.session.request(Method::DELETE, HeaderMap::new(), None, OnRefusedToken::Resend),
                )
                .await
                .ok();
            }
        })
    }
}

impl HttpSession {
    async fn request(
        &self,
        method: Method,
        mut header_map: HeaderMap,
        body: Option<Vec<u8>>,
        on_refused_token: OnRefusedToken,
    ) -> Result<Response, RequestError> {
        if let Some(revision) = self.revision.get() {
            header_map.insert(headers::VERSION, HeaderValue::from_static(revision.as_str()));
        }
        if let Some(session) = self.id.get() {
            header_map.insert(headers::SESSION, session.clone());
        }
        self.connection.send(method, &self.connection.address.url, header_map, body, on_refused_token).await
    }

    async fn post(
        self: Arc<Self>,
        text: Vec<u8>,
        header_map: HeaderMap,
        id: Option<u64>,
        is_modern: bool,
        on_refused_token: OnRefusedToken,
    ) -> Result<(), RequestError> {
        let response = self.request(Method::POST, header_map, Some(text), on_refused_token).await?;
        if !response.status().is_success() {
            return Err(Box::pin(refusal(response, self.inbox.intake())).await);
        }
        if let Some(session) = response.headers().get(headers::SESSION).filter(|_| !is_modern) {
            self.id.get_or_init(|| session.clone());
        }
        let Some(id) = id else { return Ok(()) };
        if sse::is_stream(&response) {
            return Box::pin(self.follow(response, id, is_modern)).await;
        }
        // The client removes this header if it has decoded the body.
        let encoding = response.headers().get(CONTENT_ENCODING).cloned();
        let intake = self.inbox.intake();
        let limit = intake.max_message();
        let line = match intake.read_body(response, limit).await.map_err(failure)? {
            Some(body) => Line::Whole(body),
            None => Line::TooLong { head: Bytes::new(), tail: Bytes::new() },
        };
        self.inbox.deliver(line, Some(id)).await;
        if !self.inbox.is_pending(id) {
            return Ok(());
        }
        Err(RequestError::answered(match encoding {
            Some(name) => {
                format!("the server's reply holds no answer, or its Content-Encoding {name:?} is unknown")
            }
            None => "the server's reply holds no answer".to_owned(),
        }))
    }

    /// Reads a request's stream up to its response. A legacy server may close it early, to be asked for the rest.
    async fn follow(&self, mut response: Response, id: u64, is_modern: bool) -> Result<(), RequestError> {
        let mut position = Position::default();
        loop {
            self.read(response, Some(id), &mut position).await;
            if !self.inbox.is_pending(id) {
                return Ok(());
            }
            let lost = || RequestError::Lost("the server closed the stream without an answer".to_owned());
            if is_modern || position.last_id.is_none() {
                return Err(lost());
            }
            sleep(position.retry.unwrap_or(DEFAULT_RESUME_DELAY)).await;
            response = self
                .get(&position)
                .await
                .ok()
                .filter(|resumed| resumed.status().is_success())
                .ok_or_else(lost)?;
        }
    }

    async fn read(&self, response: Response, origin: Option<u64>, position: &mut Position) {
        let mut stream = sse::EventStream::new(response, self.inbox.intake());
        while let Some(event) = stream.next().await {
            if event.name.is_empty() {
                self.inbox.deliver(event.data, origin).await;
            }
            if origin.is_some_and(|id| !self.inbox.is_pending(id)) {
                tokio::spawn(timeout(CLOSE_TIMEOUT, stream.finish()));
                return;
            }
        }
        position.last_id = stream.events.last_id.or(position.last_id.take());
        position.retry = stream.events.retry.or(position.retry);
    }

    async fn get(&self, position: &Position) -> Result<Response, RequestError> {
        let mut header_map = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(sse::CONTENT_TYPE))]);
        if let Some(last_id) = position.last_id.as_ref().and_then(|id| HeaderValue::from_bytes(id).ok()) {
            header_map.insert("last-event-id", last_id);
        }
        self.request(Method::GET, header_map, None, OnRefusedToken::Resend).await
    }

    /// Keeps the stream of a legacy server's own messages open, if it has one.
    async fn listen(self: Arc<Self>) {
        let (mut position, mut failures, mut has_listened) = (Position::default(), 0, false);
        loop {
            failures += 1;
            match self.get(&position).await {
                Ok(response) if response.status().is_success() && sse::is_stream(&response) => {
                    // With nothing to resume from, a change since the last stream would go unnoticed.
                    if std::mem::replace(&mut has_listened, true) && position.last_id.is_none() {
                        let change = notification("notifications/tools/list_changed", &Object::new());
                        self.inbox.deliver(Line::Whole(change.into()), None).await;
                    }
                    let opened = tokio::time::Instant::now();
                    self.read(response, None, &mut position).await;
                    if opened.elapsed() > MIN_HEALTHY_STREAM {
                        failures = 0;
                    }
                }
                // 409 is a server that has not yet noticed the end of the stream before.
                Ok(response) if !matches!(response.status().as_u16(), 401 | 408 | 409 | 429 | 500..) => {
                    return;
                }
                _ => {}
            }
            sleep(backoff(failures).max(position.retry.unwrap_or_default())).await;
        }
    }
}
