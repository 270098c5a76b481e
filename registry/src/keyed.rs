//! The keyed store: values that nodes share but do not mirror, read and written one key at a time.

use std::sync::Arc;
use std::time::Duration;

use crate::store::{self, NewValue, Store, Version, Versioned};

/// Why a request to the keyed store failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum KeyedError {
    #[error("a key of the keyed store has 1 to {max} bytes, and this one has {0}", max = KeyedStore::MAX_KEY_BYTES)]
    KeyLength(usize),
    #[error("a value of the keyed store has at most {max} bytes, and this one has {0}", max = KeyedStore::MAX_VALUE_BYTES)]
    ValueTooLarge(usize),
    #[error(
        "a value of the keyed store expires within {MAX_TTL_DAYS} days or never, and this one asks for {0:?}"
    )]
    TtlTooLong(Duration),
    /// A write that failed this way may still have been committed.
    #[error(transparent)]
    Store(#[from] store::Error),
}

const MAX_TTL_DAYS: u64 = 3650;

/// A handle to the keyed store. Cloning one is cheap.
///
/// Every request goes to the store, and every write is a compare-and-swap. A value with a `ttl` counts as absent
/// once that time has passed, by the clock of the node that asks. No node has a copy of these values, so they are
/// not restored if the store loses its data.
#[derive(Clone)]
pub struct KeyedStore {
    store: Arc<dyn Store>,
}

impl KeyedStore {
    pub const MAX_KEY_BYTES: usize = 1024;
    /// Below etcd's limit of 1.5 MiB for a request.
    pub const MAX_VALUE_BYTES: usize = 1 << 20;
    pub const MAX_TTL: Duration = Duration::from_secs(MAX_TTL_DAYS * 24 * 60 * 60);

    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store }
    }

    /// `None` if the key is absent.
    pub async fn get(&self, key: &str) -> Result<Option<Versioned>, KeyedError> {
        check_key(key)?;
        Ok(self.store.get_keyed(key).await?)
    }

    /// Stores `value` if the key is absent. Returns its version, or `None` if the key has a value.
    pub async fn create(
        &self,
        key: &str,
        value: &[u8],
        ttl: Option<Duration>,
    ) -> Result<Option<Version>, KeyedError> {
        self.put(key, None, value, ttl).await
    }

    /// Replaces the value and its expiry if it still has `version`. Returns the new version, or `None` if not.
    pub async fn replace(
        &self,
        key: &str,
        version: Version,
        value: &[u8],
        ttl: Option<Duration>,
    ) -> Result<Option<Version>, KeyedError> {
        self.put(key, Some(version), value, ttl).await
    }

    /// Deletes the value if it still has `version`. Returns whether it did.
    pub async fn delete(&self, key: &str, version: Version) -> Result<bool, KeyedError> {
        check_key(key)?;
        Ok(self.store.swap_keyed(key, Some(version), None).await?.is_some())
    }

    async fn put(
        &self,
        key: &str,
        expected: Option<Version>,
        value: &[u8],
        ttl: Option<Duration>,
    ) -> Result<Option<Version>, KeyedError> {
        check_key(key)?;
        if value.len() > Self::MAX_VALUE_BYTES {
            return Err(KeyedError::ValueTooLarge(value.len()));
        }
        if let Some(ttl) = ttl
            && ttl > Self::MAX_TTL
        {
            return Err(KeyedError::TtlTooLong(ttl));
        }
        let new = NewValue { value: value.to_vec(), ttl };
        Ok(self.store.swap_keyed(key, expected, Some(new)).await?)
    }
}

fn check_key(key: &str) -> Result<(), KeyedError> {
    if key.is_empty() || key.len() > KeyedStore::MAX_KEY_BYTES {
        return Err(KeyedError::KeyLength(key.len()));
    }
    Ok(())
}
