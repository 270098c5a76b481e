//! Sends requests to one host. Credentials go to that host alone: a redirect to any other is not followed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use hivemesh_addon_sdk::{Call, Reply, Result};
use http::HeaderMap;
use reqwest::{Client, Response, Url};

use super::response_headers::ArgumentFor;
use super::{Request, response};
use crate::backend::external::error::ToolError;
use crate::backend::external::{ToolContext, values};
use crate::net::http_client;

/// An addon's senders, so that its tools share connections.
pub struct Senders {
    headers: HeaderMap,
    by_origin: HashMap<String, Arc<Sender>>,
}

pub struct Sender {
    client: Client,
    pub headers: HeaderMap,
}

impl Senders {
    pub fn new(headers: &BTreeMap<String, String>) -> Result<Self> {
        Ok(Self { headers: http_client::header_map(headers)?, by_origin: HashMap::new() })
    }

    /// The sender for the URL's origin. Creating one blocks while the system's root certificates are loaded.
    pub fn for_url(&mut self, url: &Url) -> Result<Arc<Sender>> {
        let origin = url.origin().ascii_serialization();
        if let Some(sender) = self.by_origin.get(&origin) {
            return Ok(sender.clone());
        }
        let client = http_client::confined(url, |_| false).build()?;
        let sender = Arc::new(Sender { client, headers: self.headers.clone() });
        self.by_origin.insert(origin, sender.clone());
        Ok(sender)
    }
}

impl Sender {
    /// Follows redirects, and leaves `request` as the one that was answered.
    pub async fn send(&self, request: &mut Request) -> Result<Response, ToolError> {
        let mut redirects = 0;
        loop {
            let response = self.send_once(request).await?;
            if redirects == http_client::MAX_REDIRECTS || !request.follow(&response) {
                return Ok(response);
            }
            redirects += 1;
        }
    }

    /// The manifest's headers take precedence, so that no value replaces a credential.
    async fn send_once(
        &self,
        Request { method, url, headers, body }: &Request,
    ) -> Result<Response, ToolError> {
        // Some servers refuse a POST that does not state its length, even if that is 0.
        let is_empty_write = body.is_none() && ["POST", "PUT", "PATCH"].contains(&method.as_str());
        let request = self.client.request(method.clone(), url.clone());
        let request = request.headers(headers.clone()).headers(self.headers.clone());
        let request = match body {
            Some(body) => request.body(body.clone()),
            None if is_empty_write => request.header("content-length", 0),
            None => request,
        };
        request.send().await.map_err(response::transport_error)
    }

    /// Sends the request of a call, and turns the response into the call's result.
    pub async fn answer(
        &self,
        mut request: Request,
        argument_for: ArgumentFor<'_>,
        call: &Call,
        context: &ToolContext,
    ) -> Result<Reply, ToolError> {
        for (name, value) in values::trace(call) {
            request.header(name, value)?;
        }
        let method = request.method.clone();
        let outcome = match self.send(&mut request).await {
            Ok(response) => response::reply(response, &method, &request, argument_for, context).await,
            Err(error) => Err(error),
        };
        // A server's error message may quote the request.
        let host = || request.url.authority().rsplit('@').next().unwrap_or_default();
        outcome
            .map_err(|error| error.map_message(|why| context.secrets.scrub(&why).replace(host(), "[hidden]")))
    }
}
