//! How long to wait before trying again.

use std::time::Duration;

/// The pause before the next try, after `failures` in a row: 0.1 s, doubling up to 30 s, less up to a quarter.
pub fn backoff(failures: u32) -> Duration {
    let full = Duration::from_millis(100 << failures.saturating_sub(1).min(9)).min(Duration::from_secs(30));
    full.mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// Like [`backoff`], up to 1.6 s. After an outage, a node has only one lease to register again.
pub fn short_backoff(failures: u32) -> Duration {
    backoff(failures.min(5))
}
