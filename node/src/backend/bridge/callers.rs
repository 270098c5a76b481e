//! A session for each authenticated caller, so that what one has done to a server's state, such as logging in,
//! never reaches another. For a stdio server that is a process each.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use hivemesh_addon_sdk::{Call, Delivery, Error, Reply, Result, code};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connector::Connector;
use super::slot::Slot;

pub struct Callers {
    connector: Arc<Connector>,
    slots: Mutex<HashMap<Arc<str>, Arc<CallerSlot>>>,
}

/// It is in use for as long as anyone but the table holds it.
struct CallerSlot {
    slot: Slot,
    last_used: Mutex<Instant>,
}

fn is_in_use(slot: &Arc<CallerSlot>) -> bool {
    Arc::strong_count(slot) > 1 || slot.slot.has_calls()
}

impl Callers {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, slots: Mutex::default() }
    }

    pub async fn call(&self, caller: &Arc<str>, call: &mut Call) -> Result<Reply> {
        let slot = self.slot(caller)?;
        *slot.last_used.lock() = Instant::now();
        let outcome = slot.slot.call(call).await;
        *slot.last_used.lock() = Instant::now();
        outcome
    }

    /// A session that has ended is removed. An idle one is never evicted, because it holds its caller's state.
    fn slot(&self, caller: &Arc<str>) -> Result<Arc<CallerSlot>> {
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.get(caller) {
            return Ok(slot.clone());
        }
        slots.retain(|_, slot| is_in_use(slot) || slot.slot.is_open());
        if slots.len() >= self.connector.context.node.limits.max_sessions.get() {
            let full = format!("it has sessions with {} other callers (--max-sessions)", slots.len());
            return Err(Error::coded(code::OVERLOADED, full).with_delivery(Delivery::Refused));
        }
        let slot = Arc::new(CallerSlot {
            slot: Slot::new(self.connector.clone(), None),
            last_used: Mutex::new(Instant::now()),
        });
        slots.insert(caller.clone(), slot.clone());
        Ok(slot)
    }

    /// Whether some caller would lose a session or a call if the addon were restarted.
    pub fn any_served(&self) -> bool {
        self.slots.lock().values().any(|caller| caller.slot.is_working() || caller.slot.has_calls())
    }

    /// Closes the sessions that have ended or been idle for too long, and starts a health check of the others.
    pub fn check(&self) {
        let idle_timeout = self.connector.context.node.limits.session_timeout;
        self.slots.lock().retain(|_, caller| {
            if is_in_use(caller)
                || (caller.slot.is_open() && caller.last_used.lock().elapsed() <= idle_timeout)
            {
                caller.slot.check();
                return true;
            }
            let caller = caller.clone();
            tokio::spawn(async move { caller.slot.close().await });
            false
        });
    }

    pub async fn close(&self) {
        let slots = std::mem::take(&mut *self.slots.lock());
        join_all(slots.values().map(|caller| caller.slot.close()).collect::<Vec<_>>()).await;
    }
}
