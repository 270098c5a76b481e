//! One connection to etcd. etcd-client has no failover and no timeouts, so this talks to one member at a time,
//! bounds every request, and moves on to the next member when one fails.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};
use tonic::Code;

use super::EtcdSettings;
use super::error::{has_code, is_same_on_every_member, store_error};
use crate::store::{Error, Result};

/// For connecting and logging in. It is apart from the timeout of the request that needs the connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Timeouts double, this often at most, each time that every member has been too slow.
const MAX_DOUBLINGS: u32 = 3;

type ClientResult<T> = std::result::Result<T, etcd_client::Error>;

pub(super) struct Channel {
    settings: Arc<EtcdSettings>,
    /// The member in use is this count modulo the number of members.
    failovers: watch::Sender<usize>,
    connection: Mutex<Option<Connection>>,
    /// Since the last request that was quick enough for its first timeout.
    timeouts: AtomicU32,
    /// Each request holds a clone.
    in_flight: Arc<()>,
}

struct Connection {
    /// The count of failovers when it was made.
    failovers: usize,
    client: Client,
}

enum Failure {
    Timeout,
    /// Another request has failed over.
    Abandoned,
    Client(etcd_client::Error),
}

impl Channel {
    pub fn new(settings: Arc<EtcdSettings>) -> Self {
        Self {
            settings,
            failovers: watch::Sender::new(0),
            connection: Mutex::default(),
            timeouts: AtomicU32::new(0),
            in_flight: Arc::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        Arc::strong_count(&self.in_flight) == 1
    }

    /// Signals each move to another member.
    pub fn failovers(&self) -> watch::Receiver<usize> {
        self.failovers.subscribe()
    }

    /// Makes one request to the member in use. It is given up as soon as any other on this channel fails over.
    pub async fn request<T, F>(&self, limit: Duration, send: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = ClientResult<T>>,
    {
        let _in_flight = self.in_flight.clone();
        let mut failover_count = self.failovers();
        let failovers = *failover_count.borrow_and_update();
        let endpoint = &self.settings.endpoints[failovers % self.settings.endpoints.len()];
        let attempt = async {
            let client = self.within(CONNECT_TIMEOUT, self.client(failovers, endpoint)).await?;
            let sent = Instant::now();
            let answer = self.within(limit, send(client)).await?;
            if sent.elapsed() < limit {
                self.timeouts.store(0, Relaxed);
            }
            Ok(answer)
        };
        let outcome = tokio::select! {
            outcome = attempt => outcome,
            _ = failover_count.changed() => Err(Failure::Abandoned),
        };
        let error = match outcome {
            Ok(answer) => return Ok(answer),
            Err(Failure::Client(error)) if is_same_on_every_member(&error) => {
                return Err(store_error(endpoint, error));
            }
            Err(Failure::Client(error)) => store_error(endpoint, error),
            Err(Failure::Abandoned) => Error::Unavailable(format!("etcd at {endpoint} has failed")),
            Err(Failure::Timeout) => {
                self.timeouts.fetch_add(1, Relaxed);
                Error::Unavailable(format!("etcd at {endpoint} does not answer"))
            }
        };
        self.fail_over(failovers);
        Err(error)
    }

    async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = ClientResult<T>>,
    ) -> std::result::Result<T, Failure> {
        let slow_rounds = self.timeouts.load(Relaxed) / self.settings.endpoints.len() as u32;
        match timeout(limit * (1 << slow_rounds.min(MAX_DOUBLINGS)), work).await {
            Ok(outcome) => outcome.map_err(Failure::Client),
            Err(_) => Err(Failure::Timeout),
        }
    }

    /// Moves to the next member, unless another request has done so since the count was `failovers`.
    fn fail_over(&self, failovers: usize) {
        self.failovers.send_if_modified(|current| {
            if *current != failovers {
                return false;
            }
            *current += 1;
            true
        });
    }

    async fn client(&self, failovers: usize, endpoint: &str) -> ClientResult<Client> {
        let mut cached = self.connection.lock().await;
        if let Some(connection) = &*cached
            && connection.failovers == failovers
        {
            return Ok(connection.client.clone());
        }
        let client = connect(&self.settings, endpoint).await?;
        *cached = Some(Connection { failovers, client: client.clone() });
        Ok(client)
    }
}

async fn connect(settings: &EtcdSettings, endpoint: &str) -> ClientResult<Client> {
    let mut options = ConnectOptions::new().with_connect_timeout(CONNECT_TIMEOUT).with_require_leader(true);
    if endpoint.starts_with("https://") || settings.authority.is_some() || settings.identity.is_some() {
        options = options.with_tls(tls_options(settings)?);
    }
    if let Some((name, password)) = &settings.user {
        let login = options.clone().with_user(name, password).with_auto_token_refresh(true);
        match Client::connect([endpoint], Some(login)).await {
            // Authentication is off. Once it is on, a request fails, and the next connection logs in.
            Err(error) if has_code(&error, Code::FailedPrecondition) => {}
            outcome => return outcome,
        }
    }
    Client::connect([endpoint], Some(options)).await
}

/// Each connection reads the files, so it has the certificates as they were last renewed.
fn tls_options(settings: &EtcdSettings) -> ClientResult<TlsOptions> {
    let read = |path: &Path| {
        let unreadable = |error| std::io::Error::other(format!("cannot read {}: {error}", path.display()));
        std::fs::read(path).map_err(unreadable)
    };
    let mut tls = match &settings.authority {
        Some(path) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(path)?)),
        None => TlsOptions::new().with_native_roots(),
    };
    if let Some((certificate, key)) = &settings.identity {
        tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
    }
    Ok(tls)
}
