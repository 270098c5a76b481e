//! Ways of waiting that the control loops share.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

/// The output of `future`, for an arm of a `select!`. Never ready if there is none.
pub async fn when<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// The pause before the next try, after `failures` in a row: 0.1 s, doubling up to 30 s, less up to a quarter.
pub fn backoff(failures: u32) -> Duration {
    let full = Duration::from_millis(100 << failures.saturating_sub(1).min(9)).min(Duration::from_secs(30));
    full.mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// Tells which things have been in some condition, without a break, for a given time.
pub struct Patience<T> {
    wait: Duration,
    due: HashMap<T, Instant>,
    /// When [`Patience::overdue`] last looked.
    looked: Instant,
}

impl<T: Clone + Eq + Hash> Patience<T> {
    pub fn new(wait: Duration) -> Self {
        Self { wait, due: HashMap::new(), looked: Instant::now() }
    }

    /// Notes what is in the condition now, and returns those that have been for long enough.
    pub fn overdue<'a>(&mut self, current: impl Iterator<Item = &'a T>) -> Vec<T>
    where
        T: 'a,
    {
        let now = Instant::now();
        self.looked = now;
        self.due =
            current.map(|it| (it.clone(), self.due.get(it).copied().unwrap_or(now + self.wait))).collect();
        self.due.iter().filter(|(_, due)| **due <= now).map(|(it, _)| it.clone()).collect()
    }

    /// When the next one will be overdue.
    pub fn next(&self) -> Option<Instant> {
        self.due.values().copied().filter(|due| *due > self.looked).min()
    }
}
