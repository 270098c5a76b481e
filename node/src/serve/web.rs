//! The node's HTTP port: who may use it, and which path is whose.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::FutureExt;
use hivemesh_addon_sdk::json;
use hivemesh_registry::RegisterError;
use http::header::{AUTHORIZATION, CONNECTION, HOST, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use http::uri::Authority;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

use super::cors;
use crate::access::{Access, Denial, METADATA_PATH};
use crate::admin::api::Api;
use crate::front::Front;
use crate::front::http::{self as mcp, Body, Refusal};
use crate::net::http_client::is_loopback;
use crate::net::server::HttpService;
use crate::telemetry::audit;

pub struct Web {
    pub front: Arc<Front>,
    pub is_front: bool,
    pub api: Api,
    pub access: Arc<Access>,
    /// Set once the node can take the place of another.
    pub is_ready: AtomicBool,
    /// Cancelled at the first sign of shutdown.
    pub draining: CancellationToken,
    pub allowed_hosts: Vec<String>,
    /// On loopback, any other name in `Host` is a page that has rebound its own name to this machine.
    pub checks_host: bool,
}

/// Who can reach a listener.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Anyone,
    /// Only the node's own user, who needs no token.
    Owner,
}

#[derive(Debug, thiserror::Error)]
#[error("This {header} is not allowed. Add its host name to --allowed-hosts")]
struct ForbiddenHost {
    header: &'static str,
}

impl Web {
    pub fn service(self: &Arc<Self>, reach: Reach) -> impl HttpService + use<> {
        let web = self.clone();
        hyper::service::service_fn(move |request| web.clone().serve(request, reach).map(Ok::<_, Infallible>))
    }

    async fn serve(self: Arc<Self>, request: Request<Incoming>, reach: Reach) -> Response<Body> {
        let cors_origin = self.cors_origin(&request);
        let preflight = if cors_origin.is_some() { cors::preflight(&request) } else { None };
        let mut response = match preflight {
            Some(preflight) => preflight,
            None => self.route(request, reach).await.unwrap_or_else(Refusal::response),
        };
        if let Some(origin) = cors_origin {
            cors::allow(origin, response.headers_mut());
        }
        if self.draining.is_cancelled() {
            // The client's next request opens a new connection, which the balancer sends elsewhere.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn route(&self, request: Request<Incoming>, reach: Reach) -> Result<Response<Body>, Refusal> {
        let probe = |is_ok: bool| {
            let status = if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            Ok(mcp::json(status, json!({"ok": is_ok}).to_string()))
        };
        let path = request.uri().path();
        match path {
            "/healthz" => return probe(true),
            "/readyz" => return probe(self.is_ready()),
            _ => {}
        }
        if let Err(error) = self.check_origin(&request) {
            return Err(refused(None, path, StatusCode::FORBIDDEN, error.to_string()));
        }
        if path.starts_with(METADATA_PATH)
            && let Some(metadata) = self.access.metadata()
        {
            return Ok(mcp::json(StatusCode::OK, metadata.to_string()));
        }
        let is_mcp = is_mcp(path);
        let is_api = path.starts_with("/api/") || path == "/metrics";
        let caller = if reach == Reach::Anyone && (is_mcp || is_api) {
            self.access.authenticate(bearer_token(&request)).await
        } else {
            Ok(self.access.anonymous())
        };
        let caller = match caller {
            Ok(caller) => caller,
            Err(Denial::Undecided(why)) => {
                let mut response = refused(None, path, StatusCode::SERVICE_UNAVAILABLE, why).response();
                response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("5"));
                return Ok(response);
            }
            Err(Denial::Challenge(challenge)) => {
                let mut response = refused(None, path, StatusCode::UNAUTHORIZED, challenge.why).response();
                if let Ok(header) = HeaderValue::try_from(challenge.header) {
                    response.headers_mut().insert(WWW_AUTHENTICATE, header);
                }
                return Ok(response);
            }
        };
        if is_mcp {
            if !self.is_front {
                return Err(Refusal::new(StatusCode::NOT_FOUND, "This node has no `front` in its --roles"));
            }
            return mcp::serve(&self.front, caller, request).await;
        }
        if !caller.is_operator && path != "/api/tool" {
            let why = "This takes an operator: see [[operator]] in the access file";
            return Err(refused(caller.name(), path, StatusCode::FORBIDDEN, why.into()));
        }
        Box::pin(self.api.serve(&caller, request)).await
    }

    /// A node that has been ready stays so while the registry is away or full, because calls do not need that.
    fn is_ready(&self) -> bool {
        let has_lost_its_name = matches!(self.api.presence.failure(), Some(RegisterError::NameTaken(_)));
        self.is_ready.load(Relaxed) && !self.draining.is_cancelled() && !has_lost_its_name
    }

    /// The origin of a page that may use MCP here. With no authentication, any program on this machine can serve a
    /// page from loopback, so only the hosts that the operator has named count.
    fn cors_origin(&self, request: &Request<Incoming>) -> Option<HeaderValue> {
        let origin = request.headers().get(ORIGIN)?;
        let path = request.uri().path();
        let uri = Uri::try_from(origin.as_bytes()).ok()?;
        let is_allowed = self.is_named(uri.host()?) || self.access.is_required;
        let is_for_pages = is_mcp(path) || path.starts_with(METADATA_PATH);
        if is_for_pages && is_allowed && self.check_origin(request).is_ok() {
            Some(origin.clone())
        } else {
            None
        }
    }

    fn is_named(&self, host: &str) -> bool {
        self.allowed_hosts.iter().any(|allowed| allowed.trim().eq_ignore_ascii_case(host))
    }

    fn check_origin(&self, request: &Request<Incoming>) -> Result<(), ForbiddenHost> {
        let is_allowed = |host: &str| is_loopback(host) || self.is_named(host);
        let headers = request.headers();
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        if self.checks_host && !host.as_ref().is_some_and(|host| is_allowed(host.host())) {
            return Err(ForbiddenHost { header: "Host" });
        }
        // With tokens, a page that has rebound its name gains nothing, so the node's own pages work under any name.
        let is_own = |origin: &Uri| self.access.is_required && origin.authority() == host.as_ref();
        let is_allowed_origin = |origin: Uri| {
            origin.scheme().is_some() && (origin.host().is_some_and(is_allowed) || is_own(&origin))
        };
        if let Some(origin) = headers.get(ORIGIN)
            && !Uri::try_from(origin.as_bytes()).is_ok_and(is_allowed_origin)
        {
            return Err(ForbiddenHost { header: "Origin" });
        }
        Ok(())
    }
}

fn is_mcp(path: &str) -> bool {
    matches!(path, "/mcp" | "/mcp/")
}

fn bearer_token(request: &Request<Incoming>) -> Option<&str> {
    let header = str::from_utf8(request.headers().get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}

fn refused(caller: Option<&Arc<str>>, path: &str, status: StatusCode, why: String) -> Refusal {
    audit::record(
        "refusal",
        || json!({"caller": caller, "path": &path[..path.floor_char_boundary(256)], "status": status.as_u16(), "reason": why}),
    );
    Refusal::new(status, why)
}
