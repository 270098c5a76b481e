//! Keeps one lease alive for the node, and takes a new one when that is lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::store::{LeaseId, Store};

const RETRY: Duration = Duration::from_millis(100);

pub(crate) async fn keep(store: Arc<dyn Store>, ttl: Duration, current: watch::Sender<Option<LeaseId>>) {
    loop {
        let lease = *current.borrow();
        let pause = match lease {
            None => match store.grant(ttl).await {
                Ok(lease) => {
                    current.send_replace(Some(lease));
                    ttl / 4
                }
                Err(_) => RETRY,
            },
            Some(lease) => match store.renew(lease).await {
                Ok(true) => ttl / 4,
                Ok(false) => {
                    tracing::warn!(
                        "this node's lease ran out: it keeps its instances and registers them again"
                    );
                    current.send_replace(None);
                    Duration::ZERO
                }
                Err(_) => RETRY,
            },
        };
        tokio::time::sleep(pause).await;
    }
}
