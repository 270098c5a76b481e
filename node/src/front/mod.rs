//! Serves MCP to clients of every revision, over HTTP and stdio. Fronts share no sessions: what a later request
//! needs travels in a token that the client echoes, and the little that cannot is relayed between fronts.
//!
//! ```text
//! http, stdio -> accept -> methods -> calls -> admission -> catalog -> router
//! ```

mod accept;
mod admission;
mod budget;
mod calls;
mod connection;
pub mod http;
mod listen;
mod methods;
mod questions;
mod relay;
mod request;
mod results;
mod seal;
mod session;
pub mod sight;
pub mod stdio;
mod wishes;

use std::sync::Arc;

use hivemesh_addon_sdk::{Error, Result, code};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::budget::Budget;
use crate::access::{Access, Caller};
use crate::limits::Limits;
use crate::router::Router;

pub struct Front {
    router: Arc<Router>,
    access: Arc<Access>,
    limits: Limits,
    large_requests: Budget,
    large_responses: Arc<Budget>,
    /// Room for streams that listen for changes.
    streams: Arc<Semaphore>,
    /// Cancelled once the first list can be trusted. Until then requests wait.
    pub settled: CancellationToken,
    /// Cancelled when the node stops. It ends the streams that would never end.
    pub closing: CancellationToken,
    /// Every request that is being answered.
    pub requests: TaskTracker,
    /// A fingerprint of each list, as a caller who may see everything has it.
    lists: watch::Sender<[u64; 4]>,
    in_flight: accept::InFlight,
    wishes: wishes::Table,
    questions: questions::Open,
    connections: connection::Table,
}

/// A message on its way to a client.
pub struct Outgoing {
    text: Vec<u8>,
    /// Set on a request's last message.
    verdict: Option<Verdict>,
}

/// How a request ended, for transports that say so outside the message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Answered,
    Malformed,
    UnknownMethod,
}

/// Sending waits for a slow client. It fails once the client has gone, which most senders need not know.
type Outbox = mpsc::Sender<Outgoing>;

async fn send(outbox: &Outbox, text: Vec<u8>) {
    outbox.send(Outgoing { text, verdict: None }).await.ok();
}

impl Front {
    pub fn new(router: Arc<Router>, access: Arc<Access>, limits: Limits) -> Self {
        Self {
            router,
            access,
            limits,
            large_requests: Budget::new(limits.max_buffered / 2),
            large_responses: Arc::new(Budget::new(limits.max_buffered)),
            streams: Arc::new(Semaphore::new(limits.max_streams.get())),
            settled: CancellationToken::new(),
            closing: CancellationToken::new(),
            requests: TaskTracker::new(),
            lists: watch::Sender::default(),
            in_flight: accept::InFlight::default(),
            wishes: wishes::Table::default(),
            questions: questions::Open::default(),
            connections: connection::Table::default(),
        }
    }

    fn room_for_a_stream(&self) -> Result<OwnedSemaphorePermit> {
        let full = |_| {
            Error::coded(
                code::OVERLOADED,
                format!("There are already {} streams (--max-streams)", self.limits.max_streams),
            )
        };
        self.streams.clone().try_acquire_owned().map_err(full)
    }

    /// Wakes listeners when the catalog changes. It never returns.
    pub async fn follow_lists(&self) {
        let (mut changes, mut seen) = (self.router.changes(), std::sync::Weak::new());
        loop {
            let catalog = self.router.view().catalog.clone();
            if !std::mem::replace(&mut seen, Arc::downgrade(&catalog)).ptr_eq(&seen) {
                let now = sight::fingerprints(&Caller::unrestricted(), &catalog);
                // Even if these are the same: a new owner may be one that some caller may not use.
                self.lists.send_replace(now);
            }
            drop(catalog);
            changes.changed().await.ok();
        }
    }
}
