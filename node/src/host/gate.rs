//! What a call passes on its way to an actor: admission, its turn, and its deadline.
//! All of it runs on the caller's thread, so it holds even when the addon's thread is blocked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hivemesh_addon_sdk::manifest::Limits;
use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, Mesh, Method, Reply, Result, code};
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::actor::Mailbox;
use crate::telemetry::Wait;

pub struct Gate {
    id: AddonId,
    pub mailbox: Mailbox,
    pub limits: Limits,
    mesh: Mesh,
    /// Calls that run or wait. It is closed when the instance takes no more.
    pub calls: TaskTracker,
    /// Closed when waiting calls had better go elsewhere.
    pub turns: Arc<Semaphore>,
    /// Ends subscriptions, which would never drain.
    pub retired: CancellationToken,
    /// Ends the calls that have not drained.
    pub stopped: CancellationToken,
    /// A call has gone wrong in a way that calls for a health check.
    pub doubt: Notify,
    has_answered: AtomicBool,
    /// The last deadline of the calls whose clients have left. The addon may be working on them still.
    abandoned_until: Mutex<Instant>,
}

/// Notes a call as abandoned, unless its deadline is taken out first.
struct Unfinished<'a>(&'a Gate, Option<Instant>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(deadline) = self.1 {
            let mut until = self.0.abandoned_until.lock();
            *until = deadline.max(*until);
        }
    }
}

impl Gate {
    pub fn new(id: AddonId, mailbox: Mailbox, limits: Limits, mesh: Mesh) -> Self {
        Self {
            id,
            mailbox,
            limits,
            mesh,
            calls: TaskTracker::new(),
            turns: Arc::new(Semaphore::new(limits.concurrency.get() as usize)),
            retired: CancellationToken::new(),
            stopped: CancellationToken::new(),
            doubt: Notify::new(),
            has_answered: AtomicBool::new(false),
            abandoned_until: Mutex::new(Instant::now()),
        }
    }

    pub fn may_be_busy(&self) -> bool {
        !self.calls.is_empty() || *self.abandoned_until.lock() > Instant::now()
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    fn error(&self, delivery: Delivery, what: impl std::fmt::Display) -> Error {
        Error::new(format!("{} {what}", self.id)).with_delivery(delivery)
    }

    fn replaced(&self) -> Error {
        self.error(Delivery::Early, "is being restarted")
    }

    pub async fn call(&self, mut call: Call) -> Result<Reply> {
        call.mesh = self.mesh.clone();
        if call.method == Method::Subscribe {
            let subscription = self.retired.run_until_cancelled(self.perform(call, None));
            return subscription.await.unwrap_or_else(|| Err(self.replaced()));
        }
        // Counted before the check, so that a drain cannot miss this call.
        let _counted = self.calls.token();
        if self.calls.is_closed() {
            return Err(self.replaced());
        }
        let Limits { concurrency, queue, timeout, .. } = self.limits;
        if self.calls.len() > concurrency.get() as usize + queue as usize {
            let load = format!("is overloaded: it runs {concurrency} calls, and {queue} more are waiting");
            return Err(Error { code: code::OVERLOADED, ..self.error(Delivery::Refused, load) });
        }
        // One of the turns that it would wait for is held by its own caller.
        if self.turns.available_permits() == 0 && call.chain.contains(&self.id) {
            return Err(self.error(
                Delivery::Refused,
                format!("is called again from its own call, and its `concurrency` is {concurrency}"),
            ));
        }
        let latest = Instant::now() + timeout;
        let deadline = *call.deadline.insert(call.deadline.map_or(latest, |given| given.min(latest)));
        let work = async {
            let wait = (self.turns.available_permits() == 0).then(|| Wait::for_turn(&call, &self.id));
            let turn = self.turns.clone().acquire_owned().await.map_err(|_| self.replaced())?;
            drop(wait);
            let mut unfinished = Unfinished(self, Some(deadline));
            let outcome = self.perform(call, Some(turn)).await;
            unfinished.1.take();
            outcome
        };
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            () = sleep_until(deadline) => {
                self.doubt.notify_one();
                return Err(self.error(Delivery::Answered, format!("timed out: its `timeout` is {}", format_duration(timeout))));
            }
            () = self.stopped.cancelled() => Err(self.error(Delivery::Lost, "was stopped during the call")),
        };
        match &outcome {
            Err(error) if error.delivery != Delivery::Answered => self.doubt.notify_one(),
            _ => self.has_answered.store(true, Relaxed),
        }
        outcome
    }

    /// The turn goes with the work, so it is free again only once the addon has really let go of the call.
    async fn perform(&self, call: Call, turn: Option<tokio::sync::OwnedSemaphorePermit>) -> Result<Reply> {
        let work = self.mailbox.ask(|addon| async move {
            let _turn = turn;
            addon.call(call).await
        });
        match work.await {
            Ok(Err(error)) if error.delivery != Delivery::Answered => {
                Err(Error { code: error.code, ..self.error(error.delivery, format!("failed: {error}")) })
            }
            Ok(outcome) => outcome,
            // Not repeated elsewhere: the same call would crash the other replicas too.
            Err(cause) => Err(self.error(Delivery::Answered, format!("failed: {cause}"))),
        }
    }
}
