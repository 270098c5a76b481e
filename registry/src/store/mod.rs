//! The few operations that the registry needs from a key-value store.

mod embedded;
mod etcd;
mod expiry;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use embedded::Embedded;
pub use etcd::{Etcd, EtcdSettings};
use futures_util::stream::BoxStream;

/// The value of a key under this never changes, so a store need not fetch one twice.
pub const IMMUTABLE_PREFIX: &str = "definitions/";

/// Why the store could not do something. A write that failed this way may still have been committed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Trying again may work.
    #[error("{0}")]
    Unavailable(String),
    /// Someone must change a setting or a file first.
    #[error("{0}")]
    Unusable(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Grows with each change of the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LeaseId(pub i64);

/// A value. With a lease it lasts as long as that does, and without one it is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: Arc<str>,
    pub lease: Option<LeaseId>,
}

/// A key's new entry, or its deletion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    pub entry: Option<Entry>,
}

impl Change {
    pub fn put(key: impl ToString, value: impl Into<Arc<str>>, lease: Option<LeaseId>) -> Self {
        Self { key: key.to_string(), entry: Some(Entry { value: value.into(), lease }) }
    }

    pub fn delete(key: impl ToString) -> Self {
        Self { key: key.to_string(), entry: None }
    }

    /// In bytes.
    pub(crate) fn size(&self) -> usize {
        self.key.len() + self.entry.as_ref().map_or(0, |entry| entry.value.len())
    }

    fn lease(&self) -> Option<LeaseId> {
        self.entry.as_ref()?.lease
    }
}

/// A condition: the key holds exactly this value, or with `None`, does not exist.
#[derive(Clone, Debug)]
pub struct Guard {
    pub key: String,
    pub value: Option<Arc<str>>,
}

impl Guard {
    pub fn new(key: impl ToString, value: Option<Arc<str>>) -> Self {
        Self { key: key.to_string(), value }
    }

    /// In bytes.
    pub(crate) fn size(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, |value| value.len())
    }
}

/// Changes that became visible together, up to `revision`.
#[derive(Clone, Debug)]
pub struct Batch {
    pub revision: Revision,
    pub changes: Vec<Change>,
}

/// Every change after a listing, in order. It ends or fails when it can no longer promise that.
pub type Changes = BoxStream<'static, Result<Batch>>;

/// Identifies one write of a keyed value. A key never has the same version twice, unless the store loses data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version(i64);

/// A keyed value as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned {
    pub value: Vec<u8>,
    pub version: Version,
}

/// A keyed value to write. Without a `ttl` it never expires.
#[derive(Clone, Debug)]
pub struct NewValue {
    pub value: Vec<u8>,
    pub ttl: Option<Duration>,
}

/// A store has two key spaces: entries, which every node mirrors, and keyed values, which none does.
/// Use the second through [`KeyedStore`](crate::KeyedStore), which checks its limits.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Every entry, and the changes that follow.
    async fn follow(&self) -> Result<(Batch, Changes)>;

    /// Makes all `changes` if all `guards` hold, and none otherwise. Returns the new revision if they held.
    async fn commit(&self, guards: Vec<Guard>, changes: Vec<Change>) -> Result<Option<Revision>>;

    /// Starts a lease that ends `ttl` after its last renewal.
    async fn grant(&self, ttl: Duration) -> Result<LeaseId>;

    /// Returns `false` if the lease has already ended.
    async fn renew(&self, lease: LeaseId) -> Result<bool>;

    /// Ends a lease now, unless it has ended, and deletes its entries.
    async fn revoke(&self, lease: LeaseId) -> Result<()>;

    /// Why the store takes no writes from any node, if it says so.
    async fn alarm(&self) -> Option<String> {
        None
    }

    /// Leaves the store's files complete, before the process ends.
    async fn close(&self) {}

    /// A keyed value, unless it is absent or has expired.
    async fn get_keyed(&self, key: &str) -> Result<Option<Versioned>>;

    /// Writes a keyed value, or without `new` deletes it, if [`Store::get_keyed`] would give the `expected` version.
    /// Returns the version of this write if so.
    async fn swap_keyed(
        &self,
        key: &str,
        expected: Option<Version>,
        new: Option<NewValue>,
    ) -> Result<Option<Version>>;
}
