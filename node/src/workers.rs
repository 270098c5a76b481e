//! The node's threads. Each has its own event loop, so a call stays on one unless its addon is elsewhere.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use actix::{Arbiter, ArbiterHandle};
use tokio::sync::oneshot;

/// The threads that serve connections and run the node's own backends.
#[derive(Clone)]
pub struct Workers {
    threads: Arc<[ArbiterHandle]>,
    next: Arc<AtomicUsize>,
}

impl Workers {
    /// One for each core that the process may use.
    pub fn start() -> std::io::Result<Self> {
        let count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = (0..count).map(|number| Ok(thread(format!("worker-{number}"))?.handle()));
        Ok(Self { threads: threads.collect::<std::io::Result<_>>()?, next: Arc::default() })
    }

    /// The current thread alone, whose time a test can pause.
    #[cfg(test)]
    pub fn current_thread() -> Self {
        Self { threads: [Arbiter::current()].into(), next: Arc::default() }
    }

    pub fn run_on_each(&self, work: fn()) {
        for thread in self.threads.iter() {
            thread.spawn_fn(work);
        }
    }

    /// Each in turn.
    pub fn next(&self) -> &ArbiterHandle {
        &self.threads[self.next.fetch_add(1, Relaxed) % self.threads.len()]
    }
}

/// Runs `work` on `thread`. Dropping the future cancels it. `None` if it has panicked or the thread has stopped.
pub async fn run_on<T: Send + 'static>(
    thread: &ArbiterHandle,
    work: impl Future<Output = T> + Send + 'static,
) -> Option<T> {
    let (mut sender, receiver) = oneshot::channel();
    thread.spawn(async move {
        tokio::select! {
            biased;
            () = sender.closed() => {}
            output = work => drop(sender.send(output)),
        }
    });
    receiver.await.ok()
}

/// A new thread with an event loop. It runs until it is stopped.
pub fn thread(name: String) -> std::io::Result<Arbiter> {
    Arbiter::builder().name(move |_, _| name.clone()).try_build()
}

/// A linked addon's thread. Waking it does not interrupt a worker on the same core, so it gets calls in batches.
pub fn batch_thread(name: String) -> std::io::Result<Arbiter> {
    let thread = thread(name)?;
    #[cfg(target_os = "linux")]
    thread.spawn_fn(use_batch_scheduling);
    Ok(thread)
}

#[cfg(target_os = "linux")]
fn use_batch_scheduling() {
    use thread_priority::{NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};

    // The same niceness as before, on the library's scale of 0 to 99.
    let niceness = rustix::process::getpriority_process(None).unwrap_or_default();
    if let Ok(priority) = ThreadPriority::try_from(99 - (((niceness + 20) * 99 + 38) / 39) as u8) {
        let policy = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Batch);
        thread_priority::set_thread_priority_and_policy(
            thread_priority::thread_native_id(),
            priority,
            policy,
        )
        .ok();
    }
}
