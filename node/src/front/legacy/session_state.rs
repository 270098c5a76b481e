//! What a legacy client has asked for since its handshake: a log level and subscriptions. Every front keeps a copy.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use dashmap::DashMap;
use hivemesh_addon_sdk::{Client, ClientId, Error, Level, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::front::Front;
use crate::front::listen::{subscription_bytes, too_many_subscriptions};
use crate::front::relay::Relay;
use crate::wait::when;

pub const MAX_SUBSCRIPTIONS: usize = 1000;
pub const MAX_URI_LENGTH: usize = 8 << 10;
/// Clients seldom end their sessions. At this many, the half that has been idle for longest is evicted.
const MAX_CLIENTS: usize = 50_000;
/// Idle clients are also evicted when the subscriptions of all clients take this many bytes.
const MAX_URI_BYTES: usize = 64 << 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionState {
    pub level: Option<Level>,
    pub uris: BTreeSet<String>,
    pub ended: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum SessionChange {
    Level(Level),
    Subscribe(String),
    Unsubscribe(String),
    End,
}

#[derive(Default)]
pub struct SessionStore {
    clients: DashMap<ClientId, StoredSession>,
    /// At least what the subscriptions take. It is counted again when it passes the limit.
    bytes: AtomicUsize,
}

struct StoredSession {
    state: watch::Sender<SessionState>,
    last_used: Instant,
}

fn footprint(uri: &str) -> usize {
    uri.len() + 2 * size_of::<String>()
}

impl SessionStore {
    /// A client that has set no level gets every message, as it would from most servers.
    pub fn log_level(&self, client: ClientId) -> Level {
        self.clients.get(&client).and_then(|entry| entry.state.borrow().level).unwrap_or(Level::Debug)
    }

    pub fn has_ended(&self, client: ClientId) -> bool {
        self.clients.get(&client).is_some_and(|entry| entry.state.borrow().ended)
    }

    /// Ready once a client that is known here has ended. A modern HTTP client never is known.
    pub async fn end_of(&self, client: ClientId) {
        let mut state = self.clients.get(&client).map(|entry| entry.state.subscribe());
        when(state.as_mut().map(|state| state.wait_for(|state| state.ended))).await.ok();
    }

    fn evict_idle(&self) {
        let mut times: Vec<_> = self.clients.iter().map(|entry| entry.last_used).collect();
        times.sort_unstable();
        let median = times.get(times.len() / 2);
        self.clients.retain(|_, entry| entry.state.receiver_count() > 0 || Some(&entry.last_used) > median);
    }

    /// Whether another subscription fits, after evicting idle clients if need be.
    fn has_room(&self) -> bool {
        if self.bytes.load(Relaxed) < MAX_URI_BYTES || self.recount_bytes() < MAX_URI_BYTES {
            return true;
        }
        self.evict_idle();
        self.recount_bytes() < MAX_URI_BYTES
    }

    fn recount_bytes(&self) -> usize {
        let mut bytes = 0;
        for entry in &self.clients {
            bytes += entry.state.borrow().uris.iter().map(|uri| footprint(uri)).sum::<usize>();
        }
        self.bytes.store(bytes, Relaxed);
        bytes
    }

    pub fn of(&self, client: ClientId) -> watch::Sender<SessionState> {
        if self.clients.len() >= MAX_CLIENTS {
            self.evict_idle();
        }
        let mut entry = self
            .clients
            .entry(client)
            .or_insert_with(|| StoredSession { state: watch::Sender::default(), last_used: Instant::now() });
        entry.last_used = Instant::now();
        entry.state.clone()
    }

    pub fn apply(&self, client: ClientId, change: SessionChange) {
        self.of(client).send_modify(|state| match change {
            SessionChange::Level(level) => state.level = Some(level),
            SessionChange::Subscribe(uri) => {
                self.bytes.fetch_add(footprint(&uri), Relaxed);
                state.uris.insert(uri);
            }
            SessionChange::Unsubscribe(uri) => {
                state.uris.remove(&uri);
            }
            SessionChange::End => *state = SessionState { ended: true, ..SessionState::default() },
        });
    }

    /// Takes another front's copy of a client's state, unless this front already has some.
    pub fn restore(&self, client: ClientId, copy: SessionState) {
        self.of(client).send_if_modified(|state| {
            if *state != SessionState::default() {
                return false;
            }
            *state = copy;
            true
        });
    }

    pub fn all(&self) -> Vec<(u64, SessionState)> {
        let all = self.clients.iter().map(|entry| (entry.key().0, entry.state.borrow().clone()));
        all.filter(|(_, state)| *state != SessionState::default()).collect()
    }
}

pub fn too_many_uris() -> Error {
    Error::invalid_params(format!(
        "A client can subscribe to {MAX_SUBSCRIPTIONS} URIs of up to {MAX_URI_LENGTH} bytes"
    ))
}

impl Front {
    /// Applies a change on every front, before the client is answered.
    pub(in crate::front) async fn update_session(
        &self,
        client: &Client,
        change: SessionChange,
    ) -> Result<()> {
        if let SessionChange::Subscribe(uri) = &change {
            if uri.len() > MAX_URI_LENGTH
                || self.sessions.of(client.id).borrow().uris.len() >= MAX_SUBSCRIPTIONS
            {
                return Err(too_many_uris());
            }
            if !self.sessions.has_room()
                || self.subscription_bytes.available_permits() < subscription_bytes(uri) as usize
            {
                return Err(too_many_subscriptions());
            }
        }
        let relay = Relay::SessionChange { client: client.id.0, change };
        if !client.local {
            self.broadcast(&relay).await;
        }
        self.apply(relay);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subscriptions_past_the_limit_are_kept_only_for_clients_that_listen() {
        let store = SessionStore::default();
        let client = ClientId(1);
        let listening = store.of(client).subscribe();
        store.apply(client, SessionChange::Subscribe("u".repeat(MAX_URI_BYTES)));
        assert!(!store.has_room());
        drop(listening);
        assert!(store.has_room() && store.all().is_empty());
    }
}
