//! The node's HTTP port: who may use it, and which path is whose.

use std::sync::Arc;

use hivemesh_addon_sdk::json;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

use crate::admin::api::Api;
use crate::front::Front;
use crate::front::http::{self as mcp, Body, Refusal};
use crate::http_client::is_loopback;

pub struct Web {
    pub front: Arc<Front>,
    pub is_front: bool,
    pub api: Api,
    /// Cancelled at the first sign of shutdown.
    pub draining: CancellationToken,
    pub allowed_hosts: Vec<String>,
    /// On loopback, any other name in `Host` is a page that has rebound its own name to this machine.
    pub checks_host: bool,
}

impl Web {
    pub async fn serve(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let probe = |is_fine: bool| {
            let status = if is_fine { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            Ok(mcp::json(status, json!({"ok": is_fine}).to_string()))
        };
        let outcome = match (request.uri().path(), self.admit(&request)) {
            ("/healthz", _) => probe(true),
            ("/readyz", _) => probe(self.front.settled.is_cancelled() && !self.draining.is_cancelled()),
            (_, Err(refusal)) => Err(refusal),
            ("/mcp" | "/mcp/", _) if self.is_front => mcp::serve(&self.front, request).await,
            ("/mcp" | "/mcp/", _) => {
                Err(Refusal::new(StatusCode::NOT_FOUND, "This node has no `front` in its --roles"))
            }
            _ => Box::pin(self.api.serve(request)).await,
        };
        let mut response = outcome.unwrap_or_else(Refusal::response);
        if self.draining.is_cancelled() {
            // The client's next request opens a new connection, which the balancer sends elsewhere.
            response.headers_mut().insert(http::header::CONNECTION, http::HeaderValue::from_static("close"));
        }
        response
    }

    fn admit(&self, request: &Request<Incoming>) -> Result<(), Refusal> {
        let is_allowed = |host: &str| {
            is_loopback(host) || self.allowed_hosts.iter().any(|it| it.trim().eq_ignore_ascii_case(host))
        };
        let refuse = |header: &str| {
            Err(Refusal::new(
                StatusCode::FORBIDDEN,
                format!("This {header} is not allowed. Add its host name to --allowed-hosts"),
            ))
        };
        let headers = request.headers();
        let host = headers
            .get(HOST)
            .map_or(request.uri().authority().cloned(), |host| Authority::try_from(host.as_bytes()).ok());
        if self.checks_host && !host.is_some_and(|host| is_allowed(host.host())) {
            return refuse("Host");
        }
        match headers.get(ORIGIN).map(|origin| Uri::try_from(origin.as_bytes())) {
            Some(origin)
                if !origin.as_ref().is_ok_and(|origin| {
                    origin.scheme().is_some() && origin.host().is_some_and(is_allowed)
                }) =>
            {
                refuse("Origin")
            }
            _ => Ok(()),
        }
    }
}
