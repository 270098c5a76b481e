//! What waits to be exported. Each thread has a queue of its own, and what does not fit is dropped and counted.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::telemetry::variables;

const DEFAULT_CAPACITY: usize = 16_384;
const DEFAULT_BATCH_SIZE: usize = 512;
const DEFAULT_DELAY: Duration = Duration::from_secs(1);

pub struct Queue<T: Send> {
    threads: ThreadLocal<Mutex<Vec<T>>>,
    /// Set once the queue is open. Until then it discards items without counting them.
    config: OnceLock<BatchConfig>,
    batch_is_full: Notify,
    dropped: AtomicU64,
}

struct BatchConfig {
    /// For each thread.
    capacity: usize,
    batch_size: usize,
    /// How long an item waits for its batch to fill.
    delay: Duration,
}

impl<T: Send> Queue<T> {
    pub const fn new() -> Self {
        Self {
            threads: ThreadLocal::new(),
            config: OnceLock::new(),
            batch_is_full: Notify::const_new(),
            dropped: AtomicU64::new(0),
        }
    }

    /// Starts to accept items, as the variables with this prefix configure it.
    pub fn open(&self, prefix: &str) {
        let capacity = variables::count(&format!("{prefix}_MAX_QUEUE_SIZE")).unwrap_or(DEFAULT_CAPACITY);
        let batch_size =
            variables::count(&format!("{prefix}_MAX_EXPORT_BATCH_SIZE")).unwrap_or(DEFAULT_BATCH_SIZE);
        let delay = variables::milliseconds(&format!("{prefix}_SCHEDULE_DELAY")).unwrap_or(DEFAULT_DELAY);
        self.config.get_or_init(|| BatchConfig { capacity, batch_size: batch_size.min(capacity), delay });
    }

    pub fn push(&self, item: T) {
        let Some(config) = self.config.get() else { return };
        let mut items = self.threads.get_or_default().lock();
        if items.len() >= config.capacity {
            self.count_dropped(1);
            return;
        }
        items.push(item);
        if items.len() == config.batch_size {
            self.batch_is_full.notify_one();
        }
    }

    pub fn count_dropped(&self, count: u64) {
        self.dropped.fetch_add(count, Relaxed);
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Sends batches until `stop`, and then what is left. `send` returns whether a batch was delivered.
    pub async fn drain_until(&self, stop: &CancellationToken, mut send: impl AsyncFnMut(Vec<T>) -> bool) {
        let Some(config) = self.config.get() else { return };
        loop {
            let batch_is_due = tokio::time::timeout(config.delay, self.batch_is_full.notified());
            let is_last = stop.run_until_cancelled(batch_is_due).await.is_none();
            let taken: Vec<_> = self.threads.iter().map(|items| std::mem::take(&mut *items.lock())).collect();
            let mut items = taken.into_iter().flatten().peekable();
            while items.peek().is_some() {
                let batch: Vec<_> = items.by_ref().take(config.batch_size).collect();
                let count = batch.len() as u64;
                if !send(batch).await {
                    self.count_dropped(count);
                }
            }
            if is_last {
                return;
            }
        }
    }
}
