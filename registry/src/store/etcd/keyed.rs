//! The keyed store on etcd.
//!
//! A value carries its own deadline, and a lease only deletes it some time after that. A lease alone would be too
//! late: it lasts whole seconds, and starts again whenever etcd elects a leader.

use std::time::Duration;

use etcd_client::{Compare, CompareOp, KeyValue, PutOptions, Txn, TxnOp};

use super::{Etcd, REQUEST_TIMEOUT, lease_of, revision};
use crate::store::expiry::{deadline_ms, now_ms};
use crate::store::{Error, LeaseId, NewValue, Result, Store, Version, Versioned};

/// The first byte of a stored value. The deadline follows as 8 big-endian bytes, and then the value itself.
const FORMAT: u8 = 1;
/// The deadline of a value that does not expire.
const NEVER: i64 = i64::MAX;
/// How much longer than its value a lease lasts, so that it is still there when the write arrives.
const LEASE_MARGIN: Duration = REQUEST_TIMEOUT;

/// What etcd holds at a key.
#[derive(Default)]
struct Current {
    /// 0 if there is nothing.
    mod_revision: i64,
    lease: Option<LeaseId>,
    /// `None` if there is nothing, or it has expired.
    live: Option<Versioned>,
}

impl Current {
    fn decode(pair: &KeyValue) -> Option<Self> {
        let (deadline, value) = pair.value().strip_prefix(&[FORMAT])?.split_first_chunk()?;
        let mut current = Self { mod_revision: pair.mod_revision(), lease: lease_of(pair), live: None };
        if i64::from_be_bytes(*deadline) > now_ms() {
            current.live = Some(Versioned { value: value.to_vec(), version: Version(pair.mod_revision()) });
        }
        Some(current)
    }

    fn version(&self) -> Option<Version> {
        self.live.as_ref().map(|live| live.version)
    }
}

fn encode(new: &NewValue) -> Vec<u8> {
    let deadline = new.ttl.map_or(NEVER, deadline_ms);
    [&[FORMAT][..], &deadline.to_be_bytes(), &new.value].concat()
}

pub(super) async fn get(etcd: &Etcd, key: &str) -> Result<Option<Versioned>> {
    let key = format!("{}{key}", etcd.keyed_prefix);
    Ok(read(etcd, &key).await?.live)
}

pub(super) async fn swap(
    etcd: &Etcd,
    key: &str,
    expected: Option<Version>,
    new: Option<NewValue>,
) -> Result<Option<Version>> {
    let key = format!("{}{key}", etcd.keyed_prefix);
    // A failed write is not yet a conflict: etcd may only have deleted an expired value. The next read decides.
    loop {
        let current = read(etcd, &key).await?;
        if current.version() != expected {
            return Ok(None);
        }
        if let Some(version) = write_if_unchanged(etcd, &key, &current, new.as_ref()).await? {
            return Ok(Some(version));
        }
    }
}

async fn read(etcd: &Etcd, key: &str) -> Result<Current> {
    let response =
        etcd.data.request(REQUEST_TIMEOUT, |mut client| async move { client.get(key, None).await }).await;
    let response = response.map_err(|error| add_permission_hint(etcd, error))?;
    let Some(pair) = response.kvs().first() else { return Ok(Current::default()) };
    Current::decode(pair).ok_or_else(|| {
        Error::Unusable(format!(
            "the value at {key} in etcd is not in format {FORMAT}, the one that this hivemesh knows: \
             upgrade this node, or delete the key"
        ))
    })
}

async fn write_if_unchanged(
    etcd: &Etcd,
    key: &str,
    current: &Current,
    new: Option<&NewValue>,
) -> Result<Option<Version>> {
    let lease = match new.and_then(|new| new.ttl) {
        Some(ttl) => Some(etcd.grant(ttl.saturating_add(LEASE_MARGIN)).await?),
        None => None,
    };
    let operation = match new {
        Some(new) => TxnOp::put(key, encode(new), lease.map(|lease| PutOptions::new().with_lease(lease.0))),
        None => TxnOp::delete(key, None),
    };
    let unchanged = Compare::mod_revision(key, CompareOp::Equal, current.mod_revision);
    let txn = Txn::new().when([unchanged]).and_then([operation]);
    // After an error both leases stay, because either may hold the value.
    let response =
        etcd.data.request(REQUEST_TIMEOUT, |mut client| async move { client.txn(txn).await }).await;
    let response = response.map_err(|error| add_permission_hint(etcd, error))?;
    if response.succeeded() {
        revoke_unused(etcd, current.lease).await;
        Ok(Some(Version(revision(response.header()).0)))
    } else {
        revoke_unused(etcd, lease).await;
        Ok(None)
    }
}

/// Without this, a value that is replaced often would leave a lease behind each time.
async fn revoke_unused(etcd: &Etcd, lease: Option<LeaseId>) {
    if let Some(lease) = lease
        && let Err(error) = etcd.revoke(lease).await
    {
        tracing::debug!("cannot revoke an unused lease, so it will run out by itself: {error}");
    }
}

/// A role that covers the cluster's mirrored keys does not cover these.
fn add_permission_hint(etcd: &Etcd, error: Error) -> Error {
    match error {
        Error::Unusable(message) => Error::Unusable(format!(
            "{message}; the node's etcd user needs `readwrite` on the prefix {}",
            etcd.keyed_prefix
        )),
        Error::Unavailable(_) => error,
    }
}
