//! What callers hold of an instance. It outlives restarts and edits, which only swap what is behind it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Reply, Result};
use hivemesh_registry::InstanceState;

use super::gate::Gate;
use crate::backend::Output;
use crate::telemetry::Span;

pub struct Instance {
    id: AddonId,
    door: ArcSwap<Door>,
    /// What its processes have printed.
    pub output: Output,
    runs: AtomicUsize,
}

pub struct Load {
    pub running: usize,
    pub queued: usize,
    pub restarts: usize,
}

enum Door {
    Open(Arc<Gate>),
    Shut(Error),
}

impl Instance {
    pub(super) fn new(id: AddonId) -> Self {
        let door = ArcSwap::from_pointee(Door::Shut(refusal(&id, &InstanceState::Waiting)));
        Self { output: Output::new(id.clone()), id, door, runs: AtomicUsize::new(0) }
    }

    pub(super) fn open(&self, gate: Arc<Gate>) {
        self.runs.fetch_add(1, Relaxed);
        self.door.store(Arc::new(Door::Open(gate)));
    }

    pub(super) fn shut(&self, state: &InstanceState) {
        self.door.store(Arc::new(Door::Shut(refusal(&self.id, state))));
    }

    pub(super) fn load(&self) -> Load {
        let (calls, turns) = match &**self.door.load() {
            Door::Open(gate) => (gate.calls.len(), gate.limits.concurrency.get() as usize),
            Door::Shut(_) => (0, 0),
        };
        Load {
            running: calls.min(turns),
            queued: calls.saturating_sub(turns),
            restarts: self.runs.load(Relaxed).saturating_sub(1),
        }
    }

    pub async fn call(&self, mut call: Call) -> Result<Reply> {
        let span = Span::addon(&mut call, &self.id);
        let outcome = match &*self.door.load_full() {
            Door::Open(gate) => gate.call(call).await,
            Door::Shut(refusal) => Err(refusal.clone()),
        };
        span.end(&outcome);
        outcome
    }
}

fn refusal(id: &AddonId, state: &InstanceState) -> Error {
    let (delivery, what) = match state {
        InstanceState::Down(why) | InstanceState::Invalid(why) => {
            (Delivery::Refused, format!("is down: {why}"))
        }
        InstanceState::Stopping => (Delivery::Early, "is being stopped".to_owned()),
        InstanceState::Waiting => (Delivery::Refused, "has not been started".to_owned()),
        _ => (Delivery::Early, "is starting".to_owned()),
    };
    Error::new(format!("{id} {what}")).with_delivery(delivery)
}
