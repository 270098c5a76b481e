//! What calls show about an addon's health.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

#[derive(Default)]
pub struct Activity {
    has_answered: AtomicBool,
    health_check_requested: Notify,
    /// The last deadline of the calls that were cancelled. The addon may be working on them still.
    cancelled_until: Mutex<Option<Instant>>,
}

/// A call at the addon. If it is dropped before [`RunningCall::finish`], it counts as cancelled.
pub struct RunningCall<'a> {
    activity: &'a Activity,
    deadline: Option<Instant>,
}

impl Activity {
    pub fn begin_call(&self, deadline: Instant) -> RunningCall<'_> {
        RunningCall { activity: self, deadline: Some(deadline) }
    }

    pub fn may_work_on_cancelled_call(&self) -> bool {
        self.cancelled_until.lock().is_some_and(|deadline| deadline > Instant::now())
    }

    pub fn note_answer(&self) {
        self.has_answered.store(true, Relaxed);
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    pub fn request_health_check(&self) {
        self.health_check_requested.notify_one();
    }

    pub async fn health_check_requested(&self) {
        self.health_check_requested.notified().await;
    }
}

impl RunningCall<'_> {
    pub fn finish(mut self) {
        self.deadline = None;
    }
}

impl Drop for RunningCall<'_> {
    fn drop(&mut self) {
        if self.deadline.is_some() {
            let mut until = self.activity.cancelled_until.lock();
            *until = self.deadline.max(*until);
        }
    }
}
