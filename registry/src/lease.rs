//! Keeps one lease alive for the node, and takes a new one when that is lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use crate::backoff::short_backoff;
use crate::store::{Error, LeaseId, Store};

/// It grows slowly with each failure, so that a renewal reaches every member of the store within one lease.
const RENEW_RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) enum Lease {
    Pending,
    Held(LeaseId),
    /// The store has not granted one.
    Refused(Error),
}

impl Lease {
    pub fn id(&self) -> Option<LeaseId> {
        match self {
            Self::Held(id) => Some(*id),
            Self::Pending | Self::Refused(_) => None,
        }
    }
}

pub(crate) async fn keep_alive(store: Arc<dyn Store>, ttl: Duration, current: watch::Sender<Lease>) {
    let mut failures = 0;
    loop {
        match store.grant(ttl).await {
            Ok(lease) => {
                failures = 0;
                current.send_replace(Lease::Held(lease));
                renew_until_lost(&*store, lease, ttl).await;
                tracing::warn!("this node's lease ran out: it keeps its instances and registers them again");
                current.send_replace(Lease::Pending);
            }
            Err(error) => {
                failures += 1;
                current.send_replace(Lease::Refused(error));
                sleep(short_backoff(failures)).await;
            }
        }
    }
}

async fn renew_until_lost(store: &dyn Store, lease: LeaseId, ttl: Duration) {
    let interval = ttl / 4;
    let mut failures = 0;
    loop {
        sleep(if failures == 0 { interval } else { interval.min(RENEW_RETRY_DELAY * failures) }).await;
        match store.renew(lease).await {
            Ok(true) => failures = 0,
            Ok(false) => return,
            Err(_) => failures = failures.saturating_add(1),
        }
    }
}
