//! Keeps one lease alive for the node, and takes a new one when that is lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::store::{LeaseId, Store};

const RETRY_DELAY: Duration = Duration::from_millis(100);

pub(crate) async fn keep_alive(
    store: Arc<dyn Store>,
    ttl: Duration,
    current: watch::Sender<Option<LeaseId>>,
) {
    let renew_interval = ttl / 4;
    loop {
        let lease = *current.borrow();
        let delay = match lease {
            None => match store.grant(ttl).await {
                Ok(lease) => {
                    current.send_replace(Some(lease));
                    renew_interval
                }
                Err(_) => RETRY_DELAY,
            },
            Some(lease) => match store.renew(lease).await {
                Ok(true) => renew_interval,
                Ok(false) => {
                    tracing::warn!(
                        "this node's lease ran out: it keeps its instances and registers them again"
                    );
                    current.send_replace(None);
                    Duration::ZERO
                }
                Err(_) => RETRY_DELAY,
            },
        };
        tokio::time::sleep(delay).await;
    }
}
