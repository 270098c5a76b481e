//! How a command finds a node and talks to it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use reqwest::{RequestBuilder, Response, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::mcp::Message;
use crate::net::http_client;
use crate::serve::ControlSocket;

const DEFAULT_URL: &str = "http://127.0.0.1:7700";
/// A variable and not a flag, which would show in the process list.
const TOKEN_VARIABLE: &str = "HIVEMESH_TOKEN";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For finding out whether a node listens at the default address.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Connection {
    /// A node's HTTP address [default: http://127.0.0.1:7700, or else your newest --stdio node]
    #[arg(long, env = "HIVEMESH_URL")]
    pub url: Option<String>,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("no node answers at {origin}; start one with `hivemesh serve`, or pass --url")]
pub struct Unreachable {
    origin: String,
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
        match default.get("healthz").timeout(PROBE_TIMEOUT).send().await {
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
        let mut builder = http_client::builder(&base).connect_timeout(CONNECT_TIMEOUT);
        if let Ok(token) = std::env::var(TOKEN_VARIABLE)
            && !token.is_empty()
        {
            let value = format!("Bearer {}", token.trim())
                .parse()
                .with_context(|| format!("{TOKEN_VARIABLE} is not a token"))?;
            builder =
                builder.default_headers(http::HeaderMap::from_iter([(http::header::AUTHORIZATION, value)]));
        }
        if let Some(socket) = socket {
            builder = builder.unix_socket(socket);
        }
        Ok(Self { http: builder.build()?, base })
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.base))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.base))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            let root_cause = anyhow!("{}", anyhow!(error).root_cause());
            root_cause.context(Unreachable { origin: self.base.origin().ascii_serialization() })
        })
    }

    pub async fn read<T: DeserializeOwned>(&self, endpoint: &str) -> Result<T> {
        self.api(self.get(&format!("api/{endpoint}"))).await
    }

    pub async fn submit<T: DeserializeOwned>(&self, endpoint: &str, body: &impl Serialize) -> Result<T> {
        self.api(self.post(&format!("api/{endpoint}")).json(body)).await
    }

    async fn api<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let response = self.send(request.timeout(REQUEST_TIMEOUT)).await?;
        let status = response.status();
        let body = response.bytes().await?;
        if !status.is_success()
            && let Ok(Message::Response { outcome: Err(error), .. }) = Message::parse(&body)
        {
            if status == http::StatusCode::UNAUTHORIZED {
                bail!("{} (set {TOKEN_VARIABLE})", error.message);
            }
            bail!("{}", error.message);
        }
        serde_json::from_slice(&body)
            .map_err(|_| anyhow!("{} does not answer like a hivemesh node (HTTP {status})", self.base))
    }
}
