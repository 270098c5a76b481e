//! Calls that an addon holds while their clients are asked a question. They are still in flight: an edit waits
//! for them, and their next round comes back to the same run of the addon.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// By the state that the addon gave. Clones share the calls.
#[derive(Clone, Default)]
pub struct ParkedCalls(Arc<Mutex<HashMap<String, ParkedCall>>>);

pub struct ParkedCall {
    /// Kept by an addon that runs one call at a time.
    pub permit: Option<OwnedSemaphorePermit>,
    _in_flight: TaskTrackerToken,
    _expiry: AbortOnDropHandle<()>,
}

impl ParkedCalls {
    pub fn park(
        &self,
        state: String,
        permit: Option<OwnedSemaphorePermit>,
        in_flight: TaskTrackerToken,
        timeout: Duration,
    ) {
        let (calls, key) = (Arc::downgrade(&self.0), state.clone());
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(timeout).await;
            if let Some(calls) = calls.upgrade() {
                calls.lock().remove(&key);
            }
        }));
        self.0.lock().insert(state, ParkedCall { permit, _in_flight: in_flight, _expiry: expiry });
    }

    pub fn contains(&self, state: &str) -> bool {
        self.0.lock().contains_key(state)
    }

    pub fn take(&self, state: &str) -> Option<ParkedCall> {
        self.0.lock().remove(state)
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
