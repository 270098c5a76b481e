//! The sockets that a node listens on. They are bound first of all, so that a mistake shows before anything starts.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use tokio::net::{TcpListener, TcpSocket};

use super::Settings;
use super::control_socket::ControlSocket;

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
    pub fn bind(settings: &Settings) -> Result<Self> {
        let cluster = &settings.cluster;
        let (http, mesh) = match settings.stdio {
            true => {
                (settings.listen, cluster.mesh_listen.or((!cluster.etcd.is_empty()).then(|| loopback(0))))
            }
            false => (
                settings.listen.or(Some(loopback(HTTP_PORT))),
                cluster.mesh_listen.or(Some(loopback(MESH_PORT))),
            ),
        };
        let bind = |address: Option<SocketAddr>, flag: &str| -> Result<_> {
            let Some(address) = address else { return Ok(None) };
            ensure!(
                address.ip().is_loopback() || settings.allow_unauthenticated,
                "{flag} {address} would let anyone who can reach it in, with no credentials. Use a loopback address \
                 or, if a sidecar or the network authenticates for this node, pass --allow-unauthenticated"
            );
            listen(address)
                .map(Some)
                .with_context(|| format!("cannot listen on {address} (choose another with {flag})"))
        };
        let (http, mesh) = (bind(http, "--listen")?, bind(mesh, "--mesh-listen")?);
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
        let control = settings.stdio.then(ControlSocket::bind).and_then(|socket| {
            socket
                .inspect_err(|error| tracing::warn!("`hivemesh status` will not find this node: {error:#}"))
                .ok()
        });
        Ok(Self { http, mesh, control, advertised })
    }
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
