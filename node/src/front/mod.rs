//! Serves MCP to clients of every revision, over HTTP and stdio. Fronts share no sessions: what a later request
//! needs travels in a token that the client echoes, and the little that cannot is relayed between fronts.
//!
//! ```text
//! http, stdio -> accept -> methods -> calls -> admission -> catalog -> router
//! ```

mod accept;
mod admission;
mod calls;
mod connection;
pub mod http;
mod legacy;
mod listen;
mod methods;
mod outgoing;
mod relay;
mod request;
mod request_room;
mod results;
mod seal;
pub mod stdio;
pub mod visibility;

use std::sync::{Arc, Weak};

use hivemesh_addon_sdk::{Error, Result, code};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::legacy::{batch, questions, session_state};
use self::outgoing::{Outbox, Outgoing, Verdict, send};
use crate::access::{Access, Caller};
use crate::limits::Limits;
use crate::memory::{Account, Budget, Holder};
use crate::router::Router;

pub struct Front {
    router: Arc<Router>,
    access: Arc<Access>,
    limits: Limits,
    pub request_budget: Budget,
    pub result_budget: Budget,
    /// For the requests on standard input. They get more than others, because one that waits holds up all behind it.
    pub stdio_budget: Budget,
    /// Permits for streams that listen for changes.
    streams: Arc<Semaphore>,
    /// Bytes for the resources that those streams follow.
    subscription_bytes: Arc<Semaphore>,
    /// A client has started, or has named an unknown tool.
    lists_wanted_here: Notify,
    /// Tells this node's bridges that some front has had such a client.
    pub lists_wanted: watch::Sender<()>,
    /// Cancelled once the first list can be trusted. Until then, requests that depend on a list wait.
    pub settled: CancellationToken,
    /// Cancelled when the node stops. It ends the streams that would never end.
    pub closing: CancellationToken,
    /// Cancelled just before the node exits. It answers the requests that are left with an error.
    pub exiting: CancellationToken,
    /// Every request that is being answered.
    pub requests: TaskTracker,
    /// A fingerprint of each list, as a caller who may see everything has it.
    lists: watch::Sender<[u64; 4]>,
    batches: batch::Batches,
    in_flight: accept::InFlight,
    sessions: session_state::SessionStore,
    questions: questions::PendingQuestions,
    connections: connection::Connections,
}

impl Front {
    pub fn new(router: Arc<Router>, access: Arc<Access>, limits: Limits) -> Self {
        Self {
            router,
            access,
            limits,
            request_budget: limits.request_budget(),
            result_budget: limits.result_budget(),
            stdio_budget: Budget::new(limits.max_buffered, limits.max_message),
            subscription_bytes: Arc::new(Semaphore::new(listen::MAX_SUBSCRIPTION_BYTES)),
            lists_wanted_here: Notify::new(),
            lists_wanted: watch::Sender::new(()),
            exiting: CancellationToken::new(),
            streams: Arc::new(Semaphore::new(limits.max_streams.get())),
            settled: CancellationToken::new(),
            closing: CancellationToken::new(),
            requests: TaskTracker::new(),
            lists: watch::Sender::default(),
            batches: batch::Batches::new(&limits),
            in_flight: accept::InFlight::default(),
            sessions: session_state::SessionStore::default(),
            questions: questions::PendingQuestions::default(),
            connections: connection::Connections::default(),
        }
    }

    /// For the large messages that the front puts together itself.
    fn own_results(&self) -> Account {
        self.result_budget.account(Holder::Front)
    }

    fn reserve_stream(&self) -> Result<OwnedSemaphorePermit> {
        self.streams.clone().try_acquire_owned().map_err(|_| {
            let why = format!("There are already {} streams (--max-streams)", self.limits.max_streams);
            Error::coded(code::OVERLOADED, why)
        })
    }

    /// Wakes listeners when the catalog changes. It never returns.
    pub async fn follow_lists(&self) {
        let mut changes = self.router.cluster.changes();
        let mut seen = Weak::new();
        loop {
            let catalog = self.router.cluster.view().catalog.clone();
            let current = Arc::downgrade(&catalog);
            if !current.ptr_eq(&seen) {
                seen = current;
                let fingerprints = visibility::fingerprints(&Caller::unrestricted(), &catalog);
                // Sent even if they are unchanged: a name may have a new owner that some caller may not use.
                self.lists.send_replace(fingerprints);
            }
            drop(catalog);
            changes.changed().await.ok();
        }
    }
}
