//! What every outgoing HTTP request of a node has in common.

use std::collections::BTreeMap;
use std::time::Duration;

use hivemesh_addon_sdk::grpc::{CONNECTION_WINDOW, STREAM_WINDOW};
use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, StatusCode, Url};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_REDIRECTS: usize = 5;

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

/// `key` is the manifest's key that holds the text.
#[derive(Debug, thiserror::Error)]
#[error("`{key}` is not a URL that starts with http:// or https://")]
pub struct InvalidUrl {
    key: &'static str,
}

pub fn parse_url(key: &'static str, text: &str) -> Result<Url, InvalidUrl> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(InvalidUrl { key }),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the header {name:?} needs a name with no spaces and one line of text")]
pub struct InvalidHeader {
    name: String,
}

/// A manifest's `headers`.
pub fn header_map(headers: &BTreeMap<String, String>) -> Result<HeaderMap, InvalidHeader> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        match (HeaderName::try_from(name), HeaderValue::try_from(value.trim())) {
            (Ok(name), Ok(value)) => map.append(name, value),
            _ => return Err(InvalidHeader { name: name.clone() }),
        };
    }
    Ok(map)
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
