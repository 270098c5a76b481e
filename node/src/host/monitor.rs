//! Watches a running addon from another thread: its notices, its health and its definitions.

use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::{Health, Notice};
use hivemesh_registry::Blob;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{sleep, timeout};

use super::gate::Gate;
use crate::wait::backoff;

/// An unanswered health check makes an instance degraded after this long.
const SLOW: Duration = Duration::from_secs(3);
/// With no call to be busy with, it is restarted after this long.
const HUNG: Duration = Duration::from_secs(10);
/// The least time between two checks or two listings, however often they are asked for.
const PACE: Duration = Duration::from_millis(20);

#[derive(Clone, PartialEq)]
pub struct Condition {
    pub health: Health,
    pub definitions: Arc<Blob>,
}

/// Asks the addon for its definitions, and prepares them for the registry on its own thread.
pub async fn definitions(gate: &Gate) -> Result<Arc<Blob>, String> {
    let list =
        gate.mailbox.ask(|addon| async move { addon.definitions().await.map(|it| Arc::new(Blob::new(&it))) });
    list.await?.map_err(|error| error.message)
}

/// Keeps `condition` current until the addon is down.
pub async fn watch(
    gate: Arc<Gate>,
    mut notices: mpsc::UnboundedReceiver<Notice>,
    condition: watch::Sender<Condition>,
) {
    let stale = Notify::new();
    let listen = async {
        while let Some(notice) = notices.recv().await {
            match notice {
                Notice::DefinitionsChanged => stale.notify_one(),
                Notice::Failed(cause) => return cause,
            }
        }
        "it has stopped".to_owned()
    };
    let cause = tokio::select! {
        biased;
        cause = listen => cause,
        cause = check_health(&gate, &condition) => cause,
        cause = refresh(&gate, &stale, &condition) => cause,
    };
    condition.send_modify(|condition| condition.health = Health::Down(gate.secrets.scrub(&cause)));
}

async fn check_health(gate: &Gate, condition: &watch::Sender<Condition>) -> String {
    let report = |health: Health| {
        condition.send_if_modified(|it| std::mem::replace(&mut it.health, health) != it.health)
    };
    loop {
        timeout(gate.limits.health_interval, gate.doubt.notified()).await.ok();
        // Counted in rounds and not by the clock, so that a node that was frozen does not blame its addons.
        let mut waited = Duration::ZERO;
        let mut check = std::pin::pin!(gate.mailbox.ask(|addon| async move { addon.health().await }));
        let health = loop {
            if let Ok(health) = timeout(SLOW, &mut check).await {
                break health.unwrap_or_else(Health::Down);
            }
            waited += SLOW;
            // A server that does one thing at a time may be busy with a call, for as long as that call is allowed.
            let patience =
                if gate.may_be_busy() { gate.limits.timeout } else { HUNG.min(gate.limits.timeout) };
            if waited >= patience {
                break Health::Down(format!("it answered no health check for {} s", waited.as_secs()));
            }
            report(Health::Degraded("it is slow to answer a health check".to_owned()));
        };
        match health {
            Health::Down(cause) => return cause,
            Health::Degraded(why) => report(Health::Degraded(gate.secrets.scrub(&why))),
            Health::Ok => report(Health::Ok),
        };
        sleep(PACE).await;
    }
}

/// The last good definitions stay published for as long as new ones cannot be had.
async fn refresh(gate: &Gate, stale: &Notify, condition: &watch::Sender<Condition>) -> String {
    let mut failures = 0;
    loop {
        stale.notified().await;
        match timeout(gate.limits.start_timeout, definitions(gate)).await {
            Ok(Ok(blob)) => {
                condition.send_if_modified(|it| {
                    std::mem::replace(&mut it.definitions, blob).digest != it.definitions.digest
                });
                failures = 0;
                sleep(PACE).await;
            }
            // A server that does one thing at a time lists nothing during a long call. Health checks find a hung one.
            Ok(Err(_)) | Err(_) => {
                failures += 1;
                sleep(backoff(failures)).await;
                stale.notify_one();
            }
        }
    }
}
