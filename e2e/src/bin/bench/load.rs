//! Closed-loop load on one endpoint. Every reply is checked, and a wrong one ends the run.

use std::cell::Cell;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::meter;

/// Ends every message, so that a reply which was cut short fails.
pub const END_MARKER: &str = "END-MARK";

#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

#[derive(Clone)]
pub struct Workload {
    pub method: &'static str,
    pub params: Value,
    /// What every reply must hold.
    pub expect: String,
    pub era: Era,
    pub connections: usize,
    pub token: Option<String>,
}

pub struct Measurement {
    /// Microseconds a request, for each process that was named.
    pub cpu: Vec<f64>,
    /// The median, in microseconds.
    pub latency: f64,
}

pub fn text(bytes: usize) -> String {
    format!("{}{END_MARKER}", &"lorem ipsum ".repeat(bytes / 12 + 1)[..bytes - END_MARKER.len()])
}

impl Workload {
    pub fn new(method: &'static str, params: Value, expect: &str) -> Self {
        Self { method, params, expect: expect.to_owned(), era: Era::Modern, connections: 32, token: None }
    }

    pub fn call(tool: &str, arguments: Value, expect: &str) -> Self {
        Self::new("tools/call", json!({"name": tool, "arguments": arguments}), expect)
    }

    pub fn echo(tool: &str, bytes: usize) -> Self {
        Self::call(tool, json!({"message": text(bytes)}), END_MARKER)
    }

    pub fn list() -> Self {
        Self::new("tools/list", json!({}), "inputSchema").with_connections(8)
    }

    pub fn with_era(self, era: Era) -> Self {
        Self { era, ..self }
    }

    pub fn with_connections(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    /// The message, up to where its id goes.
    pub fn message_prefix(&self) -> String {
        let mut params = self.params.clone();
        if self.era == Era::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
            params["_meta"]["io.modelcontextprotocol/clientInfo"] = json!({"name": "bench", "version": "1"});
        }
        format!(r#"{{"jsonrpc":"2.0","method":"{}","params":{params},"id":"#, self.method)
    }

    pub fn check(&self, reply: &[u8]) {
        let has = |text: &str| memmem::find(reply, text.as_bytes()).is_some();
        let is_right = has(&self.expect) && has("\"result\"") && !has("\"isError\":true");
        assert!(is_right, "a wrong reply: {}", String::from_utf8_lossy(&reply[..reply.len().min(400)]));
    }

    async fn headers(&self, url: &Uri) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let set = |headers: &mut HeaderMap, name, value: &str| {
            headers.insert(HeaderName::from_static(name), HeaderValue::from_str(value).unwrap());
        };
        for (name, value) in [
            ("host", "localhost"),
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
        ] {
            set(&mut headers, name, value);
        }
        if let Some(token) = &self.token {
            set(&mut headers, "authorization", &format!("Bearer {token}"));
        }
        if self.era == Era::Modern {
            set(&mut headers, "mcp-protocol-version", "2026-07-28");
            set(&mut headers, "mcp-method", self.method);
            if let Some(name) = self.params["name"].as_str().or(self.params["uri"].as_str()) {
                set(&mut headers, "mcp-name", name);
            }
            return headers;
        }
        let initialize = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}});
        let mut connection = connect(url).await;
        for message in [
            json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": initialize}),
            json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        ] {
            let (answer, _) = post(&mut connection, url, &headers, message.to_string()).await;
            if let Some(session) = answer.get("mcp-session-id") {
                headers.insert("mcp-session-id", session.clone());
            }
        }
        set(&mut headers, "mcp-protocol-version", "2025-11-25");
        headers
    }

    /// The median of three runs of `length`, after a short one that warms up.
    pub async fn measure(&self, url: &str, processes: &[u32], length: Duration) -> Measurement {
        let url: Uri = url.parse().unwrap();
        let headers = self.headers(&url).await;
        let message_prefix = self.message_prefix();
        let next_id = Cell::new(1_u64);
        let mut connections = join_all((0..self.connections).map(|_| connect(&url))).await;
        let mut runs = Vec::new();
        for length in [length / 4, length, length, length] {
            let before: Vec<_> = processes.iter().map(|process| meter::cpu(*process)).collect();
            let end = Instant::now() + length;
            let clients = connections.iter_mut().map(async |connection| {
                let mut latencies = Vec::new();
                while latencies.is_empty() || Instant::now() < end {
                    let sent = Instant::now();
                    let id = next_id.replace(next_id.get() + 1);
                    self.check(&post(connection, &url, &headers, format!("{message_prefix}{id}}}")).await.1);
                    latencies.push(sent.elapsed().as_secs_f64() * 1e6);
                }
                latencies
            });
            let latencies = clients.collect::<futures_util::stream::FuturesUnordered<_>>();
            let latencies = futures_util::StreamExt::concat(latencies).await;
            let cpu = processes
                .iter()
                .zip(before)
                .map(|(process, before)| (meter::cpu(*process) - before) / latencies.len() as f64)
                .collect();
            runs.push(Measurement { cpu, latency: meter::quantile(latencies, 0.5) });
        }
        let median = |figure: &dyn Fn(&Measurement) -> f64| {
            meter::quantile(runs[1..].iter().map(figure).collect(), 0.5)
        };
        Measurement {
            cpu: (0..processes.len()).map(|n| median(&|run| run.cpu[n])).collect(),
            latency: median(&|run| run.latency),
        }
    }
}

async fn connect(url: &Uri) -> SendRequest<Full<Bytes>> {
    let stream = TcpStream::connect(url.authority().unwrap().as_str()).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn post(
    connection: &mut SendRequest<Full<Bytes>>,
    url: &Uri,
    headers: &HeaderMap,
    body: String,
) -> (HeaderMap, Bytes) {
    let mut request = Request::post(url.path()).body(Full::from(body)).unwrap();
    request.headers_mut().clone_from(headers);
    connection.ready().await.unwrap();
    let (head, body) = connection.send_request(request).await.unwrap().into_parts();
    (head.headers, body.collect().await.unwrap().to_bytes())
}
