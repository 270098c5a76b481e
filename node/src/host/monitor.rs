//! Watches a running addon from another thread: its notices, its health and its definitions.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use hivemesh_addon_sdk::{Health, Notice};
use hivemesh_registry::{Blob, Digest};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::gate::Gate;
use super::messages::{RunChange, RunChanged};
use super::run::RunId;
use super::throttle::Throttle;
use crate::backend::Silence;
use crate::wait::backoff;

/// The least time between two checks or two listings, however often they are asked for.
const MIN_INTERVAL: Duration = Duration::from_millis(20);

pub struct Monitor {
    pub run: RunId,
    pub gate: Arc<Gate>,
    /// Of the definitions that the run has started with.
    pub first_digest: Digest,
    pub actor: Recipient<RunChanged>,
}

impl Monitor {
    /// Tells the actor of each change, until the addon has failed.
    pub async fn watch(self, notices: mpsc::UnboundedReceiver<Notice>) {
        let definitions_changed = Notify::new();
        let cause = tokio::select! {
            biased;
            cause = listen(notices, &definitions_changed) => cause,
            cause = self.check_health_until_down() => cause,
            never = self.refresh_definitions(&definitions_changed) => match never {},
        };
        self.tell(RunChange::Failed(self.gate.answers.scrub(&cause)));
    }

    fn tell(&self, change: RunChange) {
        self.actor.do_send(RunChanged { run: self.run, change });
    }

    /// Returns why the addon is down.
    async fn check_health_until_down(&self) -> String {
        let mut is_degraded = false;
        loop {
            timeout(self.gate.limits.health_interval, self.gate.activity.health_check_requested()).await.ok();
            match self.check_health(&mut is_degraded).await {
                Health::Down(cause) => return cause,
                Health::Degraded(why) => {
                    is_degraded = true;
                    self.tell(RunChange::Degraded(self.gate.answers.scrub(&why)));
                }
                Health::Ok if is_degraded => {
                    is_degraded = false;
                    self.tell(RunChange::Healthy);
                }
                Health::Ok => {}
            }
            sleep(MIN_INTERVAL).await;
        }
    }

    async fn check_health(&self, is_degraded: &mut bool) -> Health {
        let mut check = std::pin::pin!(self.gate.runner.health());
        let mut silence = Silence::new(self.gate.limits.timeout);
        loop {
            if let Ok(health) = timeout(Silence::ROUND, &mut check).await {
                return health;
            }
            if let Err(hung) = silence.add_round(self.gate.may_be_busy()) {
                return Health::Down(hung.to_string());
            }
            *is_degraded = true;
            self.tell(RunChange::Degraded("it is slow to answer a health check".to_owned()));
        }
    }

    /// The last good definitions stay published for as long as new ones cannot be had.
    async fn refresh_definitions(&self, changed: &Notify) -> Infallible {
        let mut throttle = Throttle::new();
        let mut published = self.first_digest.clone();
        loop {
            changed.notified().await;
            let definitions = self.list().await;
            let mut pause = MIN_INTERVAL;
            if definitions.digest != published {
                published = definitions.digest.clone();
                pause = pause.max(throttle.pause_after(definitions.size()));
                self.tell(RunChange::Definitions(definitions));
            }
            sleep(pause).await;
        }
    }

    /// A server that does one thing at a time lists nothing during a long call. Health checks find a hung one.
    async fn list(&self) -> Arc<Blob> {
        let mut failures = 0;
        loop {
            if let Ok(Ok(definitions)) =
                timeout(self.gate.limits.start_timeout, self.gate.runner.definitions()).await
            {
                return definitions;
            }
            failures += 1;
            sleep(backoff(failures)).await;
        }
    }
}

/// Returns why the addon has failed.
async fn listen(mut notices: mpsc::UnboundedReceiver<Notice>, definitions_changed: &Notify) -> String {
    loop {
        match notices.recv().await {
            Some(Notice::DefinitionsChanged) => definitions_changed.notify_one(),
            Some(Notice::Failed(cause)) => return cause,
            None => return "it has stopped".to_owned(),
        }
    }
}
