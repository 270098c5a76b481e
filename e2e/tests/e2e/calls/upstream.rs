//! A legacy Streamable HTTP server inside the test, whose answers the test can replace.
//!
//! Its tools are `write` and the idempotent `read`. Each answers with the id of its session.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use hivemesh_e2e::harness::*;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;

use crate::protocol::LEGACY;
use crate::protocol::mock::NOTE;

pub const INSTRUCTIONS: &str = "Read before you write.";

pub struct Request {
    pub head: Parts,
    pub body: Bytes,
    /// The body as JSON, or null.
    pub message: Value,
}

impl Request {
    /// The JSON-RPC method, or the HTTP method if there is none.
    pub fn method(&self) -> &str {
        self.message["method"].as_str().unwrap_or(self.head.method.as_str())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn session(&self) -> Option<&str> {
        self.header("mcp-session-id")
    }

    pub fn result(&self, result: Value) -> Answer {
        Answer::json(&json!({"jsonrpc": "2.0", "id": self.message["id"], "result": result}))
    }

    pub fn error(&self, error: Value) -> Answer {
        Answer::json(&json!({"jsonrpc": "2.0", "id": self.message["id"], "error": error}))
    }
}

#[derive(Default)]
pub struct Answer {
    /// With none, the connection is closed without an answer.
    pub status: Option<u16>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// The answer is held back until this is notified.
    pub after: Option<Arc<Notify>>,
}

impl Answer {
    pub fn hang_up() -> Self {
        Self::default()
    }

    pub fn status(status: u16) -> Self {
        Self { status: Some(status), ..Self::default() }
    }

    pub fn json(body: &Value) -> Self {
        Self { body: body.to_string().into(), ..Self::status(200) }.header("content-type", "application/json")
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

#[derive(Default)]
pub struct Server {
    /// Every request so far, including the one that is being answered.
    pub requests: Vec<Arc<Request>>,
    /// The sessions that it knows. They are numbered from 1.
    pub sessions: BTreeSet<String>,
    /// The names of more tools to list.
    pub more_tools: Vec<&'static str>,
}

impl Server {
    pub fn requests_of(&self, method: &str) -> impl Iterator<Item = &Arc<Request>> {
        self.requests.iter().filter(move |request| request.method() == method)
    }

    pub fn count(&self, method: &str) -> usize {
        self.requests_of(method).count()
    }

    /// Whether the request names a session that the server does not know.
    pub fn has_lost(&self, request: &Request) -> bool {
        request.session().is_some_and(|session| !self.sessions.contains(session))
    }

    pub fn tools(&self) -> Vec<Value> {
        let tool = |name: &&str| {
            let hints = json!({"readOnlyHint": *name == "read", "idempotentHint": *name == "read"});
            json!({"name": name, "inputSchema": {"type": "object"}, "annotations": hints})
        };
        ["read", "write"].iter().chain(&self.more_tools).map(tool).collect()
    }

    /// Answers `initialize`.
    pub fn open_session(&mut self, request: &Request, capabilities: Value) -> Answer {
        let session = self.count("initialize").to_string();
        self.sessions.insert(session.clone());
        let greeting = json!({
            "protocolVersion": LEGACY,
            "capabilities": capabilities,
            "serverInfo": {"name": "upstream", "version": "1"},
            "instructions": INSTRUCTIONS,
        });
        request.result(greeting).header("mcp-session-id", session)
    }

    /// What a server with no faults answers. It has no stream for notifications.
    pub fn answer(&mut self, request: &Request) -> Answer {
        match request.method() {
            "initialize" => self.open_session(request, json!({"tools": {}, "prompts": {}, "resources": {}})),
            "GET" | "DELETE" => Answer::status(405),
            _ if request.session().is_none() => Answer::status(400),
            _ if self.has_lost(request) => Answer::status(404),
            _ if request.message.get("id").is_none() => Answer::status(202),
            "ping" => request.result(json!({})),
            "tools/list" => request.result(json!({"tools": self.tools()})),
            "prompts/list" => request.result(json!({"prompts": [{"name": "greeting"}]})),
            "resources/list" => request.result(json!({"resources": [{"uri": NOTE, "name": "note"}]})),
            "tools/call" => request.result(json!({"content": [{"type": "text", "text": request.session()}]})),
            _ => request.error(json!({"code": -32601, "message": "Method not found"})),
        }
    }
}

type Handler = dyn Fn(&mut Server, &Request) -> Answer + Send + Sync;

/// It serves until the test's runtime ends.
pub struct Upstream {
    /// Such as `http://127.1.2.3:8000`.
    pub origin: String,
    server: Arc<Mutex<Server>>,
}

impl Upstream {
    /// `handler` answers each request, and leaves the ordinary ones to [`Server::answer`].
    pub async fn start(
        world: &World,
        handler: impl Fn(&mut Server, &Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((world.address(), 8000)).await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let server = Arc::<Mutex<Server>>::default();
        tokio::spawn(accept(listener, server.clone(), Arc::new(handler)));
        Self { origin, server }
    }

    pub fn bridge(&self) -> Manifest {
        Manifest::new("upstream", "mcp-bridge").with("url", format!("{}/mcp", self.origin))
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap()
    }

    pub fn count(&self, method: &str) -> usize {
        self.server().count(method)
    }

    /// Waits until it has had at least this many requests of a method.
    pub async fn receives(&self, method: &str, times: usize) {
        eventually(&format!("the server gets {method} {times} times"), async || {
            such_that(self.count(method), |count| *count >= times)
        })
        .await;
    }
}

async fn accept(listener: TcpListener, server: Arc<Mutex<Server>>, handler: Arc<Handler>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (server, handler) = (server.clone(), handler.clone());
        let service = service_fn(move |request| respond(request, server.clone(), handler.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// An error closes the connection.
async fn respond(
    request: hyper::Request<Incoming>,
    server: Arc<Mutex<Server>>,
    handler: Arc<Handler>,
) -> Result<hyper::Response<Full<Bytes>>, Box<dyn Error + Send + Sync>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let request =
        Arc::new(Request { head, message: serde_json::from_slice(&body).unwrap_or_default(), body });
    let answer = {
        let mut server = server.lock().unwrap();
        server.requests.push(request.clone());
        handler(&mut server, &request)
    };
    if let Some(release) = answer.after {
        release.notified().await;
    }
    let mut response = hyper::Response::builder().status(answer.status.ok_or("it hangs up")?);
    for (name, value) in answer.headers {
        response = response.header(name, value);
    }
    Ok(response.body(Full::from(answer.body))?)
}
