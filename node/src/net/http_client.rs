//! What every outgoing HTTP request of a node has in common.

use std::time::Duration;

use hivemesh_addon_sdk::grpc::{CONNECTION_WINDOW, STREAM_WINDOW};
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, StatusCode, Url};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

/// A client for requests to `url`'s host. Proxy variables apply, except to this machine.
pub fn builder(url: &Url) -> ClientBuilder {
    // Compressed answers are read, but not asked for: between servers they cost more than they save.
    let headers = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]);
    let builder = Client::builder()
        .user_agent(concat!("hivemesh/", env!("CARGO_PKG_VERSION")))
        .default_headers(headers)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .http2_initial_connection_window_size(CONNECTION_WINDOW);
    // Loading the system's authorities takes time, and fails where there are none.
    let builder = if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) };
    if url.host_str().is_some_and(is_loopback) { builder.no_proxy() } else { builder }
}

/// A client whose headers are credentials: it takes the redirects that `follows` allows, and none to another host.
pub fn confined(url: &Url, follows: fn(StatusCode) -> bool) -> ClientBuilder {
    let origin = url.origin();
    builder(url).connect_timeout(CONNECT_TIMEOUT).redirect(Policy::custom(move |hop| {
        let is_allowed = follows(hop.status()) && hop.url().origin() == origin;
        if is_allowed && hop.previous().len() <= MAX_REDIRECTS { hop.follow() } else { hop.stop() }
    }))
}

/// Whether a host name, as a URL or a header has it, means this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// Whether what is sent to `url` is safe from others on the network.
pub fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && url.host_str().is_some_and(is_loopback))
}
