//! The servers that the benchmark brings: an upstream that costs next to nothing, and a bare rmcp server.

use std::convert::Infallible;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::sync::Arc;

use bytes::Bytes;
use hivemesh_addon_sdk::{Json, Object};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Speaks 2025-11-25. Each of its tools returns its `message`, and any other JSON is sent back as it came.
struct Upstream {
    list: String,
}

impl Upstream {
    fn new(tools: usize) -> Self {
        let names = ["echo".to_owned()].into_iter().chain((1..tools).map(|number| format!("tool_{number}")));
        let description = "Gives back the message that it is sent. Descriptions of real tools run to about this many characters.";
        let schema = json!({"type": "object", "required": ["message"], "properties": {"message": {"type": "string", "description": "What to give back"}, "data": {}}});
        let tools: Value = names
            .map(|name| json!({"name": name, "description": description, "inputSchema": schema}))
            .collect();
        Self { list: json!({"tools": tools}).to_string() }
    }

    fn answer(&self, text: &Bytes) -> Option<String> {
        let message = Object::from_text(text).ok()?;
        let result = |result: &dyn std::fmt::Display| {
            Some(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, message.get("id")?))
        };
        match message.string("method").as_deref() {
            Some("tools/call") => {
                let arguments = message.get("params")?.object()?.get("arguments")?.object()?;
                let data = arguments
                    .get("data")
                    .map(|data| format!(r#","structuredContent":{{"data":{data}}}"#))
                    .unwrap_or_default();
                result(&format_args!(
                    r#"{{"content":[{{"type":"text","text":{}}}]{data}}}"#,
                    arguments.get("message")?
                ))
            }
            Some("tools/list") => result(&self.list),
            Some("initialize") => result(
                &json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "upstream", "version": "1"}}),
            ),
            Some("ping") => result(&Json::EMPTY_OBJECT),
            Some(_) => Some(format!(
                r#"{{"jsonrpc":"2.0","id":{},"error":{{"code":-32601,"message":"No"}}}}"#,
                message.get("id")?
            )),
            None => Some(message.to_json().to_string()),
        }
    }
}

pub fn upstream_on_stdio(tools: usize) {
    let upstream = Upstream::new(tools);
    let mut input = BufReader::with_capacity(64 << 10, io::stdin());
    let mut output = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line).unwrap() > 0 {
        if let Some(answer) = upstream.answer(&std::mem::take(&mut line).into()) {
            writeln!(output, "{answer}").unwrap();
        }
        if !input.buffer().contains(&b'\n') {
            output.flush().unwrap();
        }
    }
}

async fn accept(address: &str, mut serve: impl FnMut(TokioIo<tokio::net::TcpStream>)) {
    let listener = TcpListener::bind(address).await.unwrap();
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        serve(TokioIo::new(stream));
    }
}

pub async fn upstream_on_http(address: &str, tools: usize) {
    let upstream = &*Box::leak(Box::new(Upstream::new(tools)));
    let service = hyper::service::service_fn(move |request: Request<Incoming>| async move {
        // It also acts as an OTLP collector, which accepts anything under `/v1/`.
        let status_without_answer = if request.method() != "POST" {
            405
        } else if request.uri().path().starts_with("/v1/") {
            200
        } else {
            202
        };
        let answer =
            request.into_body().collect().await.ok().and_then(|body| upstream.answer(&body.to_bytes()));
        let response = Response::builder()
            .status(if answer.is_some() { 200 } else { status_without_answer })
            .header("content-type", "application/json");
        Ok::<_, Infallible>(response.body(Full::<Bytes>::from(answer.unwrap_or_default())).unwrap())
    });
    accept(address, |stream| drop(tokio::spawn(http1::Builder::new().serve_connection(stream, service))))
        .await;
}

#[derive(Clone)]
struct Echo;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Message {
    message: String,
}

#[rmcp::tool_router(server_handler)]
impl Echo {
    #[rmcp::tool(description = "Gives back the message")]
    fn echo(&self, Parameters(input): Parameters<Message>) -> String {
        input.message
    }
}

/// In its quickest form: no sessions, and JSON replies.
pub async fn rmcp(address: &str) {
    let config =
        StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
    let service = TowerToHyperService::new(StreamableHttpService::new(
        || Ok(Echo),
        Arc::new(LocalSessionManager::default()),
        config,
    ));
    accept(address, |stream| {
        drop(tokio::spawn(http1::Builder::new().serve_connection(stream, service.clone())))
    })
    .await;
}
