//! Waiting for something that may never happen, where that is a finding and not the end of the row.

use std::time::{Duration, Instant};

use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_millis(100);

/// Returns whether `check` has passed within `limit`.
pub async fn until(limit: Duration, mut check: impl AsyncFnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !check().await {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(INTERVAL).await;
    }
    true
}
