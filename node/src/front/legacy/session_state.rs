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

pub const MOST_SUBSCRIPTIONS: usize = 1000;
pub const MAX_URI_LENGTH: usize = 8 << 10;
/// Clients seldom say goodbye. Past this, the half that has been quiet for longest is forgotten.
const MOST_CLIENTS: usize = 50_000;
/// The same, for the subscriptions of all clients together.
const MOST_BYTES: usize = 64 << 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Wishes {
    pub level: Option<Level>,
    pub uris: BTreeSet<String>,
    pub ended: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Wish {
    Level(Level),
    Subscribe(String),
    Unsubscribe(String),
    End,
}

#[derive(Default)]
pub struct Table {
    clients: DashMap<ClientId, (watch::Sender<Wishes>, Instant)>,
    /// At least what the subscriptions take. It is counted again when it passes the limit.
    bytes: AtomicUsize,
}

fn footprint(uri: &str) -> usize {
    uri.len() + 2 * size_of::<String>()
}

impl Table {
    /// A client that has set no level gets every message, as it would from most servers.
    pub fn log_level(&self, client: ClientId) -> Level {
        self.clients.get(&client).and_then(|entry| entry.0.borrow().level).unwrap_or(Level::Debug)
    }

    pub fn has_ended(&self, client: ClientId) -> bool {
        self.clients.get(&client).is_some_and(|entry| entry.0.borrow().ended)
    }

    /// Ready once a client that is known here has ended. A modern HTTP client never is known.
    pub async fn end_of(&self, client: ClientId) {
        let mut wishes = self.clients.get(&client).map(|entry| entry.0.subscribe());
        when(wishes.as_mut().map(|wishes| wishes.wait_for(|wishes| wishes.ended))).await.ok();
    }

    fn forget_the_quiet(&self) {
        let mut times: Vec<_> = self.clients.iter().map(|entry| entry.1).collect();
        times.sort_unstable();
        self.clients
            .retain(|_, (wishes, at)| wishes.receiver_count() > 0 || Some(&*at) > times.get(times.len() / 2));
    }

    fn has_room(&self) -> bool {
        let recount = || {
            let of = |wishes: &Wishes| wishes.uris.iter().map(|uri| footprint(uri)).sum::<usize>();
            let bytes = self.clients.iter().map(|entry| of(&entry.0.borrow())).sum();
            self.bytes.store(bytes, Relaxed);
            bytes < MOST_BYTES
        };
        self.bytes.load(Relaxed) < MOST_BYTES || recount() || {
            self.forget_the_quiet();
            recount()
        }
    }

    pub fn of(&self, client: ClientId) -> watch::Sender<Wishes> {
        if self.clients.len() >= MOST_CLIENTS {
            self.forget_the_quiet();
        }
        let mut entry =
            self.clients.entry(client).or_insert_with(|| (watch::Sender::default(), Instant::now()));
        entry.1 = Instant::now();
        entry.0.clone()
    }

    pub fn apply(&self, client: ClientId, wish: Wish) {
        self.of(client).send_modify(|wishes| match wish {
            Wish::Level(level) => wishes.level = Some(level),
            Wish::Subscribe(uri) => {
                self.bytes.fetch_add(footprint(&uri), Relaxed);
                wishes.uris.insert(uri);
            }
            Wish::Unsubscribe(uri) => drop(wishes.uris.remove(&uri)),
            Wish::End => *wishes = Wishes { ended: true, ..Wishes::default() },
        });
    }

    pub fn all(&self) -> Vec<(u64, Wishes)> {
        let all = self.clients.iter().map(|entry| (entry.key().0, entry.0.borrow().clone()));
        all.filter(|(_, wishes)| *wishes != Wishes::default()).collect()
    }
}

pub fn too_many_uris() -> Error {
    Error::invalid_params(format!(
        "A client can subscribe to {MOST_SUBSCRIPTIONS} URIs of up to {MAX_URI_LENGTH} bytes"
    ))
}

impl Front {
    /// Takes a wish in, here and on the other fronts, before the client is told that it holds.
    pub(in crate::front) async fn grant(&self, client: &Client, wish: Wish) -> Result<()> {
        if let Wish::Subscribe(uri) = &wish
            && (uri.len() > MAX_URI_LENGTH
                || self.wishes.of(client.id).borrow().uris.len() >= MOST_SUBSCRIPTIONS)
        {
            return Err(too_many_uris());
        }
        if let Wish::Subscribe(uri) = &wish
            && (!self.wishes.has_room()
                || self.subscription_bytes.available_permits() < subscription_bytes(uri) as usize)
        {
            return Err(too_many_subscriptions());
        }
        let relay = Relay::Wish { client: client.id.0, wish };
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
        let (table, client) = (Table::default(), ClientId(1));
        let listening = table.of(client).subscribe();
        table.apply(client, Wish::Subscribe("u".repeat(MOST_BYTES)));
        assert!(!table.has_room());
        drop(listening);
        assert!(table.has_room() && table.all().is_empty());
    }
}
