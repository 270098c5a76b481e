//! Addons as gRPC services. [`serve`] is all that an author needs. The rest is shared with nodes, so that both
//! ends of the contract are written once.

mod gateway;
mod join;
mod process;
mod reloading;
mod service;
mod stream;
mod tls;

use std::time::Duration;

pub use gateway::{nested_call, outcome_event};
pub use process::{LISTEN_VARIABLE, serve};
pub use stream::{CallEvents, receive, respond, status_error};
pub use tls::{Acceptor, Certificates, Holder, Presented};
use tonic::transport::Endpoint;

use crate::{Error, Result};

/// How to reach `HOST:PORT`, `http://HOST:PORT` or `unix:PATH`.
pub fn endpoint(address: &str) -> Result<Endpoint> {
    let has_scheme = address.starts_with("unix:") || address.contains("://");
    let uri = if has_scheme { address.to_owned() } else { format!("http://{address}") };
    let endpoint = Endpoint::from_shared(uri)
        .map_err(|_| Error::new("the address is not HOST:PORT, http://HOST:PORT or unix:PATH"))?;
    Ok(endpoint
        .connect_timeout(Duration::from_secs(2))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW))
}

/// Like [`endpoint`], for a node. Other gRPC libraries refuse keepalives this frequent.
///
/// A node that answers none for 10 s counts as gone, and calls in flight to it fail.
pub fn node_endpoint(address: &str) -> Result<Endpoint> {
    Ok(endpoint(address)?.http2_keep_alive_interval(KEEPALIVE).keep_alive_timeout(KEEPALIVE))
}

/// How often a connection to or from a node is tested, and how long the answer may take.
pub const KEEPALIVE: Duration = Duration::from_secs(5);
/// HTTP/2 flow control for one call. It is also what a call holds while its result waits for memory.
pub const STREAM_WINDOW: u32 = 1 << 20;
/// HTTP/2 flow control for all calls on a connection. Calls that wait for memory must not use it up.
pub const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// Streams that may be cancelled before they are accepted. One more closes the connection, with all its calls.
pub const EARLY_CANCELLATIONS: usize = 1 << 16;
