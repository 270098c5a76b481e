//! What callers hold of an instance. It outlives restarts and edits, which only swap what is behind it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Reply, Result};
use hivemesh_registry::InstanceState;
use parking_lot::Mutex;

use super::gate::Gate;
use crate::backend::Output;
use crate::telemetry::Span;

pub struct Instance {
    id: AddonId,
    door: ArcSwap<Door>,
    /// Of every run that has not ended. One that an edit has replaced may still hold parked calls.
    gates: Mutex<Vec<Weak<Gate>>>,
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
        Self { output: Output::new(id.clone()), id, door, gates: Mutex::default(), runs: AtomicUsize::new(0) }
    }

    pub(super) fn open(&self, gate: Arc<Gate>) {
        self.runs.fetch_add(1, Relaxed);
        let mut gates = self.gates.lock();
        gates.retain(|gate| gate.strong_count() > 0);
        gates.push(Arc::downgrade(&gate));
        self.door.store(Arc::new(Door::Open(gate)));
    }

    pub(super) fn shut(&self, state: &InstanceState) {
        self.door.store(Arc::new(Door::Shut(refusal(&self.id, state))));
    }

    pub(super) fn load(&self) -> Load {
        let (calls, turns) = match &**self.door.load() {
            Door::Open(gate) => (gate.active_calls(), gate.limits.concurrency.get() as usize),
            Door::Shut(_) => (0, 0),
        };
        Load {
            running: calls.min(turns),
            queued: calls.saturating_sub(turns),
            restarts: self.runs.load(Relaxed).saturating_sub(1),
        }
    }

    fn gate_for(&self, call: &Call) -> Result<Arc<Gate>> {
        if let Some(state) = &call.state
            && let Some(gate) =
                self.gates.lock().iter().filter_map(Weak::upgrade).find(|gate| gate.parked.contains(state))
        {
            return Ok(gate);
        }
        match &**self.door.load() {
            Door::Open(gate) => Ok(gate.clone()),
            Door::Shut(refusal) => Err(refusal.clone()),
        }
    }

    pub async fn call(&self, mut call: Call) -> Result<Reply> {
        let span = Span::addon(&mut call, &self.id);
        let outcome = match self.gate_for(&call) {
            Ok(gate) => gate.call(call).await,
            Err(refusal) => Err(refusal),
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
