//! A bare client of revision 2026-07-28. It shares no code with the product.

use serde_json::{Value, json};

use super::PATIENCE;

fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE)
}

pub(super) fn http() -> reqwest::Client {
    builder().build().unwrap()
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Mcp {
    pub http: reqwest::Client,
    pub url: String,
}

impl Mcp {
    pub fn new(url: String) -> Self {
        Self { http: http(), url }
    }

    /// The same endpoint, for a client that sends a bearer token.
    pub fn with_token(&self, token: &str) -> Self {
        let header = (reqwest::header::AUTHORIZATION, format!("Bearer {token}").parse().unwrap());
        Self {
            http: builder().default_headers([header].into_iter().collect()).build().unwrap(),
            url: self.url.clone(),
        }
    }

    /// A POST with the headers that every revision needs, and any body.
    pub fn post(&self, body: impl ToString) -> reqwest::RequestBuilder {
        let post = self.http.post(&self.url).header("content-type", "application/json");
        post.header("accept", "application/json, text/event-stream").body(body.to_string())
    }

    /// A well-formed modern request, to add to or send.
    pub fn prepare(&self, method: &str, mut params: Value) -> reqwest::RequestBuilder {
        params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
        let capabilities = &mut params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
        if !capabilities.is_object() {
            *capabilities = json!({});
        }
        let mut request = self.post(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        if let Some(name) = params["name"].as_str().or(params["uri"].as_str()) {
            request = request.header("mcp-name", name);
        }
        request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", method)
    }

    /// The result, or the error. A failure of HTTP itself is an error with no code.
    pub async fn request(&self, method: &str, params: Value) -> Result<Value, Value> {
        Self::outcome(self.prepare(method, params)).await
    }

    pub async fn outcome(request: reqwest::RequestBuilder) -> Result<Value, Value> {
        let body = async { request.send().await?.text().await }
            .await
            .map_err(|error| json!({"message": format!("{error:?}")}))?;
        let last = body.lines().rev().find_map(|line| line.strip_prefix("data: ")).unwrap_or(&body);
        let mut response: Value = serde_json::from_str(last).map_err(|_| json!({"message": body}))?;
        match response.get_mut("result") {
            Some(result) => Ok(result.take()),
            None => Err(response["error"].take()),
        }
    }

    /// A tool's structured content, or its whole result if it has none.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, Value> {
        let result = self.request("tools/call", json!({"name": tool, "arguments": arguments})).await?;
        Ok(result.get("structuredContent").unwrap_or(&result).clone())
    }

    /// The label of the probe that answers a tool.
    pub async fn who(&self, tool: &str) -> Result<String, Value> {
        Ok(self.call(tool, json!({})).await?["label"].as_str().unwrap_or_default().to_owned())
    }

    /// The names on every page of the tool list.
    pub async fn tools(&self) -> Vec<String> {
        let mut names = Vec::new();
        let mut params = json!({});
        loop {
            let page = self.request("tools/list", params).await.unwrap();
            for tool in page["tools"].as_array().unwrap() {
                names.push(tool["name"].as_str().unwrap().to_owned());
            }
            let Some(cursor) = page.get("nextCursor") else { return names };
            params = json!({"cursor": cursor});
        }
    }
}
