//! A session for each authenticated caller, so that what one has done to a server's state, such as logging in,
//! never reaches another. For a stdio server that is a process each.

use std::collections::HashMap;
use std::sync::Arc;

use hivemesh_addon_sdk::{Delivery, Error, Result, code};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::session::Session;
use crate::limits::Limits;

pub struct Callers {
    limits: Limits,
    seats: Mutex<HashMap<Arc<str>, Arc<Seat>>>,
}

/// It is in use for as long as anyone but the table holds it.
pub struct Seat {
    session: OnceCell<Session>,
    used: Mutex<Instant>,
}

impl Seat {
    pub async fn session(&self, open: impl Future<Output = Result<Session>>) -> Result<&Session> {
        self.session.get_or_try_init(|| open).await
    }

    pub fn touch(&self) {
        *self.used.lock() = Instant::now();
    }
}

impl Callers {
    pub fn new(limits: Limits) -> Self {
        Self { limits, seats: Mutex::default() }
    }

    /// A session that has ended is replaced. One that is merely idle is never pushed out: its state is its caller's.
    pub fn seat(&self, caller: &Arc<str>) -> Result<Arc<Seat>> {
        let mut seats = self.seats.lock();
        if let Some(seat) =
            seats.get(caller).filter(|seat| !seat.session.get().is_some_and(Session::has_ended))
        {
            return Ok(seat.clone());
        }
        if !seats.contains_key(caller) && seats.len() >= self.limits.max_sessions.get() {
            let full = format!("it has sessions with {} other callers (--max-sessions)", seats.len());
            return Err(Error::coded(code::OVERLOADED, full).with_delivery(Delivery::Refused));
        }
        let seat = Arc::new(Seat { session: OnceCell::new(), used: Mutex::new(Instant::now()) });
        seats.insert(caller.clone(), seat.clone());
        Ok(seat)
    }

    /// Closes the sessions that have been idle for too long, or with `all`, every one.
    pub fn reap(&self, all: bool) -> impl Future<Output = ()> + use<> {
        let is_idle = |seat: &Arc<Seat>| {
            Arc::strong_count(seat) == 1
                && (!seat.session.initialized() || seat.used.lock().elapsed() > self.limits.session_timeout)
        };
        let reaped: Vec<_> =
            self.seats.lock().extract_if(|_, seat| all || is_idle(seat)).map(|(_, seat)| seat).collect();
        async move {
            let closing: Vec<_> =
                reaped.iter().filter_map(|seat| seat.session.get()).map(Session::close).collect();
            futures_util::future::join_all(closing).await;
        }
    }
}
