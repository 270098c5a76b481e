//! The actix actor that is one instance of an addon. It starts the addon when the coordinator allows, restarts it
//! after a failure, takes up an edit only once that has started, and drains it.
//!
//! The actor lives on the node's main thread and never runs the addon's code, so it can replace an addon that
//! blocks. Each handler is a function from one [`State`] to the next.

use std::collections::HashMap;
use std::sync::Arc;

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::messages::{
    Assign, Permission, Report, RetryDue, RunChange, RunChanged, RunEnded, Started, Status, Stop,
};
use super::run::{self, Run, RunId};
use super::state::{AfterStop, Start, State};
use super::versions::{Version, Versions};
use super::{Instance, Settings};
use crate::manifest::Secrets;

pub struct InstanceActor {
    pub(super) state: State,
    assignment: Assign,
    instance: Arc<Instance>,
    settings: Settings,
    reports: mpsc::UnboundedSender<Report>,
    reported: Status,
    last_run: RunId,
    /// Runs that take no new calls, and have not ended yet.
    ending: HashMap<RunId, AbortOnDropHandle<()>>,
    /// Cancelled when the instance stops, which leaves those runs `drain_timeout`.
    stopping: CancellationToken,
    retry_timer: Option<AbortOnDropHandle<()>>,
}

impl Actor for InstanceActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.advance(context);
    }
}

impl Handler<Assign> for InstanceActor {
    type Result = ();

    fn handle(&mut self, assignment: Assign, context: &mut Context<Self>) {
        self.assignment = assignment;
        self.advance(context);
    }
}

impl Handler<RetryDue> for InstanceActor {
    type Result = ();

    fn handle(&mut self, _: RetryDue, context: &mut Context<Self>) {
        self.advance(context);
    }
}

impl Handler<Stop> for InstanceActor {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        self.transition("it is told to stop", |actor, state| actor.stop(state, AfterStop::Exit, context));
        self.advance(context);
    }
}

impl Handler<Started> for InstanceActor {
    type Result = ();

    fn handle(&mut self, started: Started, context: &mut Context<Self>) {
        let cause = if started.outcome.is_ok() { "a start has succeeded" } else { "a start has failed" };
        self.transition(cause, |actor, state| actor.on_started(state, started, context));
        self.advance(context);
    }
}

impl Handler<RunChanged> for InstanceActor {
    type Result = ();

    fn handle(&mut self, RunChanged { run: id, change }: RunChanged, context: &mut Context<Self>) {
        let (State::Running(_, run) | State::Replacing(_, run, _)) = &mut self.state else { return };
        if run.id != id {
            return;
        }
        match change {
            RunChange::Healthy => run.degraded = None,
            RunChange::Degraded(why) => run.degraded = Some(why),
            RunChange::Definitions(definitions) => run.definitions = definitions,
            RunChange::Failed(cause) => {
                self.transition("it has failed", |actor, state| actor.on_failed(state, &cause, context));
            }
        }
        self.advance(context);
    }
}

impl Handler<RunEnded> for InstanceActor {
    type Result = ();

    fn handle(&mut self, RunEnded(id): RunEnded, context: &mut Context<Self>) {
        self.ending.remove(&id);
        self.advance(context);
    }
}

impl InstanceActor {
    pub fn new(
        instance: Arc<Instance>,
        settings: Settings,
        assignment: Assign,
        reports: mpsc::UnboundedSender<Report>,
    ) -> Self {
        Self {
            state: State::Waiting,
            assignment,
            instance,
            settings,
            reports,
            reported: Status::default(),
            last_run: RunId::default(),
            ending: HashMap::new(),
            stopping: CancellationToken::new(),
            retry_timer: None,
        }
    }

    fn transition(&mut self, cause: &str, next: impl FnOnce(&mut Self, State) -> State) {
        let state = std::mem::replace(&mut self.state, State::Waiting);
        let from = state.name();
        self.state = next(self, state);
        let to = self.state.name();
        if from != to {
            tracing::debug!(from, to, "{} goes from {from} to {to}: {cause}", self.instance.id);
        }
    }

    /// Makes every transition that waits for nothing more, and reports the result.
    fn advance(&mut self, context: &mut Context<Self>) {
        self.transition("its earlier runs have ended", Self::after_runs_ended);
        self.transition("the plan or its manifest has changed", |actor, state| {
            match actor.assignment.permission {
                _ if state.is_forbidden_by(&actor.assignment.offering) => {
                    actor.stop(state, AfterStop::Wait, context)
                }
                Permission::Hold => state,
                Permission::Start => actor.take_up_manifest(state),
                Permission::Standby => actor.stand_by(state, context),
            }
        });
        // A stop that has just begun may have no run to wait for.
        self.transition("it has nothing to drain", Self::after_runs_ended);
        self.transition("a start is due", |actor, state| actor.start_if_due(state, context));
        self.set_retry_timer(context);
        self.report(context);
    }

    fn after_runs_ended(&mut self, state: State) -> State {
        match state {
            State::Recovering(versions, run) if !self.ending.contains_key(&run) => State::Pending(versions),
            State::Stopping(AfterStop::Wait) if self.ending.is_empty() => State::Waiting,
            State::Stopping(AfterStop::Exit) if self.ending.is_empty() => State::Stopped,
            state => state,
        }
    }

    /// A new manifest cancels the start of the one before it.
    fn take_up_manifest(&self, state: State) -> State {
        let generation = self.assignment.generation;
        let manifest = self.assignment.offering.manifest.as_ref().ok();
        let update =
            |versions: &mut Versions| manifest.is_some_and(|manifest| versions.update(generation, manifest));
        match state {
            State::Waiting => match manifest {
                Some(manifest) => State::Pending(Versions::new(generation, manifest.clone())),
                None => State::Waiting,
            },
            State::Pending(mut versions) | State::Standby(mut versions) => {
                update(&mut versions);
                State::Pending(versions)
            }
            State::Starting(mut versions, start) => {
                if update(&mut versions) {
                    State::Pending(versions)
                } else {
                    State::Starting(versions, start)
                }
            }
            State::Running(mut versions, run) => {
                update(&mut versions);
                State::Running(versions, run)
            }
            State::Replacing(mut versions, run, start) => {
                if update(&mut versions) {
                    State::Running(versions, run)
                } else {
                    State::Replacing(versions, run, start)
                }
            }
            State::Recovering(..) | State::Stopping(_) | State::Stopped => state,
        }
    }

    fn stand_by(&mut self, state: State, context: &mut Context<Self>) -> State {
        match state {
            State::Waiting | State::Recovering(..) | State::Stopping(_) | State::Stopped => state,
            // It stays down, or nodes that all fail would take turns to start it, with no backoff.
            State::Pending(versions) | State::Starting(versions, _) | State::Standby(versions)
                if versions.is_down() && versions.latest_generation() == self.assignment.generation =>
            {
                State::Standby(versions)
            }
            state => self.stop(state, AfterStop::Wait, context),
        }
    }

    fn stop(&mut self, state: State, after: AfterStop, context: &mut Context<Self>) -> State {
        if let State::Running(_, run) | State::Replacing(_, run, _) = state {
            self.drain(run, context);
        }
        self.stopping.cancel();
        // For the runs that follow if it only stands by.
        self.stopping = CancellationToken::new();
        State::Stopping(after)
    }

    /// The version to start next. With no room for two runs, the last must have ended first.
    fn next_version<'a>(&self, state: &'a State) -> Option<&'a Version> {
        if !self.assignment.may_overlap && !self.ending.is_empty() {
            return None;
        }
        let (versions, current) = match state {
            State::Pending(versions) => (versions, Some(&versions.current)),
            State::Running(versions, _) => (versions, None),
            _ => return None,
        };
        // An edit that needs a working run to be stopped gets one try.
        let retries_edit = versions.is_down() || (self.assignment.may_overlap && self.settings.retries_edits);
        let edit = versions.edit.as_ref().filter(|edit| edit.failure.is_none() || retries_edit);
        // Times in the past count as equal, so if both are due, the edit goes first.
        let now = Instant::now();
        edit.into_iter().chain(current).min_by_key(|version| version.next_start.max(now))
    }

    fn start_if_due(&mut self, state: State, context: &mut Context<Self>) -> State {
        let due = self.next_version(&state).filter(|version| version.next_start <= Instant::now());
        let Some(version) = due else { return state };
        let needs_drain = state.run().is_some() && !self.assignment.may_overlap;
        let start = if needs_drain { None } else { Some(self.start(version, context)) };
        match (state, start) {
            (State::Pending(versions), Some(start)) => State::Starting(versions, start),
            (State::Running(versions, run), Some(start)) => State::Replacing(versions, run, start),
            (State::Running(versions, run), None) => {
                self.drain(run, context);
                State::Pending(versions)
            }
            (state, _) => state,
        }
    }

    fn start(&mut self, version: &Version, context: &mut Context<Self>) -> Start {
        self.last_run = self.last_run.next();
        let run = self.last_run;
        let secrets = Secrets::of(&version.manifest);
        let output = self.instance.output.scrubbing(secrets.clone());
        let start = run::start(version.manifest.clone(), output, self.settings.clone());
        let actor = context.address();
        let task = tokio::spawn(async move {
            let outcome = start.await.map_err(|error| secrets.scrub(&error.to_string()));
            actor.do_send(Started { run, outcome });
        });
        Start { run, generation: version.generation, _task: AbortOnDropHandle::new(task) }
    }

    fn on_started(&mut self, state: State, started: Started, context: &mut Context<Self>) -> State {
        let (mut versions, old_run, start) = match state {
            State::Starting(versions, start) if start.run == started.run => (versions, None, start),
            State::Replacing(versions, run, start) if start.run == started.run => {
                (versions, Some(run), start)
            }
            // The start has been cancelled meanwhile.
            state => return state,
        };
        match started.outcome {
            Ok(addon) => {
                versions.started(start.generation);
                let run = Run::new(start.run, addon, context.address().recipient());
                self.instance.open(run.gate.clone());
                if let Some(old_run) = old_run {
                    self.drain(old_run, context);
                }
                State::Running(versions, run)
            }
            Err(cause) => {
                versions.start_failed(start.generation, &cause);
                match old_run {
                    Some(run) => State::Running(versions, run),
                    None => State::Pending(versions),
                }
            }
        }
    }

    fn on_failed(&mut self, state: State, cause: &str, context: &mut Context<Self>) -> State {
        let (mut versions, run, start) = match state {
            State::Running(versions, run) => (versions, run, None),
            State::Replacing(versions, run, start) => (versions, run, Some(start)),
            state => return state,
        };
        versions.run_failed(cause, run.has_worked());
        let id = run.id;
        self.end_in_background(id, run.stop_failed(), context);
        match start {
            Some(start) => State::Starting(versions, start),
            None => State::Recovering(versions, id),
        }
    }

    fn drain(&mut self, run: Run, context: &mut Context<Self>) {
        self.end_in_background(
            run.id,
            run.drain(self.stopping.clone(), self.settings.drain_timeout),
            context,
        );
    }

    fn end_in_background(
        &mut self,
        run: RunId,
        end: impl Future<Output = ()> + Send + 'static,
        context: &mut Context<Self>,
    ) {
        let actor = context.address();
        let task = tokio::spawn(async move {
            end.await;
            actor.do_send(RunEnded(run));
        });
        self.ending.insert(run, AbortOnDropHandle::new(task));
    }

    fn set_retry_timer(&mut self, context: &mut Context<Self>) {
        self.retry_timer = self.next_version(&self.state).map(|version| {
            let due = version.next_start;
            let actor = context.address();
            AbortOnDropHandle::new(tokio::spawn(async move {
                sleep_until(due).await;
                actor.do_send(RetryDue);
            }))
        });
    }

    fn report(&mut self, context: &mut Context<Self>) {
        let id = self.instance.id.clone();
        let mut status = self.reported.clone();
        status.state = self.state.for_registry(&self.assignment.offering);
        if !matches!(self.state, State::Stopping(_) | State::Stopped) {
            status.manifest = self.state.versions().map(|versions| versions.current.manifest.clone());
        }
        match self.state.run() {
            Some(run) => status.definitions = Some(run.definitions.clone()),
            None => self.instance.close(&status.state),
        }
        if matches!(self.state, State::Stopped) {
            self.reports.send(Report::Stopped(id)).ok();
            context.stop();
        } else if status != self.reported {
            self.reported = status.clone();
            self.reports.send(Report::Status(id, status)).ok();
        }
    }
}
