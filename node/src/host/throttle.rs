//! Limits how fast one instance's changing definitions are written to the registry, which keeps each version until
//! its history is compacted.

use std::time::Duration;

use tokio::time::Instant;

const BYTES_PER_SECOND: f64 = 8192.0;
/// For the record and the instance, which change with the definitions.
const OVERHEAD_BYTES: usize = 2048;
/// However large the definitions are, they may change this often.
const MAX_COST: Duration = Duration::from_secs(60);
/// Changes that cost this much together are not delayed.
const BURST: Duration = Duration::from_secs(240);

/// A leaky bucket.
pub struct Throttle {
    empty_at: Instant,
}

impl Throttle {
    pub fn new() -> Self {
        Self { empty_at: Instant::now() }
    }

    /// Counts a change of this size, and returns the pause before the next.
    pub fn pause_after(&mut self, bytes: usize) -> Duration {
        let now = Instant::now();
        let cost = Duration::from_secs_f64((bytes + OVERHEAD_BYTES) as f64 / BYTES_PER_SECOND);
        self.empty_at = self.empty_at.max(now) + cost.min(MAX_COST);
        (self.empty_at - now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn changes_in_an_hour(bytes: usize) -> usize {
        let mut throttle = Throttle::new();
        let end = Instant::now() + Duration::from_secs(3600);
        let mut changes = 0;
        while Instant::now() < end {
            changes += 1;
            tokio::time::sleep(throttle.pause_after(bytes)).await;
        }
        changes
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_keeps_changing_writes_30_mib_an_hour_or_once_a_minute() {
        for bytes in [2 << 10, 95 << 10] {
            let written = changes_in_an_hour(bytes).await * (bytes + OVERHEAD_BYTES);
            assert!((29 << 20..31 << 20).contains(&written), "{written}");
        }
        assert_eq!(changes_in_an_hour(5 << 20).await, 64);
    }
}
