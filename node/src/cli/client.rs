//! How a command finds a node and talks to it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use reqwest::{RequestBuilder, Response, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::mcp::Message;
use crate::net::http_client;
use crate::serve::ControlSocket;

const DEFAULT_URL: &str = "http://127.0.0.1:7700";
/// A variable and not a flag, which would show in the process list.
const TOKEN: &str = "HIVEMESH_TOKEN";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Connection {
    /// A node's HTTP address [default: http://127.0.0.1:7700, or else your newest --stdio node]
    #[arg(long, env = "HIVEMESH_URL")]
    pub url: Option<String>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// No node answers.
#[derive(Debug)]
pub struct Unreachable(String);

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "no node answers at {}; start one with `hivemesh serve`, or pass --url", self.0)
    }
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
}

impl Connection {
    pub async fn open(&self) -> Result<Client> {
        if let Some(url) = &self.url {
            return Client::new(url, None);
        }
        let default = Client::new(DEFAULT_URL, None)?;
        match default.get("healthz").timeout(Duration::from_secs(2)).send().await {
            Err(_) if let Some(socket) = ControlSocket::running().first() => {
                Client::new(DEFAULT_URL, Some(socket))
            }
            _ => Ok(default),
        }
    }
}

impl Client {
    fn new(url: &str, socket: Option<&Path>) -> Result<Self> {
        // People paste the address that they gave their MCP client.
        let root = url.trim_end_matches('/').trim_end_matches("/mcp");
        let scheme = if root.contains("://") { "" } else { "http://" };
        let base = Url::parse(&format!("{scheme}{root}/")).context("--url is not a URL")?;
        let builder = http_client::builder(&base).connect_timeout(Duration::from_secs(5));
        let token = std::env::var(TOKEN)
            .ok()
            .filter(|token| !token.is_empty())
            .map(|token| format!("Bearer {}", token.trim()).parse());
        let token = token.transpose().with_context(|| format!("{TOKEN} is not a token"))?;
        let builder = builder
            .default_headers(token.map(|token| (http::header::AUTHORIZATION, token)).into_iter().collect());
        let builder = if let Some(socket) = socket { builder.unix_socket(socket) } else { builder };
        Ok(Self { http: builder.build()?, base })
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.base))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.base))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let place = self.base.origin().ascii_serialization();
        request
            .send()
            .await
            .map_err(|error| anyhow!("{}", anyhow!(error).root_cause()).context(Unreachable(place)))
    }

    pub async fn read<T: DeserializeOwned>(&self, endpoint: &str) -> Result<T> {
        self.api(self.get(&format!("api/{endpoint}"))).await
    }

    pub async fn submit<T: DeserializeOwned>(&self, endpoint: &str, body: &impl Serialize) -> Result<T> {
        self.api(self.post(&format!("api/{endpoint}")).json(body)).await
    }

    async fn api<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let response = self.send(request.timeout(PATIENCE)).await?;
        let (status, body) = (response.status(), response.bytes().await?);
        if !status.is_success()
            && let Ok(Message::Response { outcome: Err(error), .. }) = Message::parse(&body)
        {
            let hint = (status == http::StatusCode::UNAUTHORIZED).then(|| format!(" (set {TOKEN})"));
            return Err(anyhow!("{}{}", error.message, hint.unwrap_or_default()));
        }
        serde_json::from_slice(&body)
            .map_err(|_| anyhow!("{} does not answer like a hivemesh node (HTTP {status})", self.base))
    }
}
