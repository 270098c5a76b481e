//! The sockets that a node listens on. They are bound first of all, so that a mistake shows before anything starts.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use tokio::net::{TcpListener, TcpSocket};

use super::Settings;
use super::control_socket::ControlSocket;
use super::security::Credentials;

const HTTP_PORT: u16 = 7700;
const MESH_PORT: u16 = 7701;

pub struct Ports {
    pub http: Option<TcpListener>,
    pub mesh: Option<TcpListener>,
    /// How the command line reaches a `--stdio` node.
    pub control: Option<ControlSocket>,
    /// Where other nodes reach `mesh`.
    pub advertised: Option<String>,
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Ports {
    pub fn bind(settings: &Settings, credentials: &Credentials) -> Result<Self> {
        let cluster = &settings.cluster;
        let is_alone = cluster.etcd.is_empty();
        let allows_unauthenticated = settings.security.allow_unauthenticated;
        let has_callers = credentials.access.is_required;
        let has_certificates = credentials.mesh.acceptor().is_some();
        let http = match settings.listen {
            Some(address) => Some(address),
            None if settings.stdio => None,
            None => Some(loopback(HTTP_PORT)),
        };
        // A node that is alone needs its mesh port only for joining addons, so it opens none rather than fail.
        let skips_mesh_port = is_alone && (settings.stdio || (has_callers && !has_certificates));
        let mesh = match cluster.mesh_listen {
            Some(address) => Some(address),
            None if skips_mesh_port => None,
            None if settings.stdio => Some(loopback(0)),
            None => Some(loopback(MESH_PORT)),
        };

        const SIDECAR_HINT: &str =
            "or, if a sidecar or the network authenticates for this node, pass --allow-unauthenticated";
        if let Some(address) = http
            && !address.ip().is_loopback()
            && !allows_unauthenticated
        {
            ensure!(
                has_callers,
                "--listen {address} would let in anyone who can reach it. Run `hivemesh key NAME > access.toml` and pass --access access.toml; {SIDECAR_HINT}"
            );
            if credentials.front.is_none() {
                tracing::warn!(
                    "tokens cross the network in the clear, unless a proxy adds TLS: see --tls-cert"
                );
            }
        }
        if let Some(address) = mesh
            && (has_callers || !address.ip().is_loopback())
            && !allows_unauthenticated
        {
            ensure!(
                has_certificates,
                "the mesh port {address} would let in anyone who can reach it, past every rule. Run `hivemesh certs certs` and pass --mesh-certs certs/node; {SIDECAR_HINT}"
            );
        }
        let http = listen_if_given(http, "--listen")?;
        let mesh = listen_if_given(mesh, "--mesh-listen")?;
        let advertised = match (mesh.as_ref().map(TcpListener::local_addr).transpose()?, &cluster.advertise) {
            (None, _) => None,
            (Some(bound), Some(given)) => Some(with_port(given, bound.port())?),
            (Some(bound), None) if bound.ip().is_unspecified() && !cluster.etcd.is_empty() => {
                bail!(
                    "other nodes cannot reach {bound}: say which of this machine's addresses they can with --advertise"
                )
            }
            (Some(bound), None) => Some(bound.to_string()),
        };
        let control = if settings.stdio { bind_control_socket() } else { None };
        Ok(Self { http, mesh, control, advertised })
    }
}

/// A node works without its control socket, so a failure is only logged.
fn bind_control_socket() -> Option<ControlSocket> {
    match ControlSocket::bind() {
        Ok(socket) => Some(socket),
        Err(error) => {
            tracing::warn!("`hivemesh status` will not find this node: {error:#}");
            None
        }
    }
}

fn listen_if_given(address: Option<SocketAddr>, flag: &str) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener = listen(address)
        .with_context(|| format!("cannot listen on {address} (choose another with {flag})"))?;
    Ok(Some(listener))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

fn with_port(given: &str, port: u16) -> Result<String> {
    if let Ok(address) = given.parse::<std::net::IpAddr>() {
        return Ok(SocketAddr::new(address, port).to_string());
    }
    let authority: http::uri::Authority = given.parse().context("--advertise must be HOST or HOST:PORT")?;
    Ok(format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(port)))
}
