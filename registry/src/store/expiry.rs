//! When keyed values expire, in milliseconds since 1970. The wall clock is the only one that outlasts a process.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(super) fn now_ms() -> i64 {
    milliseconds(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// When a value that is written now expires.
pub(super) fn deadline_ms(ttl: Duration) -> i64 {
    now_ms().saturating_add(milliseconds(ttl))
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
