//! TLS for clients. The mesh port's is mutual, and is shared with addons through the SDK.

use std::path::Path;

use hivemesh_addon_sdk::Result;
use hivemesh_addon_sdk::grpc::Acceptor;
use tokio_rustls::rustls::server::NoClientAuth;

/// The files are PEM, and are followed as they are renewed.
pub fn client_acceptor(certificate: &Path, key: &Path) -> Result<Acceptor> {
    let files = vec![certificate.to_owned(), key.to_owned()];
    Acceptor::new(files, b"http/1.1", |_| Ok(std::sync::Arc::new(NoClientAuth)))
}
