//! Where an HTTP server is, and what both HTTP transports do with a request to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use hivemesh_addon_sdk::manifest::ClientCredentials;
use hivemesh_addon_sdk::{Delivery, Error, Result};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use reqwest::{Client, Request, Response, Url};

use super::oauth::Tokens;
use crate::backend::Flaw;
use crate::mcp::lines::Line;

#[derive(Clone)]
pub struct Address {
    pub url: Url,
    headers: HeaderMap,
}

impl Address {
    pub fn new(url: &str, headers: &BTreeMap<String, String>) -> Result<Self, Flaw> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Flaw::error("url", "`url` is not a URL", "start it with http:// or https://"))?;
        let header = |(name, value): (&String, &String)| {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            header.ok_or_else(|| {
                Flaw::error(
                    "headers",
                    format!("the header {name:?} is invalid"),
                    "a name has no spaces, and a value is one line",
                )
            })
        };
        Ok(Self { url, headers: headers.iter().map(header).collect::<Result<_, _>>()? })
    }

    pub fn connect(self, oauth: Option<&ClientCredentials>) -> Result<Arc<Connection>> {
        let keeps_the_request =
            |status| matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        let client = crate::http_client::confined(&self.url, keeps_the_request);
        let tokens =
            oauth.map(|credentials| Tokens::new(credentials.clone(), self.url.clone())).transpose()?;
        Ok(Arc::new(Connection { tokens, client: client.build()?, address: self }))
    }
}

pub struct Connection {
    pub address: Address,
    client: Client,
    tokens: Option<Tokens>,
}

impl Connection {
    /// A token that the server turns down is replaced, once.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> Result<Response> {
        let body = body.map(Bytes::from);
        let Some(tokens) = &self.tokens else { return self.send_once(method, url, headers, body).await };
        let token = Box::pin(tokens.header(None)).await?;
        headers.insert(AUTHORIZATION, token.clone());
        let response = self.send_once(method.clone(), url, headers.clone(), body.clone()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        headers.insert(AUTHORIZATION, Box::pin(tokens.header(Some(&token))).await?);
        self.send_once(method, url, headers, body).await
    }

    /// Sends the manifest's headers, and `headers` over them.
    async fn send_once(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Response> {
        for (name, value) in &self.address.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        if body.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let mut request = Request::new(method, url.clone());
        if !url.username().is_empty() {
            request = self.client.request(request.method().clone(), url.clone()).build().map_err(failure)?;
        }
        request.headers_mut().extend(headers);
        *request.body_mut() = body.map(Into::into);
        self.client.execute(request).await.map_err(failure)
    }
}

/// The URL is left out: it may hold a secret, and callers see this text.
fn failure(error: reqwest::Error) -> Error {
    let delivery = if error.is_connect() { Delivery::Refused } else { Delivery::Lost };
    let root = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source()).skip(1).last();
    let cause = root.map(ToString::to_string).unwrap_or_else(|| error.without_url().to_string());
    Error::new(format!("the server cannot be reached: {cause}")).with_delivery(delivery)
}

/// An HTTP failure that carries no JSON-RPC error.
pub fn rejection(status: StatusCode) -> Error {
    let (delivery, hint) = match status.as_u16() {
        401 | 403 => (
            Delivery::Refused,
            ": give a token in the manifest's `headers`, or for a browser login, bridge `npx mcp-remote URL`",
        ),
        300..=399 => (Delivery::Refused, ": give the URL that it redirects to"),
        502..=504 => (Delivery::Lost, ""),
        _ => (Delivery::Answered, ""),
    };
    Error::new(format!("the server answered HTTP {status}{hint}")).with_delivery(delivery)
}

/// The whole body, unless it is over `limit`.
pub async fn read_body(mut response: Response, limit: usize) -> Result<Line> {
    let (mut chunks, mut length) = (Vec::new(), 0);
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        length += chunk.len();
        if length > limit {
            return Ok(Line::TooLong { head: Bytes::new(), tail: Bytes::new() });
        }
        chunks.push(chunk);
    }
    Ok(Line::Whole(if chunks.len() == 1 { chunks.remove(0) } else { chunks.concat().into() }))
}
