//! Limits the calls that wait at this node for an addon to start.

use std::sync::Arc;

use dashmap::DashMap;
use hivemesh_addon_sdk::{AddonId, Error, Method, Result, code};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For each addon. It is as many as an instance's default `queue`.
const MAX_WAITING: usize = 1024;

#[derive(Default)]
pub struct WaitingCalls(DashMap<AddonId, Arc<Semaphore>>);

/// Counts a call until it is dropped.
pub struct WaitingCall {
    _permit: Option<OwnedSemaphorePermit>,
}

impl WaitingCalls {
    pub fn enter(&self, addon: &AddonId, method: Method) -> Result<WaitingCall> {
        // A subscription never ends, and the front has a limit of its own for those.
        if method == Method::Subscribe {
            return Ok(WaitingCall { _permit: None });
        }
        let permits =
            self.0.entry(addon.clone()).or_insert_with(|| Arc::new(Semaphore::new(MAX_WAITING))).clone();
        match permits.try_acquire_owned() {
            Ok(permit) => Ok(WaitingCall { _permit: Some(permit) }),
            Err(_) => Err(Error::coded(
                code::OVERLOADED,
                format!("{addon} is overloaded: it is not ready, and {MAX_WAITING} calls are waiting for it"),
            )),
        }
    }
}
