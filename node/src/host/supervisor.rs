//! The life of one instance: it starts when the plan allows, restarts after a failure, and takes up an edited
//! manifest only once that has started.

use std::sync::Arc;

use crate::manifest::Manifest;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hivemesh_addon_sdk::Health;
use hivemesh_registry::{Blob, InstanceState, Stamp};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use super::run::Run;
use super::{Instance, Settings};
use crate::backend::{self};
use crate::discovery::Offering;
use crate::manifest::Secrets;
use crate::wait::when;

/// What the host tells a supervisor. Dropping their sender stops the instance.
#[derive(Clone, PartialEq)]
pub struct Orders {
    pub offering: Offering,
    pub generation: Stamp,
    pub permit: Permit,
    /// The cap has room for the old and the new version at once.
    pub may_overlap: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permit {
    /// Start nothing new, and keep what runs.
    Hold,
    Start,
    Standby,
}

/// What a supervisor tells the host.
#[derive(Clone, PartialEq)]
pub struct Report {
    pub state: InstanceState,
    /// The last that it published.
    pub definitions: Option<Arc<Blob>>,
    /// The one that runs, which an edit has not replaced yet.
    pub manifest: Option<Arc<Manifest>>,
}

pub struct Supervisor {
    instance: Arc<Instance>,
    settings: Settings,
    orders: watch::Receiver<Orders>,
    report: watch::Sender<Report>,
    current: Option<Attempt>,
    /// An edit that is to replace `current`.
    edit: Option<Attempt>,
    starting: Option<(Stamp, BoxFuture<'static, Result<Run, String>>)>,
    run: Option<Run>,
    /// It has given way to another node, and starts nothing until the plan says so.
    stands_by: bool,
    /// Replaced runs that finish their calls.
    draining: JoinSet<()>,
    /// Cancelled to make those hurry, when the instance stops.
    stopping: CancellationToken,
}

impl Supervisor {
    pub fn new(
        instance: Arc<Instance>,
        settings: Settings,
        orders: watch::Receiver<Orders>,
        report: watch::Sender<Report>,
    ) -> Self {
        let draining = JoinSet::new();
        Self {
            instance,
            settings,
            orders,
            report,
            current: None,
            edit: None,
            starting: None,
            run: None,
            stands_by: false,
            draining,
            stopping: CancellationToken::new(),
        }
    }

    pub async fn run(mut self) {
        loop {
            let orders = self.orders.borrow_and_update().clone();
            self.obey(&orders).await;
            self.start_what_is_due(&orders);
            self.publish(self.state(&orders));
            let waiting = self.startable(&orders).filter(|_| self.can_start(&orders));
            let due = waiting.map(|attempt| attempt.due).min();
            tokio::select! {
                open = self.orders.changed() => if open.is_err() { break },
                outcome = when(self.starting.as_mut().map(|(_, start)| start)) => self.started(outcome),
                _ = when(self.run.as_mut().map(|run| run.condition.changed())) => self.observe().await,
                () = when(due.map(sleep_until)) => {}
                Some(_) = self.draining.join_next() => {}
            }
        }
        self.stop().await;
    }

    async fn obey(&mut self, orders: &Orders) {
        let latest = self.edit.as_ref().or(self.current.as_ref());
        let is_news = latest.is_none_or(|attempt| attempt.generation != orders.generation);
        self.stands_by =
            orders.permit == Permit::Standby || (self.stands_by && orders.permit == Permit::Hold);
        let is_down = self.run.is_none() && self.current.as_ref().is_some_and(|it| it.trouble.is_some());
        match (orders.permit, &orders.offering.manifest) {
            // It stays down, or nodes that all fail would hand the addon round with no pause.
            (Permit::Standby, _) if is_down && !is_news => self.starting = None,
            (Permit::Standby, _) if self.current.is_some() => {
                self.stop().await;
                (self.current, self.edit) = (None, None);
            }
            (Permit::Start, Ok(manifest)) if is_news => {
                (self.starting, self.edit) = (None, None);
                match self.current.as_mut().filter(|current| current.has_run) {
                    // An edit has been taken back.
                    Some(current) if current.manifest == *manifest => current.generation = orders.generation,
                    Some(_) => self.edit = Some(Attempt::new(orders.generation, manifest.clone())),
                    None => self.current = Some(Attempt::new(orders.generation, manifest.clone())),
                }
            }
            _ => {}
        }
    }

    /// What should be started, best first. An edit that needs the old run stopped gets one try while that works.
    fn startable(&self, orders: &Orders) -> impl Iterator<Item = &Attempt> {
        let is_down = self.current.as_ref().is_some_and(|current| current.trouble.is_some());
        let edit = self.edit.as_ref().filter(|edit| {
            (orders.may_overlap && self.settings.retries_edits) || is_down || edit.trouble.is_none()
        });
        edit.into_iter()
            .chain(self.current.as_ref().filter(|_| self.run.is_none()))
            .filter(|_| !self.stands_by)
    }

    /// With no room for two runs, the next starts only when the last has finished its calls.
    fn can_start(&self, orders: &Orders) -> bool {
        self.starting.is_none() && (orders.may_overlap || self.draining.is_empty())
    }

    fn start_what_is_due(&mut self, orders: &Orders) {
        let due = self.startable(orders).find(|attempt| attempt.is_due()).filter(|_| self.can_start(orders));
        let Some((generation, manifest)) = due.map(|attempt| (attempt.generation, attempt.manifest.clone()))
        else {
            return;
        };
        if !orders.may_overlap
            && let Some(old) = self.run.take()
        {
            self.drain(old);
            return;
        }
        let secrets = Secrets::of(&manifest);
        let context = backend::Context {
            output: self.instance.output.scrubbing(secrets.clone()),
            node: self.settings.backend.clone(),
        };
        let start =
            Run::start((self.settings.mesh_for)(&manifest), manifest, context, self.settings.workers.clone());
        self.starting =
            Some((generation, async move { start.await.map_err(|cause| secrets.scrub(&cause)) }.boxed()));
    }

    fn started(&mut self, outcome: Result<Run, String>) {
        let generation = self.starting.take().map(|(generation, _)| generation);
        let is_edit = self.edit.as_ref().map(|edit| edit.generation) == generation;
        let Some(attempt) = (if is_edit { &mut self.edit } else { &mut self.current }) else { return };
        match outcome {
            Err(cause) => attempt.failed(&cause),
            Ok(run) => {
                attempt.started();
                if is_edit {
                    self.current = self.edit.take();
                }
                self.instance.open(run.gate.clone());
                if let Some(old) = self.run.replace(run) {
                    self.drain(old);
                }
            }
        }
    }

    fn drain(&mut self, run: Run) {
        self.draining.spawn(run.retire(self.stopping.clone(), self.settings.drain_timeout));
    }

    async fn observe(&mut self) {
        let health = self.run.as_ref().map(|run| run.condition.borrow().health.clone());
        if let Some(Health::Down(cause)) = health
            && let Some((run, current)) = self.run.take().zip(self.current.as_mut())
        {
            current.ended(&cause, run.has_worked());
            let orders = self.orders.borrow().clone();
            self.publish(self.state(&orders));
            run.bury().await;
        }
    }

    /// Drains and ends everything that runs.
    async fn stop(&mut self) {
        let run = self.run.take();
        self.starting = None;
        self.publish(InstanceState::Stopping);
        if let Some(run) = run {
            self.drain(run);
        }
        std::mem::take(&mut self.stopping).cancel();
        std::mem::take(&mut self.draining).join_all().await;
    }

    fn state(&self, orders: &Orders) -> InstanceState {
        let Some(current) = &self.current else {
            return orders
                .offering
                .manifest
                .clone()
                .map_or_else(InstanceState::Invalid, |_| InstanceState::Waiting);
        };
        let Some(run) = &self.run else {
            let trouble = current
                .trouble
                .as_ref()
                .map(|own| self.edit.as_ref().and_then(|it| it.trouble.as_ref()).unwrap_or(own));
            return trouble.cloned().map_or(InstanceState::Starting, InstanceState::Down);
        };
        let unused_edit = match (&orders.offering.manifest, &self.edit) {
            (Err(why), _) | (_, Some(Attempt { trouble: Some(why), .. })) => Some(why.clone()),
            (Ok(edited), None) if edited.identity.dependencies != current.manifest.identity.dependencies => {
                Some("it waits for its dependencies".to_owned())
            }
            _ => None,
        };
        match (&run.condition.borrow().health, unused_edit) {
            (Health::Degraded(why), _) => InstanceState::Degraded(why.clone()),
            (_, Some(why)) => {
                InstanceState::Degraded(format!("it runs its earlier manifest, not the edited one: {why}"))
            }
            _ => InstanceState::Ready,
        }
    }

    fn publish(&self, state: InstanceState) {
        if self.run.is_none() {
            self.instance.shut(&state);
        }
        self.report.send_if_modified(|report| {
            let live = self.run.as_ref().map(|run| run.condition.borrow().definitions.clone());
            let manifest = self.current.as_ref().map(|current| current.manifest.clone());
            let new = Report { state, definitions: live.or_else(|| report.definitions.clone()), manifest };
            std::mem::replace(report, new) != *report
        });
    }
}
