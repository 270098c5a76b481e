//! The store of a cluster.

mod channel;
mod error;
mod follow;
mod keyed;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{Client, Compare, CompareOp, KeyValue, PutOptions, ResponseHeader, Txn, TxnOp};
use tonic::Code;

use self::channel::Channel;
use self::error::has_code;
use self::follow::Follower;
use super::{
    Batch, Change, Changes, Entry, Guard, LeaseId, NewValue, Result, Revision, Store, Version, Versioned,
};

/// Short enough to try three members within one default lease.
const RENEW_TIMEOUT: Duration = Duration::from_secs(1);
/// For a request that carries no values.
const SMALL_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A write gets a second more for each this many bytes.
const MIN_BYTES_PER_SECOND: usize = 64 << 10;

/// How to reach etcd.
#[derive(Clone, Default)]
pub struct EtcdSettings {
    pub endpoints: Vec<String>,
    /// Clusters with different names share nothing. A name has no `/`.
    pub cluster: String,
    /// Name and password.
    pub user: Option<(String, String)>,
    /// A PEM file. Without it, `https` endpoints are checked against the system's authorities.
    pub authority: Option<PathBuf>,
    /// The PEM files of a client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub struct Etcd {
    /// Nodes list and watch everything under this.
    prefix: String,
    /// Outside `/hivemesh/`, so that it is under no cluster's `prefix`.
    keyed_prefix: String,
    data: Arc<Channel>,
    /// Apart from `data`, so that a renewal never waits behind a large value, and its timeout aborts no other request.
    leases: Channel,
    follower: Arc<Follower>,
}

impl Etcd {
    /// Connects on first use.
    ///
    /// # Panics
    /// If there are no endpoints.
    pub fn new(settings: EtcdSettings) -> Self {
        assert!(!settings.endpoints.is_empty(), "etcd needs an endpoint");
        let settings = Arc::new(settings);
        let prefix = format!("/hivemesh/{}/", settings.cluster);
        let data = Arc::new(Channel::new(settings.clone()));
        Self {
            keyed_prefix: format!("/hivemesh-keyed/{}/", settings.cluster),
            follower: Follower::new(data.clone(), prefix.clone()),
            leases: Channel::new(settings),
            prefix,
            data,
        }
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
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

#[async_trait]
impl Store for Etcd {
    async fn follow(&self) -> Result<(Batch, Changes)> {
        self.follower.follow().await
    }

    async fn commit(&self, guards: Vec<Guard>, changes: Vec<Change>) -> Result<Option<Revision>> {
        let bytes: usize = guards.iter().map(Guard::size).chain(changes.iter().map(Change::size)).sum();
        let timeout = REQUEST_TIMEOUT + Duration::from_secs((bytes / MIN_BYTES_PER_SECOND) as u64);
        let compare = |Guard { key, value }| match value {
            Some(value) => {
                Compare::value(self.key(&key), CompareOp::Equal, self.follower.bytes_of(&key, &value))
            }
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
        let response = self.data.request(timeout, |mut client| async move { client.txn(txn).await }).await?;
        if !response.succeeded() {
            return Ok(None);
        }
        Ok(Some(revision(response.header())))
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let grant = |mut client: Client| async move { client.lease_grant(seconds, None).await };
        Ok(LeaseId(self.leases.request(SMALL_REQUEST_TIMEOUT, grant).await?.id()))
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool> {
        let renew = |mut client: Client| async move {
            match client.lease_keep_alive(lease.0).await {
                Ok(_) => Ok(true),
                Err(etcd_client::Error::LeaseKeepAliveError(why)) if why.contains("not found") => Ok(false),
                Err(error) => Err(error),
            }
        };
        self.leases.request(RENEW_TIMEOUT, renew).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<()> {
        let revoke = |mut client: Client| async move {
            match client.lease_revoke(lease.0).await {
                Err(error) if !has_code(&error, Code::NotFound) => Err(error),
                _ => Ok(()),
            }
        };
        self.leases.request(SMALL_REQUEST_TIMEOUT, revoke).await
    }

    async fn alarm(&self) -> Option<String> {
        // Some versions show their status only to root. That is no reason to fail over.
        let status = |mut client: Client| async move { Ok(client.status().await.ok()) };
        let status = self.data.request(REQUEST_TIMEOUT, status).await.ok()??;
        let alarm = status.errors().first()?.trim();
        Some(format!("etcd has raised an alarm, such as for lack of space: {alarm}"))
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
