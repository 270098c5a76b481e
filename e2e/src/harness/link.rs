//! A TCP proxy between nodes and etcd, which can be slow or cut, and counts what it carries.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Etcd, World};

const CHUNK_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Default)]
pub struct LinkSettings {
    /// In each direction, for all connections together.
    pub bytes_per_second: Option<u32>,
    /// Data that contains this text is delayed by this long.
    pub delay: Option<(&'static str, Duration)>,
}

/// Dropping it closes its ports and connections.
pub struct Link {
    endpoints: Vec<String>,
    state: Arc<LinkState>,
    _listeners: JoinSet<()>,
}

#[derive(Default)]
struct LinkState {
    settings: LinkSettings,
    upload: Direction,
    download: Direction,
    is_cut: watch::Sender<bool>,
    disconnect: Notify,
}

#[derive(Default)]
struct Direction {
    bytes: AtomicUsize,
    /// Held for as long as a chunk takes to send.
    busy: Mutex<()>,
}

impl Link {
    /// Listens on one address for each member.
    pub async fn to(world: &World, etcd: &Etcd, settings: LinkSettings) -> Self {
        let state = Arc::new(LinkState { settings, ..LinkState::default() });
        let mut endpoints = Vec::new();
        let mut listeners = JoinSet::new();
        for member in &etcd.endpoints {
            let listener = TcpListener::bind((world.address(), 2379)).await.unwrap();
            endpoints.push(format!("http://{}", listener.local_addr().unwrap()));
            let member = member.trim_start_matches("http://").to_owned();
            listeners.spawn(state.clone().accept(listener, member));
        }
        Self { endpoints, state, _listeners: listeners }
    }

    /// The flag that points a node at etcd through this link.
    pub fn flag(&self) -> String {
        format!("--etcd={}", self.endpoints.join(","))
    }

    /// The bytes that etcd has sent so far.
    pub fn downloaded(&self) -> usize {
        self.state.download.bytes.load(Relaxed)
    }

    /// Holds back all data, and tells neither end.
    pub fn cut(&self) {
        self.state.is_cut.send_replace(true);
    }

    pub fn heal(&self) {
        self.state.is_cut.send_replace(false);
    }

    /// Closes the connections that are open.
    pub fn disconnect(&self) {
        self.state.disconnect.notify_waiters();
    }
}

impl LinkState {
    async fn accept(self: Arc<Self>, listener: TcpListener, member: String) {
        let mut connections = JoinSet::new();
        loop {
            let (client, _) = listener.accept().await.unwrap();
            connections.spawn(self.clone().relay(client, member.clone()));
        }
    }

    /// Returns when either end closes.
    async fn relay(self: Arc<Self>, mut client: TcpStream, member: String) -> io::Result<()> {
        let mut server = TcpStream::connect(member).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::select! {
            outcome = self.copy(from_client, to_server, &self.upload) => outcome,
            outcome = self.copy(from_server, to_client, &self.download) => outcome,
            () = self.disconnect.notified() => Ok(()),
        }
    }

    async fn copy(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        direction: &Direction,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let length = from.read(&mut buffer).await?;
            self.is_cut.subscribe().wait_for(|is_cut| !is_cut).await.ok();
            if length == 0 {
                return Ok(());
            }
            let chunk = &buffer[..length];
            if let Some((text, delay)) = self.settings.delay
                && memchr::memmem::find(chunk, text.as_bytes()).is_some()
            {
                sleep(delay).await;
            }
            if let Some(rate) = self.settings.bytes_per_second {
                let _busy = direction.busy.lock().await;
                sleep(Duration::from_secs(length as u64) / rate).await;
            }
            direction.bytes.fetch_add(length, Relaxed);
            to.write_all(chunk).await?;
        }
    }
}
