//! Network plumbing that knows nothing of MCP: the HTTP server, its TLS, and the HTTP client.

pub mod http_client;
pub mod server;
pub mod tls;
mod write_timeout;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// `text` as it may stand in any part of a URL.
pub fn percent_encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}
