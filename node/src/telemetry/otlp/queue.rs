//! What waits to be exported. Each thread has a queue of its own, and what does not fit is dropped and counted.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::collector::{Collector, Export};
use super::variables::{milliseconds, number};

pub struct Queue<T: Send> {
    threads: ThreadLocal<Mutex<Vec<T>>>,
    /// Set if anything takes from it.
    pace: OnceLock<Pace>,
    has_batch: Notify,
    dropped: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct Pace {
    room: usize,
    batch: usize,
    delay: Duration,
}

impl<T: Send> Queue<T> {
    pub const fn new() -> Self {
        Self {
            threads: ThreadLocal::new(),
            pace: OnceLock::new(),
            has_batch: Notify::const_new(),
            dropped: AtomicU64::new(0),
        }
    }

    /// Starts to take items, as the variables with this prefix say.
    pub fn open(&self, prefix: &str) -> Result<Pace> {
        let room = number(&format!("{prefix}_MAX_QUEUE_SIZE"), 16_384)?;
        let batch = number(&format!("{prefix}_MAX_EXPORT_BATCH_SIZE"), 512)?.min(room);
        let delay = milliseconds(&format!("{prefix}_SCHEDULE_DELAY"), 1000)?;
        Ok(*self.pace.get_or_init(|| Pace { room, batch, delay }))
    }

    pub fn add(&self, item: T) {
        let Some(pace) = self.pace.get() else { return };
        let mut items = self.threads.get_or_default().lock();
        if items.len() >= pace.room {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        items.push(item);
        if items.len() == pace.batch {
            self.has_batch.notify_one();
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Sends batches until `stop`, and then what is left.
    pub async fn forward<E: Export>(
        &self,
        mut collector: Collector,
        pace: Pace,
        stop: &CancellationToken,
        encode: impl Fn(Vec<T>) -> E,
    ) {
        loop {
            let due = tokio::time::timeout(pace.delay, self.has_batch.notified());
            let is_last = stop.run_until_cancelled(due).await.is_none();
            let taken: Vec<_> = self.threads.iter().map(|items| std::mem::take(&mut *items.lock())).collect();
            let mut items = taken.into_iter().flatten().peekable();
            while items.peek().is_some() {
                let batch: Vec<_> = items.by_ref().take(pace.batch).collect();
                let count = batch.len() as u64;
                // After a failure the rest would each wait for a time-out of their own.
                let lost = collector
                    .send(encode(batch))
                    .await
                    .unwrap_or_else(|| count + items.by_ref().count() as u64);
                self.dropped.fetch_add(lost, Relaxed);
            }
            if is_last {
                return;
            }
        }
    }
}
