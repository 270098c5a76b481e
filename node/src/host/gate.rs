//! The way of a call through one run of an addon: a permit, the deadline, the addon, and room for a large result.
//! Permits and deadlines are handled on the caller's thread, so they hold even when the addon's thread is blocked.

use std::pin::pin;
use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Call, Delivery, Error, InputRequired, Mesh, Method, Reply, Result};
use humantime::format_duration;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::answers::AnswerFilter;
use super::pause::PausedNames;
use super::permits::Permits;
use super::runner::{Crash, Runner};
use crate::manifest::{Limits, Manifest, Secrets};
use crate::memory::{self, Account};

pub struct Gate {
    id: AddonId,
    pub limits: Limits,
    pub runner: Runner,
    pub permits: Permits,
    pub activity: Activity,
    pub answers: AnswerFilter,
    mesh: Mesh,
    results: Account,
    paused: PausedNames,
    /// Ends subscriptions, which would never drain.
    closed: CancellationToken,
    /// Ends the calls that have not drained.
    cancelled: CancellationToken,
}

impl Gate {
    pub fn new(manifest: &Manifest, runner: Runner, mesh: Mesh, secrets: Secrets, results: Account) -> Self {
        let id = &manifest.identity.id;
        Self {
            id: id.clone(),
            limits: manifest.limits,
            runner,
            permits: Permits::new(id.clone(), manifest.limits),
            activity: Activity::default(),
            answers: AnswerFilter::new(id.clone(), secrets, results.max_message()),
            mesh,
            results,
            paused: PausedNames::default(),
            closed: CancellationToken::new(),
            cancelled: CancellationToken::new(),
        }
    }

    pub fn may_be_busy(&self) -> bool {
        self.permits.has_calls() || self.activity.may_work_on_cancelled_call()
    }

    pub fn refuse_new_calls(&self) {
        self.permits.refuse_new();
        self.closed.cancel();
    }

    pub fn cancel_calls(&self) {
        self.permits.refuse_queued();
        self.cancelled.cancel();
    }

    fn error(&self, delivery: Delivery, what: impl std::fmt::Display) -> Error {
        Error::new(format!("{} {what}", self.id)).with_delivery(delivery)
    }

    pub async fn call(self: &Arc<Self>, mut call: Box<Call>) -> Result<Reply> {
        call.mesh = self.mesh.clone();
        self.answers.apply_to_events(&mut call.events);
        if call.method == Method::Subscribe {
            return Box::pin(self.subscribe(call)).await;
        }
        let mut admitted = self.permits.admit(&call)?;
        let own_deadline = Instant::now() + self.limits.timeout;
        let deadline = call.deadline.map_or(own_deadline, |given| given.min(own_deadline));
        call.deadline = Some(deadline);
        // Pinned here, so that the futures around it do not each hold a copy.
        let work = pin!(async {
            let permit = match admitted.permit.take() {
                Some(permit) => permit,
                None => self.permits.acquire(&call).await?,
            };
            let running = self.activity.begin_call(deadline);
            let outcome = self.dispatch(call, Some(permit)).await;
            running.finish();
            outcome
        });
        let outcome = tokio::select! {
            biased;
            outcome = work => outcome,
            () = sleep_until(deadline) => {
                self.activity.request_health_check();
                let timeout = format_duration(self.limits.timeout);
                return Err(self.error(Delivery::Ended, format!("timed out: its `timeout` is {timeout}")));
            }
            () = self.cancelled.cancelled() => Err(self.error(Delivery::Lost, "was stopped during the call")),
        };
        match &outcome {
            Err(error) if error.delivery != Delivery::Answered => self.activity.request_health_check(),
            _ => self.activity.note_answer(),
        }
        outcome
    }

    async fn subscribe(self: &Arc<Self>, call: Box<Call>) -> Result<Reply> {
        match self.closed.run_until_cancelled(self.dispatch(call, None)).await {
            Some(outcome) => outcome,
            None => Err(self.permits.restarting()),
        }
    }

    /// The node's own backends are called on the caller's worker. A nested call is not: it may come from a linked
    /// addon's thread, which can block or end, and connections that the call opens would end with it.
    async fn dispatch(
        self: &Arc<Self>,
        call: Box<Call>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Reply> {
        let outcome = if self.runner.may_block() || call.routing.is_nested() {
            self.run_on_addon_thread(call, permit).await
        } else {
            self.runner.run_here(pin!(self.run(call, permit))).await
        };
        match outcome {
            Ok(Err(error)) if error.delivery != Delivery::Answered => {
                Err(Error { code: error.code, ..self.error(error.delivery, format!("failed: {error}")) })
            }
            Ok(outcome) => outcome,
            Err(Crash::Stopped) => Err(self.error(Delivery::Lost, "was stopped during the call")),
            // Not repeated elsewhere: the same call would crash the other replicas too.
            Err(Crash::Panic(cause)) => {
                Err(self
                    .error(Delivery::Answered, format!("failed: {}", self.answers.scrub(&cause.to_string()))))
            }
        }
    }

    async fn run_on_addon_thread(
        self: &Arc<Self>,
        call: Box<Call>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Result<Result<Reply>, Crash> {
        let gate = self.clone();
        let work = Box::pin(async move {
            let is_nested = call.routing.is_nested();
            let outcome = gate.run(call, permit).await;
            // The calling addon may be paused, so its result is counted until it takes it.
            let size = memory::size_of(&outcome);
            let room = (is_nested && size > memory::SMALL).then(|| gate.results.count(size));
            (outcome, room)
        });
        let (outcome, _room) = self.runner.run_on_thread(work).await?;
        Ok(outcome)
    }

    /// The permit goes with the work, so it is free again only once the addon has really let go of the call.
    async fn run(&self, call: Box<Call>, permit: Option<OwnedSemaphorePermit>) -> Result<Reply> {
        // A nested call's result waits for no room: it goes to an addon, which may keep it for as long as it likes.
        let needs_room = !call.routing.is_nested();
        let pausable_name = (needs_room && self.runner.may_block()).then(|| call.name.clone());
        let addon = self.runner.addon().map_err(|_| self.permits.restarting())?;
        let work = addon.call(*call);
        let mut outcome = match &pausable_name {
            Some(name) => self.paused.run(name, work).await,
            None => work.await,
        };
        self.answers.apply(&mut outcome);
        if needs_room && memory::size_of(&outcome) > memory::SMALL {
            let _pause = pausable_name.as_deref().map(|name| self.paused.pause(name));
            self.results.admit(&mut outcome).await;
        }
        if let Ok(Reply::InputRequired(InputRequired { parked: true, state: Some(state), .. })) = &outcome {
            self.permits.park(state.clone(), permit);
        }
        outcome
    }
}
