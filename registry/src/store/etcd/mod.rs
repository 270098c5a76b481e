//! The store of a cluster. etcd-client has no failover and no timeouts, so this talks to one member at a time,
//! bounds every request, and moves on to the next member when one fails.

mod keyed;

use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, EventType, GetOptions, Identity, KeyValue,
    PutOptions, ResponseHeader, TlsOptions, Txn, TxnOp, WatchOptions, WatchResponse, WatchStream,
};
use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, watch};
use tonic::Code;

use super::{
    Batch, Change, Changes, Entry, Error, Guard, LeaseId, NewValue, Result, Revision, Store, Version,
    Versioned,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Short enough to try three members within one default lease.
const RENEW_TIMEOUT: Duration = Duration::from_secs(1);
/// For a request that carries no values.
const SMALL_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// etcd 3.4 can lose watch events, so no watch is trusted for longer than this.
const WATCH_LIFETIME: Duration = Duration::from_secs(300);

/// How to reach etcd.
#[derive(Clone, Default)]
pub struct EtcdSettings {
    pub endpoints: Vec<String>,
    /// Clusters with different names share nothing. A name has no `/`.
    pub cluster: String,
    /// Name and password.
    pub user: Option<(String, String)>,
    /// PEM. Without it, `https` endpoints are checked against the system's authorities.
    pub authority: Option<Vec<u8>>,
    /// A client certificate and its key, as PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub struct Etcd {
    settings: EtcdSettings,
    /// Nodes list and watch everything under this.
    prefix: String,
    /// Outside `/hivemesh/`, so that it is under no cluster's `prefix`.
    keyed_prefix: String,
    /// The member in use is this count modulo the number of members.
    failovers: watch::Sender<usize>,
    connection: Mutex<Option<Connection>>,
}

struct Connection {
    /// The count of failovers when it was made.
    failovers: usize,
    client: Client,
}

type ClientResult<T> = std::result::Result<T, etcd_client::Error>;

impl Etcd {
    /// Connects on first use.
    ///
    /// # Panics
    /// If there are no endpoints.
    pub fn new(settings: EtcdSettings) -> Self {
        assert!(!settings.endpoints.is_empty(), "etcd needs an endpoint");
        Self {
            prefix: format!("/hivemesh/{}/", settings.cluster),
            keyed_prefix: format!("/hivemesh-keyed/{}/", settings.cluster),
            settings,
            failovers: watch::Sender::new(0),
            connection: Mutex::default(),
        }
    }

    fn options(&self, endpoint: &str) -> ConnectOptions {
        let settings = &self.settings;
        let mut options = ConnectOptions::new()
            .with_connect_timeout(CONNECT_TIMEOUT)
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some((name, password)) = &settings.user {
            options = options.with_user(name, password);
        }
        if endpoint.starts_with("https://") || settings.authority.is_some() || settings.identity.is_some() {
            let mut tls = match &settings.authority {
                Some(pem) => TlsOptions::new().ca_certificate(Certificate::from_pem(pem)),
                None => TlsOptions::new().with_native_roots(),
            };
            if let Some((certificate, key)) = &settings.identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        options
    }

    async fn client(&self, failovers: usize, endpoint: &str) -> ClientResult<Client> {
        let mut cached = self.connection.lock().await;
        if let Some(connection) = &*cached
            && connection.failovers == failovers
        {
            return Ok(connection.client.clone());
        }
        let client = Client::connect([endpoint], Some(self.options(endpoint))).await?;
        *cached = Some(Connection { failovers, client: client.clone() });
        Ok(client)
    }

    /// Makes one request to the member in use. It is given up as soon as any other request fails over.
    async fn request<T, F>(&self, timeout: Duration, send: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = ClientResult<T>>,
    {
        let mut failover_count = self.failovers.subscribe();
        let failovers = *failover_count.borrow_and_update();
        let endpoint = &self.settings.endpoints[failovers % self.settings.endpoints.len()];
        let error = tokio::select! {
            outcome = async { send(self.client(failovers, endpoint).await?).await } => match outcome {
                Ok(answer) => return Ok(answer),
                Err(error) if is_same_on_every_member(&error) => return Err(store_error(endpoint, error)),
                Err(error) => store_error(endpoint, error),
            },
            () = tokio::time::sleep(timeout) => Error::Unavailable(format!("etcd at {endpoint} does not answer")),
            _ = failover_count.changed() => Error::Unavailable(format!("etcd at {endpoint} has failed")),
        };
        self.fail_over(failovers);
        Err(error)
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

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

/// An ended lease, or a key that the user may not use. A failover would only interrupt other requests.
fn is_same_on_every_member(error: &etcd_client::Error) -> bool {
    match error {
        etcd_client::Error::GRpcStatus(status) => {
            matches!(status.code(), Code::NotFound | Code::PermissionDenied)
        }
        _ => false,
    }
}

/// etcd gives its login errors a general code, so only their text identifies them.
fn is_access_denied(status: &tonic::Status) -> bool {
    status.code() == Code::PermissionDenied
        || status.message().contains("authentication failed")
        || status.message().contains("user name is empty")
}

fn root_cause(status: &tonic::Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    match causes.last() {
        Some(cause) => cause.to_string(),
        None => status.message().to_owned(),
    }
}

fn store_error(endpoint: &str, error: etcd_client::Error) -> Error {
    match error {
        etcd_client::Error::GRpcStatus(status) => {
            let message = format!("etcd at {endpoint}: {}", root_cause(&status));
            if is_access_denied(&status) { Error::Unusable(message) } else { Error::Unavailable(message) }
        }
        etcd_client::Error::InvalidUri(_) | etcd_client::Error::InvalidArgs(_) => {
            Error::Unusable(format!("etcd at {endpoint}: {error}"))
        }
        error => {
            Error::Unavailable(format!("etcd at {endpoint}: {}", hivemesh_addon_core::Error::from(error)))
        }
    }
}

fn revision(header: Option<&ResponseHeader>) -> Revision {
    Revision(header.map_or(0, ResponseHeader::revision))
}

fn lease_of(pair: &KeyValue) -> Option<LeaseId> {
    match pair.lease() {
        0 => None,
        lease => Some(LeaseId(lease)),
    }
}

fn change(prefix_length: usize, pair: &KeyValue, kind: EventType) -> Change {
    let key = String::from_utf8_lossy(&pair.key()[prefix_length..]);
    match kind {
        EventType::Put => Change::put(key, String::from_utf8_lossy(pair.value()), lease_of(pair)),
        EventType::Delete => Change::delete(key),
    }
}

/// `None` if there are no events. The header's revision can be ahead of them, so the batch takes that of the last.
fn batch(prefix_length: usize, response: &WatchResponse) -> Option<Batch> {
    let mut revision = None;
    let mut changes = Vec::new();
    for event in response.events() {
        if let Some(pair) = event.kv() {
            revision = Some(Revision(pair.mod_revision()));
            changes.push(change(prefix_length, pair, event.event_type()));
        }
    }
    Some(Batch { revision: revision?, changes })
}

/// `None` when the watch has ended.
async fn next_batch(prefix_length: usize, watch: &mut WatchStream) -> Result<Option<Batch>> {
    loop {
        match watch.message().await {
            Err(error) => return Err(Error::Unavailable(format!("the etcd watch broke: {error}"))),
            Ok(None) => return Ok(None),
            // Compaction arrives as an ordinary message marked cancelled.
            Ok(Some(response)) if response.canceled() => return Ok(None),
            Ok(Some(response)) => {
                if let Some(batch) = batch(prefix_length, &response) {
                    return Ok(Some(batch));
                }
            }
        }
    }
}

#[async_trait]
impl Store for Etcd {
    async fn follow(&self) -> Result<(Batch, Changes)> {
        let mut failovers = self.failovers.subscribe();
        let prefix = self.prefix.as_str();
        // A small request detects a frozen member, without waiting as long as a big listing may take.
        let count = GetOptions::new().with_count_only();
        self.request(
            SMALL_REQUEST_TIMEOUT,
            |mut client| async move { client.get(prefix, Some(count)).await },
        )
        .await?;
        let list_and_watch = |client: Client| async move {
            let mut keys = client.kv_client().max_decoding_message_size(usize::MAX);
            let all = keys.get(prefix, Some(GetOptions::new().with_prefix())).await?;
            let from = WatchOptions::new().with_prefix().with_start_revision(revision(all.header()).0 + 1);
            let mut watches = client.watch_client().max_decoding_message_size(usize::MAX);
            Ok((all, watches.watch(prefix, Some(from)).await?))
        };
        let (all, watch) = self.request(LIST_TIMEOUT, list_and_watch).await?;
        let prefix_length = prefix.len();
        let changes = all.kvs().iter().map(|pair| change(prefix_length, pair, EventType::Put)).collect();

        let batches = stream::try_unfold(watch, move |mut watch| async move {
            let batch = next_batch(prefix_length, &mut watch).await?;
            Ok(batch.map(|batch| (batch, watch)))
        });
        let stale = tokio::time::timeout(WATCH_LIFETIME, async move { failovers.changed().await });
        Ok((Batch { revision: revision(all.header()), changes }, batches.take_until(stale).boxed()))
    }

    async fn commit(&self, guards: Vec<Guard>, changes: Vec<Change>) -> Result<Option<Revision>> {
        let compare = |Guard { key, value }| match value {
            Some(value) => Compare::value(self.key(&key), CompareOp::Equal, &*value),
            None => Compare::create_revision(self.key(&key), CompareOp::Equal, 0),
        };
        let operation = |Change { key, entry }| match entry {
            Some(Entry { value, lease }) => {
                TxnOp::put(self.key(&key), &*value, lease.map(|lease| PutOptions::new().with_lease(lease.0)))
            }
            None => TxnOp::delete(self.key(&key), None),
        };
        let txn = Txn::new()
            .when(guards.into_iter().map(compare).collect::<Vec<_>>())
            .and_then(changes.into_iter().map(operation).collect::<Vec<_>>());
        let response =
            self.request(REQUEST_TIMEOUT, |mut client| async move { client.txn(txn).await }).await?;
        if !response.succeeded() {
            return Ok(None);
        }
        Ok(Some(revision(response.header())))
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let grant = |mut client: Client| async move { client.lease_grant(seconds, None).await };
        Ok(LeaseId(self.request(SMALL_REQUEST_TIMEOUT, grant).await?.id()))
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        let renew = |mut client: Client| async move {
            match client.lease_keep_alive(lease.0).await {
                Ok(_) => Ok(true),
                Err(etcd_client::Error::LeaseKeepAliveError(why)) if why.contains("not found") => Ok(false),
                Err(error) => Err(error),
            }
        };
        self.request(RENEW_TIMEOUT, renew).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        let revoke = |mut client: Client| async move { client.lease_revoke(lease.0).await };
        self.request(SMALL_REQUEST_TIMEOUT, revoke).await?;
        Ok(())
    }

    async fn get_keyed(&self, key: &str) -> Result<Option<Versioned>> {
        keyed::get(self, key).await
    }

    async fn swap_keyed(
        &self,
        key: &str,
        expected: Option<Version>,
        new: Option<NewValue>,
    ) -> Result<Option<Version>> {
        keyed::swap(self, key, expected, new).await
    }
}
