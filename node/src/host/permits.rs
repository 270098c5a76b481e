//! An instance's `concurrency` and `queue`: which calls run, which wait for a permit, and which are refused.

use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Result, code};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::parked::ParkedCalls;
use crate::manifest::Limits;
use crate::telemetry::Wait;

pub struct Permits {
    addon: AddonId,
    limits: Limits,
    /// Calls that run, are queued or are parked. It is closed when the instance takes no more.
    calls: TaskTracker,
    /// Closed when queued calls had better go elsewhere.
    semaphore: Arc<Semaphore>,
    pub parked: ParkedCalls,
}

/// A call that has been let in. A drain waits until it is dropped.
pub struct Admitted {
    /// Set if the call has kept its permit while it was parked.
    pub permit: Option<OwnedSemaphorePermit>,
    _counted: TaskTrackerToken,
}

impl Permits {
    pub fn new(addon: AddonId, limits: Limits) -> Self {
        let semaphore = Arc::new(Semaphore::new(limits.concurrency.get() as usize));
        Self { addon, limits, calls: TaskTracker::new(), semaphore, parked: ParkedCalls::default() }
    }

    fn concurrency(&self) -> usize {
        self.limits.concurrency.get() as usize
    }

    fn unparked_calls(&self) -> usize {
        self.calls.len().saturating_sub(self.parked.len())
    }

    pub fn running(&self) -> usize {
        self.unparked_calls().min(self.concurrency())
    }

    pub fn queued(&self) -> usize {
        self.unparked_calls().saturating_sub(self.concurrency())
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// For a call that this run does not take, and the next will.
    pub fn restarting(&self) -> Error {
        Error::new(format!("{} is being restarted", self.addon)).with_delivery(Delivery::Early)
    }

    /// The next round of a parked call is always let in.
    pub fn admit(&self, call: &Call) -> Result<Admitted> {
        // Counted before the checks, so that a drain cannot miss this call.
        let counted = self.calls.token();
        if let Some(parked) = call.state.as_deref().and_then(|state| self.parked.take(state)) {
            return Ok(Admitted { permit: parked.permit, _counted: counted });
        }
        if self.calls.is_closed() {
            return Err(self.restarting());
        }
        let addon = &self.addon;
        let Limits { concurrency, queue, .. } = self.limits;
        let capacity = self.concurrency() + queue as usize;
        // The first test takes no lock.
        if self.calls.len() > capacity && self.unparked_calls() > capacity {
            let why =
                format!("{addon} is overloaded: it runs {concurrency} calls, and {queue} more are waiting");
            return Err(Error::coded(code::OVERLOADED, why).with_delivery(Delivery::Refused));
        }
        // One of the permits that it would wait for is held by its own caller.
        if self.semaphore.available_permits() == 0 && call.routing.chain.contains(addon) {
            let why =
                format!("{addon} is called again from its own call, and its `concurrency` is {concurrency}");
            return Err(Error::new(why).with_delivery(Delivery::Refused));
        }
        Ok(Admitted { permit: None, _counted: counted })
    }

    pub async fn acquire(&self, call: &Call) -> Result<OwnedSemaphorePermit> {
        if let Ok(permit) = self.semaphore.clone().try_acquire_owned() {
            return Ok(permit);
        }
        let _span = Wait::for_turn(call, &self.addon);
        Box::pin(self.semaphore.clone().acquire_owned()).await.map_err(|_| self.restarting())
    }

    /// Counts a call as in flight while its client is asked. It keeps its permit only if that is the only one.
    pub fn park(&self, state: String, permit: Option<OwnedSemaphorePermit>) {
        let permit = permit.filter(|_| self.concurrency() == 1);
        self.parked.park(state, permit, self.calls.token(), self.limits.timeout);
    }

    pub fn refuse_new(&self) {
        self.calls.close();
    }

    pub fn refuse_queued(&self) {
        self.semaphore.close();
    }

    /// Ready once new calls are refused and all others have ended.
    pub async fn all_returned(&self) {
        self.calls.wait().await;
    }
}
