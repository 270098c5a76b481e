//! A client of either era that can have many calls in flight.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hivemesh_e2e::harness::Mcp;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::LEGACY;

pub struct Client {
    mcp: Mcp,
    /// Only a legacy client has one.
    session: Option<String>,
}

impl Client {
    pub fn modern(mcp: Mcp) -> Self {
        Self { mcp, session: None }
    }

    pub async fn legacy(mcp: Mcp) -> Self {
        let about = json!({"name": "stress", "version": "1"});
        let params = json!({"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": about});
        let initialize = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        let response = mcp.post(initialize).send().await.unwrap();
        let session = response.headers()["mcp-session-id"].to_str().unwrap().to_owned();
        let client = Self { mcp, session: Some(session) };
        let initialized = client.mcp.post(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        assert_eq!(client.in_session(initialized).send().await.unwrap().status(), 202);
        client
    }

    fn in_session(&self, request: RequestBuilder) -> RequestBuilder {
        let session = self.session.as_ref().expect("a modern client has no session");
        request.header("mcp-session-id", session).header("mcp-protocol-version", LEGACY)
    }

    /// A call that wants every log message. A legacy one has its tool's name before its arguments.
    pub fn call(&self, tool: &str, arguments: Value, mut meta: Value) -> RequestBuilder {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        if self.session.is_none() {
            meta["io.modelcontextprotocol/logLevel"] = json!("debug");
            let params = json!({"name": tool, "arguments": arguments, "_meta": meta});
            return self.mcp.prepare("tools/call", params);
        }
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let params = format!(r#"{{"name":"{tool}","arguments":{arguments},"_meta":{meta}}}"#);
        let message = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#);
        self.in_session(self.mcp.post(message))
    }

    /// The request for a legacy client's stream of messages that belong to no call.
    pub fn listen(&self) -> RequestBuilder {
        self.in_session(self.mcp.http.get(&self.mcp.url).header("accept", "text/event-stream"))
    }
}

/// The result or the error in a response's body, which is JSON or events. There must be exactly one.
pub fn answer_in(body: &[u8]) -> Result<Result<Value, Value>, String> {
    let body = str::from_utf8(body).map_err(|error| format!("the body is not UTF-8: {error}"))?;
    let mut texts: Vec<_> = body.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
    if body.starts_with('{') {
        texts = vec![body];
    }
    let mut answers = Vec::new();
    for text in texts {
        let mut message: Value =
            serde_json::from_str(text).map_err(|error| format!("{error} in {text:?}"))?;
        if message["result"].is_object() {
            answers.push(Ok(message["result"].take()));
        } else if message["error"]["code"].is_i64() {
            answers.push(Err(message["error"].take()));
        }
    }
    if answers.len() != 1 {
        return Err(format!("{} answers in {body:?}", answers.len()));
    }
    Ok(answers.remove(0))
}
