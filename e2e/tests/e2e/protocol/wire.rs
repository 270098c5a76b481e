//! A bare legacy client, and streams of messages in either era. Each request names the front that it goes to.

use hivemesh_e2e::harness::{Mcp, Node};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

pub fn request(id: u64, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

pub fn initialize(revision: &str) -> Value {
    let capabilities = json!({"elicitation": {}, "roots": {}});
    let client_info = json!({"name": "test", "version": "1"});
    request(
        0,
        "initialize",
        json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": client_info}),
    )
}

pub fn text_of(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

pub struct Session {
    id: String,
}

impl Session {
    pub async fn open(front: &Node, revision: &str) -> Self {
        let response = front.mcp().post(initialize(revision)).send().await.unwrap();
        let session = Self { id: response.headers()["mcp-session-id"].to_str().unwrap().to_owned() };
        assert_eq!(response.json::<Value>().await.unwrap()["result"]["protocolVersion"], revision);
        session.tell(front, json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
        session
    }

    pub fn post(&self, front: &Node, message: Value) -> RequestBuilder {
        front.mcp().post(message).header("mcp-session-id", &self.id)
    }

    pub fn bodiless(&self, front: &Node, method: Method) -> RequestBuilder {
        let request = front.mcp().http.request(method, front.mcp_url());
        request.header("accept", "text/event-stream").header("mcp-session-id", &self.id)
    }

    pub async fn tell(&self, front: &Node, message: Value) {
        assert_eq!(self.post(front, message).send().await.unwrap().status(), 202);
    }

    pub async fn answer(&self, front: &Node, question: &Value, result: &Value) {
        self.tell(front, json!({"jsonrpc": "2.0", "id": question["id"], "result": result})).await;
    }

    pub async fn request(&self, front: &Node, method: &str, params: Value) -> Result<Value, Value> {
        Mcp::outcome(self.post(front, request(1, method, params))).await
    }

    /// Every call has the id 1.
    pub async fn call(&self, front: &Node, params: Value) -> Stream {
        Stream::open(self.post(front, request(1, "tools/call", params))).await
    }

    pub async fn listen(&self, front: &Node) -> Stream {
        Stream::open(self.bodiless(front, Method::GET)).await
    }
}

/// The body of a response: events, or one JSON message.
pub struct Stream {
    response: Response,
    buffer: Vec<u8>,
}

impl Stream {
    pub async fn open(request: RequestBuilder) -> Self {
        Self::of(request.send().await.unwrap().error_for_status().unwrap())
    }

    pub fn of(response: Response) -> Self {
        Self { response, buffer: Vec::new() }
    }

    pub async fn data(&mut self) -> Option<String> {
        loop {
            while let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                let line = String::from_utf8(self.buffer.drain(..=end).collect()).unwrap();
                if let Some(data) = line.strip_prefix("data: ") {
                    return Some(data.trim_end().to_owned());
                }
            }
            match self.response.chunk().await.unwrap() {
                Some(chunk) => self.buffer.extend(chunk),
                None => {
                    return String::from_utf8(std::mem::take(&mut self.buffer))
                        .ok()
                        .filter(|rest| !rest.is_empty());
                }
            }
        }
    }

    pub async fn next(&mut self) -> Value {
        serde_json::from_str(&self.data().await.expect("the stream has ended")).unwrap()
    }
}
