//! Ways of waiting that the control loops share.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

pub use hivemesh_registry::{backoff, short_backoff};
use tokio::time::Instant;

/// The output of `future`, for an arm of a `select!`. Never ready if there is none.
pub async fn when<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// Tells which things have been in some condition, without a break, for a given time.
pub struct GracePeriod<T> {
    length: Duration,
    expiries: HashMap<T, Instant>,
    /// When [`GracePeriod::expired`] was last called.
    last_check: Instant,
}

impl<T: Clone + Eq + Hash> GracePeriod<T> {
    pub fn new(length: Duration) -> Self {
        Self { length, expiries: HashMap::new(), last_check: Instant::now() }
    }

    /// Notes what is in the condition now, and returns those that have been for long enough.
    pub fn expired<'a>(&mut self, current: impl Iterator<Item = &'a T>) -> Vec<T>
    where
        T: 'a,
    {
        let now = Instant::now();
        let expiry = |item| self.expiries.get(item).copied().unwrap_or(now + self.length);
        self.expiries = current.map(|item| (item.clone(), expiry(item))).collect();
        self.last_check = now;
        self.expiries.iter().filter(|(_, expiry)| **expiry <= now).map(|(item, _)| item.clone()).collect()
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiries.values().copied().filter(|expiry| *expiry > self.last_check).min()
    }
}
