//! The threads that carry calls. Each has its own event loop, so a call stays on one unless its addon is elsewhere.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use actix::{Arbiter, ArbiterHandle};

#[derive(Clone)]
pub struct Workers(Arc<(Vec<ArbiterHandle>, AtomicUsize)>);

impl Workers {
    /// One for each core that the process may use.
    pub fn start() -> std::io::Result<Self> {
        let count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let handles = (0..count).map(|number| Ok(thread(format!("worker-{number}"))?.handle()));
        Ok(Self(Arc::new((handles.collect::<std::io::Result<_>>()?, AtomicUsize::new(0)))))
    }

    pub fn run_on_each(&self, work: fn()) {
        let (handles, _) = &*self.0;
        for worker in handles {
            worker.spawn_fn(work);
        }
    }

    /// Each in turn.
    pub fn next(&self) -> &ArbiterHandle {
        let (handles, turn) = &*self.0;
        &handles[turn.fetch_add(1, Relaxed) % handles.len()]
    }
}

/// A new thread with an event loop. It runs until it is stopped.
pub fn thread(name: String) -> std::io::Result<Arbiter> {
    Arbiter::builder().name(move |_, _| name.clone()).try_build()
}

/// A linked addon's thread. Waking it does not interrupt a worker on the same core, so it gets calls in batches.
pub fn patient_thread(name: String) -> std::io::Result<Arbiter> {
    let thread = thread(name)?;
    #[cfg(target_os = "linux")]
    thread.spawn_fn(|| {
        use thread_priority::{
            NormalThreadSchedulePolicy::Batch, ThreadPriority, ThreadSchedulePolicy::Normal,
        };
        // The same niceness as before, on the library's scale of 0 to 99.
        let niceness = rustix::process::getpriority_process(None).unwrap_or_default();
        let same = ThreadPriority::try_from(99 - (((niceness + 20) * 99 + 38) / 39) as u8);
        let id = thread_priority::thread_native_id();
        same.map(|same| thread_priority::set_thread_priority_and_policy(id, same, Normal(Batch))).ok();
    });
    Ok(thread)
}
