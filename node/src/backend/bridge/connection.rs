//! Where an HTTP server is, and what both HTTP transports do with a request to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use hivemesh_addon_sdk::Result;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::{Client, Request, Response, Url};

use super::cookies::Cookies;
use super::error::RequestError;
use super::oauth::Tokens;
use crate::manifest::{ClientCredentials, Flaw, Secrets};
use crate::mcp::Message;
use crate::memory::Intake;
use crate::net::http_client;

const MAX_ERROR_BODY: usize = 64 << 10;

#[derive(Clone)]
pub struct Address {
    pub url: Url,
    headers: HeaderMap,
}

impl Address {
    pub fn new(url: &str, headers: &BTreeMap<String, String>) -> Result<Self, Flaw> {
        const HINT: &str = "see docs/manifests.md";
        Ok(Self {
            url: http_client::parse_url("url", url).map_err(|error| Flaw::error("url", error, HINT))?,
            headers: http_client::header_map(headers).map_err(|error| Flaw::error("headers", error, HINT))?,
        })
    }
}

/// One session's way to the server. Sessions share connections and tokens, but not cookies.
pub struct Connection {
    pub address: Address,
    pub cookies: Cookies,
    client: Client,
    tokens: Option<Arc<Tokens>>,
}

/// What to do when the server refuses an OAuth token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnRefusedToken {
    /// Get another, and send the request again.
    Resend,
    /// The request is a call, which may have run all the same. A harmless request must find out.
    Fail,
}

impl Connection {
    pub fn new(address: Address, oauth: Option<&ClientCredentials>, secrets: &Secrets) -> Result<Self> {
        let keeps_the_request =
            |status| matches!(status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        let client = http_client::confined(&address.url, keeps_the_request).build()?;
        let tokens = match oauth {
            Some(credentials) => {
                Some(Arc::new(Tokens::new(credentials.clone(), &address.url, secrets.clone())?))
            }
            None => None,
        };
        Ok(Self { address, cookies: Cookies::default(), client, tokens })
    }

    pub fn for_new_session(&self) -> Arc<Self> {
        Arc::new(Self {
            address: self.address.clone(),
            cookies: Cookies::default(),
            client: self.client.clone(),
            tokens: self.tokens.clone(),
        })
    }

    pub fn refused_tokens(&self) -> u64 {
        self.tokens.as_ref().map_or(0, |tokens| tokens.refused())
    }

    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Option<Vec<u8>>,
        on_refused_token: OnRefusedToken,
    ) -> Result<Response, RequestError> {
        let body = body.map(Bytes::from);
        let Some(tokens) = &self.tokens else { return self.send_once(method, url, headers, body).await };
        // Boxed, so that requests without OAuth do not carry its size.
        Box::pin(async move {
            let token = tokens.header(None).await?;
            headers.insert(AUTHORIZATION, token.clone());
            let response = self.send_once(method.clone(), url, headers.clone(), body.clone()).await?;
            if response.status() != StatusCode::UNAUTHORIZED || on_refused_token == OnRefusedToken::Fail {
                return Ok(response);
            }
            headers.insert(AUTHORIZATION, tokens.header(Some(&token)).await?);
            self.send_once(method, url, headers, body).await
        })
        .await
    }

    /// Sends the manifest's headers, and `headers` over them.
    async fn send_once(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Response, RequestError> {
        for (name, value) in &self.address.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        self.cookies.add_to(&mut headers, url);
        if body.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let mut request = Request::new(method, url.clone());
        if !url.username().is_empty() {
            request = self.client.request(request.method().clone(), url.clone()).build().map_err(failure)?;
        }
        if request.headers().is_empty() {
            *request.headers_mut() = headers;
        } else {
            request.headers_mut().extend(headers);
        }
        *request.body_mut() = body.map(Into::into);
        let response = self.client.execute(request).await.map_err(failure)?;
        self.cookies.keep(&response);
        Ok(response)
    }
}

/// The URL is left out: it may hold a secret, and callers see this text.
pub fn failure(error: reqwest::Error) -> RequestError {
    let was_sent = !error.is_connect();
    let root =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).skip(1).last();
    let cause = root.map(ToString::to_string).unwrap_or_else(|| error.without_url().to_string());
    if was_sent {
        RequestError::Lost(format!("the connection to the server broke: {cause}"))
    } else {
        RequestError::Unreachable(format!("the server cannot be reached: {cause}"))
    }
}

/// A response that is no success, with the JSON-RPC error in its body if it has one.
pub async fn refusal(response: Response, intake: Intake) -> RequestError {
    let status = response.status();
    let body = intake.read_body(response, MAX_ERROR_BODY).await.ok().flatten().unwrap_or_default();
    match Message::parse(&body) {
        Ok(Message::Response { outcome: Err(error), .. }) => {
            RequestError::Status { status, error: Some(error) }
        }
        _ => RequestError::Status { status, error: None },
    }
}
