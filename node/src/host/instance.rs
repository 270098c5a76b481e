//! What callers hold of an instance. It outlives restarts and edits, which only change the gate behind it.
//! The actor keeps it current, and calls never wait for the actor.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Reply, Result};
use hivemesh_registry::InstanceState;
use parking_lot::Mutex;

use super::Load;
use super::gate::Gate;
use crate::backend::Output;
use crate::telemetry::Span;

pub struct Instance {
    pub id: AddonId,
    /// The gate for new calls, or the error that they get.
    current: ArcSwap<Result<Arc<Gate>>>,
    /// Of every run that has not ended. One that an edit has replaced may still hold parked calls.
    gates: Mutex<Vec<Weak<Gate>>>,
    /// What its processes have printed.
    pub output: Output,
    runs: AtomicUsize,
}

impl Instance {
    pub fn new(id: AddonId) -> Self {
        Self {
            current: ArcSwap::from_pointee(Err(refusal(&id, &InstanceState::Waiting))),
            gates: Mutex::default(),
            output: Output::new(id.clone()),
            runs: AtomicUsize::new(0),
            id,
        }
    }

    pub fn open(&self, gate: Arc<Gate>) {
        self.runs.fetch_add(1, Relaxed);
        let mut gates = self.gates.lock();
        gates.retain(|gate| gate.strong_count() > 0);
        gates.push(Arc::downgrade(&gate));
        self.current.store(Arc::new(Ok(gate)));
    }

    pub fn close(&self, state: &InstanceState) {
        self.current.store(Arc::new(Err(refusal(&self.id, state))));
    }

    pub fn load(&self) -> Load {
        let restarts = self.runs.load(Relaxed).saturating_sub(1);
        match &**self.current.load() {
            Ok(gate) => Load { running: gate.permits.running(), queued: gate.permits.queued(), restarts },
            Err(_) => Load { running: 0, queued: 0, restarts },
        }
    }

    pub fn forget_parked_calls(&self) {
        for gate in self.gates.lock().iter().filter_map(Weak::upgrade) {
            gate.permits.parked.clear();
        }
    }

    fn gate_for(&self, call: &Call) -> Result<Arc<Gate>> {
        if let Some(state) = &call.state {
            let gates = self.gates.lock();
            if let Some(gate) =
                gates.iter().filter_map(Weak::upgrade).find(|gate| gate.permits.parked.contains(state))
            {
                return Ok(gate);
            }
        }
        Result::clone(&self.current.load())
    }

    pub async fn call(&self, mut call: Box<Call>) -> Result<Reply> {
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
