//! Mutual TLS on the mesh. A certificate identifies its holder by a DNS name that does not depend on its address:
//! `node.hivemesh` for a node, and `ID.addon.hivemesh` for the addon with that id.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, server};
use tonic::transport::{Channel, Endpoint};

use super::reloading::Reloading;
use crate::{AddonId, Error, Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Who a certificate is issued to.
#[derive(Clone, Copy)]
pub enum Holder<'a> {
    /// Any node of the cluster.
    Node,
    /// This one addon.
    Addon(&'a AddonId),
}

impl Holder<'_> {
    /// The DNS name in its certificate. DNS ignores case and limits labels, so some ids are replaced by a digest.
    pub fn name(self) -> String {
        let Self::Addon(id) = self else { return "node.hivemesh".to_owned() };
        let plain = format!("{id}.addon.hivemesh");
        if plain == plain.to_lowercase() && ServerName::try_from(plain.as_str()).is_ok() {
            return plain;
        }
        let digest: String =
            Sha256::digest(id.as_str())[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("x{digest}.digest.hivemesh")
    }
}

/// The certificate that the other end of a connection has proved to hold.
#[derive(Clone)]
pub struct Presented(Arc<CertificateDer<'static>>);

impl Presented {
    /// Whether it was issued to `holder`.
    pub fn is(&self, holder: Holder) -> bool {
        let Ok(certificate) = ParsedCertificate::try_from(&*self.0) else { return false };
        let Ok(name) = ServerName::try_from(holder.name()) else { return false };
        verify_server_name(&certificate, &name).is_ok()
    }
}

/// The serving side of TLS. It reloads its files when they are renewed.
#[derive(Clone)]
pub struct Acceptor(Arc<Reloading<ServerConfig>>);

fn parse_chain_and_key(
    certificate: &[u8],
    key: &[u8],
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|error| Error::new(format!("the key is not PEM: {error}")))?;
    Ok((CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>()?, key))
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn roots(pem: &[u8]) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        roots.add(certificate?)?;
    }
    Ok(Arc::new(roots))
}

type MakeVerifier = fn(&[Vec<u8>]) -> Result<Arc<dyn ClientCertVerifier>>;

impl Acceptor {
    /// The first two `files` are a certificate and its key. `verifier` gets the contents of any others.
    pub fn new(files: Vec<PathBuf>, protocol: &'static [u8], verifier: MakeVerifier) -> Result<Self> {
        let config = Reloading::new(files, move |files| {
            let (chain, key) = parse_chain_and_key(&files[0], &files[1])?;
            let mut config = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(verifier(&files[2..])?)
                .with_single_cert(chain, key)?;
            config.alpn_protocols = vec![protocol.to_vec()];
            Ok(config)
        })?;
        Ok(Self(Arc::new(config)))
    }

    /// Performs the TLS handshake, with a timeout.
    pub async fn accept(
        &self,
        stream: TcpStream,
    ) -> io::Result<(server::TlsStream<TcpStream>, Option<Presented>)> {
        let stream =
            tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(self.0.get()).accept(stream)).await??;
        let (_, connection) = stream.get_ref();
        let chain = connection.peer_certificates().unwrap_or_default();
        let presented = chain.first().map(|certificate| Presented(Arc::new(certificate.clone())));
        Ok((stream, presented))
    }
}

/// One party's mesh certificates: a folder with `tls.crt`, `tls.key` and `ca.crt`. The default is no TLS.
#[derive(Clone, Default)]
pub struct Certificates {
    tls: Option<MutualTls>,
}

#[derive(Clone)]
struct MutualTls {
    acceptor: Acceptor,
    client: Arc<Reloading<ClientConfig>>,
}

impl Certificates {
    /// Reads the folder, and reloads it when the certificates are renewed.
    pub fn load(folder: &Path) -> Result<Self> {
        let files = ["tls.crt", "tls.key", "ca.crt"].map(|name| folder.join(name)).to_vec();
        let acceptor = Acceptor::new(files.clone(), b"h2", |authority| {
            Ok(WebPkiClientVerifier::builder_with_provider(roots(&authority[0])?, provider()).build()?)
        })?;
        let client = Reloading::new(files, |files| {
            let (chain, key) = parse_chain_and_key(&files[0], &files[1])?;
            let mut config = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots(&files[2])?)
                .with_client_auth_cert(chain, key)?;
            config.alpn_protocols = vec![b"h2".to_vec()];
            Ok(config)
        })?;
        Ok(Self { tls: Some(MutualTls { acceptor, client: Arc::new(client) }) })
    }

    /// `None` without TLS.
    pub fn acceptor(&self) -> Option<&Acceptor> {
        self.tls.as_ref().map(|tls| &tls.acceptor)
    }

    /// A channel that connects on first use, and only to `holder`.
    pub fn connect(&self, endpoint: &Endpoint, holder: Holder) -> Channel {
        let Some(tls) = &self.tls else { return endpoint.connect_lazy() };
        let config = tls.client.clone();
        let name = holder.name();
        endpoint.connect_with_connector_lazy(tower::service_fn(move |uri: tonic::transport::Uri| {
            let connector = TlsConnector::from(config.get());
            let name = name.clone();
            async move {
                let stream =
                    TcpStream::connect(uri.authority().map_or("", |authority| authority.as_str())).await?;
                stream.set_nodelay(true)?;
                connector
                    .connect(ServerName::try_from(name).map_err(io::Error::other)?, stream)
                    .await
                    .map(TokioIo::new)
            }
        }))
    }

    /// The certificates to use for `address`: these for `HOST:PORT`, and none for `unix:` or `http://`.
    pub fn towards(&self, address: &str) -> Self {
        let is_plaintext = address.starts_with("unix:") || address.starts_with("http://");
        if is_plaintext { Self::default() } else { self.clone() }
    }
}
