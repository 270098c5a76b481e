//! The store of a cluster. etcd-client has no failover and no timeouts, so this talks to one member at a time,
//! bounds every request, and moves on to the next member when one fails.

use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, EventType, GetOptions, Identity, KeyValue,
    PutOptions, ResponseHeader, TlsOptions, Txn, TxnOp, WatchOptions, WatchResponse,
};
use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, watch};
use tonic::Code;

use super::{Batch, Change, Changes, Entry, Error, Guard, LeaseId, Result, Revision, Store};

/// Short enough to try three members within one default lease.
const LEASE_TIMEOUT: Duration = Duration::from_secs(1);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// etcd 3.4 can lose watch events, so no watch is trusted for longer than this.
const WATCH_LIFETIME: Duration = Duration::from_secs(300);

/// How to reach etcd.
#[derive(Clone, Default)]
pub struct EtcdSettings {
    pub endpoints: Vec<String>,
    /// Clusters with different names share nothing.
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
    prefix: String,
    /// Counts failovers. The member in use is this modulo their number.
    turn: watch::Sender<usize>,
    client: Mutex<Option<(usize, Client)>>,
}

impl Etcd {
    /// Connects on first use.
    ///
    /// # Panics
    /// If there are no endpoints.
    pub fn new(settings: EtcdSettings) -> Self {
        assert!(!settings.endpoints.is_empty(), "etcd needs an endpoint");
        let prefix = format!("/hivemesh/{}/", settings.cluster);
        Self { settings, prefix, turn: watch::Sender::new(0), client: Mutex::default() }
    }

    fn options(&self, endpoint: &str) -> ConnectOptions {
        let settings = &self.settings;
        let mut options = ConnectOptions::new()
            .with_connect_timeout(Duration::from_secs(2))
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

    async fn client(&self, turn: usize, endpoint: &str) -> std::result::Result<Client, etcd_client::Error> {
        let mut cached = self.client.lock().await;
        match &*cached {
            Some((made, client)) if *made == turn => Ok(client.clone()),
            _ => {
                let client = Client::connect([endpoint], Some(self.options(endpoint))).await?;
                Ok(cached.insert((turn, client)).1.clone())
            }
        }
    }

    /// Makes one request to the member in use. It is given up as soon as any other request fails over.
    async fn ask<T, F>(&self, limit: Duration, request: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, etcd_client::Error>>,
    {
        let mut turns = self.turn.subscribe();
        let turn = *turns.borrow_and_update();
        let endpoint = &self.settings.endpoints[turn % self.settings.endpoints.len()];
        let error = tokio::select! {
            outcome = async { request(self.client(turn, endpoint).await?).await } => match outcome {
                Ok(answer) => return Ok(answer),
                // A lease has ended. The member is sound, and leaving it would only delay the next lease.
                Err(error) if is_not_found(&error) => return Err(explain(endpoint, error)),
                Err(error) => explain(endpoint, error),
            },
            () = tokio::time::sleep(limit) => Error::Unavailable(format!("etcd at {endpoint} does not answer")),
            _ = turns.changed() => Error::Unavailable(format!("etcd at {endpoint} has failed")),
        };
        self.turn.send_if_modified(|current| (*current == turn).then(|| *current += 1).is_some());
        Err(error)
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

fn is_not_found(error: &etcd_client::Error) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(status) if status.code() == Code::NotFound)
}

fn explain(endpoint: &str, error: etcd_client::Error) -> Error {
    match error {
        etcd_client::Error::GRpcStatus(status) => {
            let refused = status.code() == Code::PermissionDenied
                || ["authentication failed", "user name is empty"]
                    .iter()
                    .any(|it| status.message().contains(it));
            let root_cause =
                std::iter::successors(std::error::Error::source(&status), |cause| cause.source()).last();
            let cause = root_cause.map_or_else(|| status.message().to_owned(), ToString::to_string);
            let message = format!("etcd at {endpoint}: {cause}");
            if refused { Error::Unusable(message) } else { Error::Unavailable(message) }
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

fn change(prefix_length: usize, pair: &KeyValue, exists: bool) -> Change {
    let entry = || Entry {
        value: String::from_utf8_lossy(pair.value()).into(),
        lease: (pair.lease() != 0).then(|| LeaseId(pair.lease())),
    };
    Change { key: String::from_utf8_lossy(&pair.key()[prefix_length..]).into(), entry: exists.then(entry) }
}

/// The header's revision can be ahead of the events, so the batch takes that of its last event.
fn batch(prefix_length: usize, response: &WatchResponse) -> Option<Batch> {
    let events = response.events().iter().filter_map(|event| Some((event.kv()?, event.event_type())));
    Some(Batch {
        revision: Revision(events.clone().next_back()?.0.mod_revision()),
        changes: events.map(|(pair, kind)| change(prefix_length, pair, kind == EventType::Put)).collect(),
    })
}

#[async_trait]
impl Store for Etcd {
    async fn follow(&self) -> Result<(Batch, Changes)> {
        let (mut turns, prefix) = (self.turn.subscribe(), self.prefix.as_str());
        // A frozen member is found out by a small request, without waiting as long as a big listing may take.
        let count = GetOptions::new().with_count_only();
        self.ask(LEASE_TIMEOUT * 2, |mut client| async move { client.get(prefix, Some(count)).await })
            .await?;
        let open = |client: Client| async move {
            let mut keys = client.kv_client().max_decoding_message_size(usize::MAX);
            let all = keys.get(prefix, Some(GetOptions::new().with_prefix())).await?;
            let from = WatchOptions::new().with_prefix().with_start_revision(revision(all.header()).0 + 1);
            let mut watches = client.watch_client().max_decoding_message_size(usize::MAX);
            Ok((all, watches.watch(prefix, Some(from)).await?))
        };
        let (all, watch) = self.ask(LIST_TIMEOUT, open).await?;
        let length = prefix.len();
        let changes = all.kvs().iter().map(|pair| change(length, pair, true)).collect();

        let batches = stream::try_unfold(watch, move |mut watch| async move {
            // Compaction arrives as an ordinary message marked cancelled.
            while let Some(response) = watch.message().await?.filter(|response| !response.canceled()) {
                if let Some(batch) = batch(length, &response) {
                    return Ok(Some((batch, watch)));
                }
            }
            Ok(None)
        });
        let broken = |error: etcd_client::Error| Error::Unavailable(format!("the etcd watch broke: {error}"));
        let stale = tokio::time::timeout(WATCH_LIFETIME, async move { turns.changed().await });
        let batches = batches.map(move |batch| batch.map_err(broken)).take_until(stale);
        Ok((Batch { revision: revision(all.header()), changes }, batches.boxed()))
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
        let response = self.ask(COMMIT_TIMEOUT, |mut client| async move { client.txn(txn).await }).await?;
        Ok(response.succeeded().then(|| revision(response.header())))
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let grant = |mut client: Client| async move { client.lease_grant(seconds, None).await };
        Ok(LeaseId(self.ask(LEASE_TIMEOUT * 2, grant).await?.id()))
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        let renew = |mut client: Client| async move {
            match client.lease_keep_alive(lease.0).await {
                Ok(_) => Ok(true),
                Err(etcd_client::Error::LeaseKeepAliveError(why)) if why.contains("not found") => Ok(false),
                Err(error) => Err(error),
            }
        };
        self.ask(LEASE_TIMEOUT, renew).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        self.ask(LEASE_TIMEOUT * 2, |mut client| async move { client.lease_revoke(lease.0).await })
            .await
            .map(drop)
    }
}
