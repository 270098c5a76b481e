//! What a call passes on its way to an actor: admission, its turn, and its deadline. Those run on the caller's
//! thread, so they hold even when the addon's thread is blocked. On the way back, secrets are hidden in what the
//! addon has said, and a large result waits for room.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::manifest::Limits;
use hivemesh_addon_sdk::{
    Addon, AddonId, Call, Delivery, Error, EventFilter, InputRequired, Mesh, Method, Reply, Result, code,
};
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::actor::Mailbox;
use super::parked::ParkedCalls;
use super::pause::PausedNames;
use crate::backend::{self};
use crate::manifest::Secrets;
use crate::memory::{self, Account};
use crate::telemetry::Wait;

/// An error's message is copied at each hop, and takes no room in the budget for results.
const MAX_ERROR_MESSAGE: usize = 64 << 10;

pub struct Gate {
    id: AddonId,
    pub mailbox: Mailbox,
    pub limits: Limits,
    mesh: Mesh,
    pub secrets: Secrets,
    /// `None` if there are no secrets.
    hide_in_events: Option<EventFilter>,
    results: Account,
    /// Only for a linked addon.
    paused: Option<PausedNames>,
    pub parked: ParkedCalls,
    /// Calls that run, wait or are parked. It is closed when the instance takes no more.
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
    pub fn new(
        context: &backend::Context,
        mailbox: Mailbox,
        limits: Limits,
        mesh: Mesh,
        is_linked: bool,
    ) -> Self {
        let secrets = context.output.secrets.clone();
        let hide_in_events: EventFilter = {
            let secrets = secrets.clone();
            Arc::new(move |event| secrets.hide_in_event(event))
        };
        Self {
            id: context.output.addon.clone(),
            hide_in_events: (!secrets.is_empty()).then_some(hide_in_events),
            secrets,
            results: context.results(),
            paused: is_linked.then(PausedNames::default),
            parked: ParkedCalls::default(),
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

    /// Calls that run or wait for their turn.
    pub fn active_calls(&self) -> usize {
        self.calls.len().saturating_sub(self.parked.len())
    }

    fn admit(&self, call: &Call) -> Result<()> {
        if self.calls.is_closed() {
            return Err(self.replaced());
        }
        let Limits { concurrency, queue, .. } = self.limits;
        let capacity = concurrency.get() as usize + queue as usize;
        if self.calls.len() > capacity && self.active_calls() > capacity {
            let load = format!("is overloaded: it runs {concurrency} calls, and {queue} more are waiting");
            return Err(Error { code: code::OVERLOADED, ..self.error(Delivery::Refused, load) });
        }
        // One of the turns that it would wait for is held by its own caller.
        if self.turns.available_permits() == 0 && call.routing.chain.contains(&self.id) {
            return Err(self.error(
                Delivery::Refused,
                format!("is called again from its own call, and its `concurrency` is {concurrency}"),
            ));
        }
        Ok(())
    }

    async fn wait_for_turn(&self, call: &Call) -> Result<OwnedSemaphorePermit> {
        let _wait = (self.turns.available_permits() == 0).then(|| Wait::for_turn(call, &self.id));
        self.turns.clone().acquire_owned().await.map_err(|_| self.replaced())
    }

    pub async fn call(self: &Arc<Self>, mut call: Call) -> Result<Reply> {
        call.mesh = self.mesh.clone();
        if let Some(filter) = &self.hide_in_events {
            call.events.add_filter(filter.clone());
        }
        if call.method == Method::Subscribe {
            let subscription = self.retired.run_until_cancelled(self.perform(call, None));
            return subscription.await.unwrap_or_else(|| Err(self.replaced()));
        }
        // Counted before the check, so that a drain cannot miss this call.
        let _counted = self.calls.token();
        let kept_turn = match call.state.as_deref().and_then(|state| self.parked.take(state)) {
            Some(resumed) => resumed.turn,
            None => self.admit(&call).map(|()| None)?,
        };
        let timeout = self.limits.timeout;
        let latest = Instant::now() + timeout;
        let deadline = *call.deadline.insert(call.deadline.map_or(latest, |given| given.min(latest)));
        let work = async {
            let turn = match kept_turn {
                Some(turn) => turn,
                None => self.wait_for_turn(&call).await?,
            };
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
    async fn perform(self: &Arc<Self>, call: Call, turn: Option<OwnedSemaphorePermit>) -> Result<Reply> {
        let gate = self.clone();
        let work = self.mailbox.ask(|addon| async move {
            let is_nested = call.routing.is_nested();
            let outcome = gate.run(&*addon, call).await;
            if let Ok(Reply::InputRequired(InputRequired { parked: true, state: Some(state), .. })) = &outcome
            {
                let kept_turn = turn.filter(|_| gate.limits.concurrency.get() == 1);
                gate.parked.park(state.clone(), kept_turn, gate.calls.token(), gate.limits.timeout);
            }
            // The calling addon may be paused, so its result is counted until it takes it.
            let size = memory::size_of(&outcome);
            let room = (is_nested && size > memory::SMALL).then(|| gate.results.count(size));
            (outcome, room)
        });
        match work.await.map(|(outcome, _room)| outcome) {
            Ok(Err(error)) if error.delivery != Delivery::Answered => {
                Err(Error { code: error.code, ..self.error(error.delivery, format!("failed: {error}")) })
            }
            Ok(outcome) => outcome,
            // Not repeated elsewhere: the same call would crash the other replicas too.
            Err(cause) => {
                Err(self.error(Delivery::Answered, format!("failed: {}", self.secrets.scrub(&cause))))
            }
        }
    }

    async fn run(&self, addon: &dyn Addon, call: Call) -> Result<Reply> {
        // A nested call's result takes no room: it goes to an addon, which may keep it for as long as it likes.
        let is_nested = call.routing.is_nested();
        let pausable = self.paused.as_ref().filter(|_| !is_nested).map(|paused| (paused, call.name.clone()));
        let mut outcome = match &pausable {
            Some((paused, name)) => paused.run(name, addon.call(call)).await,
            None => addon.call(call).await,
        };
        self.limit_and_hide(&mut outcome);
        if !is_nested && memory::size_of(&outcome) > memory::SMALL {
            let _pause = pausable.as_ref().map(|(paused, name)| paused.pause(name));
            self.results.admit(&mut outcome).await;
        }
        outcome
    }

    fn limit_and_hide(&self, outcome: &mut Result<Reply>) {
        let limit = self.results.max_message();
        if memory::size_of(outcome) > limit {
            let problem = format!("gave an answer over the limit of {limit} bytes (--max-message)");
            *outcome = Err(self.error(Delivery::Answered, problem));
        }
        self.secrets.hide_in_outcome(outcome);
        if let Err(Error { message, .. }) = outcome
            && message.len() > MAX_ERROR_MESSAGE
        {
            *message = format!("{}…", &message[..message.floor_char_boundary(MAX_ERROR_MESSAGE)]);
        }
    }
}
