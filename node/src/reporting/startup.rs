//! A start-up as a trace: which addon waited for which, and how long each then took. Every node follows it in
//! its view, and the elected one exports it, so the whole cluster's start-up is one trace on one clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hivemesh_addon_sdk::AddonId;

use crate::cluster::{Cluster, View};
use crate::plan::State;
use crate::telemetry::{StartupStep, StartupTrace};
use crate::wait::when;

/// How long a start-up stays open for a dependency that no node offers.
const MISSING_DEPENDENCY_TIMEOUT: Duration = Duration::from_secs(60);

/// The time that one addon spent waiting and starting.
#[derive(Clone, Copy)]
struct Interval {
    start: Instant,
    /// `None` while it still waits or starts.
    end: Option<Instant>,
}

#[derive(Default)]
struct Startup {
    /// The addons that are part of the start-up in progress.
    intervals: BTreeMap<AddonId, Interval>,
    /// The addons that were waiting or starting in the last view. One that outlasts a start-up is not in the next.
    unfinished: BTreeSet<AddonId>,
}

pub async fn trace(cluster: Arc<Cluster>) {
    let mut changes = cluster.changes();
    let mut startup = Startup::default();
    loop {
        let view = cluster.view();
        let now = Instant::now();
        startup.update(&view, now);
        if startup.has_ended(&view, now) {
            if view.snapshot.leader.as_ref().is_some_and(|leader| leader.node == cluster.node) {
                startup.export(&view, now);
            }
            startup.intervals.clear();
        }
        let deadline = startup.deadline().filter(|deadline| *deadline > now);
        tokio::select! {
            changed = changes.changed() => if changed.is_err() { return },
            () = when(deadline.map(|deadline| tokio::time::sleep_until(deadline.into()))) => {}
        }
    }
}

impl Startup {
    fn update(&mut self, view: &View, now: Instant) {
        let mut unfinished = BTreeSet::new();
        for (addon, status) in view.plan.statuses.iter() {
            if matches!(status.state(), State::Waiting | State::Starting) {
                unfinished.insert(addon.clone());
            }
        }
        for addon in unfinished.difference(&self.unfinished) {
            self.intervals.entry(addon.clone()).or_insert(Interval { start: now, end: None });
        }
        for (addon, interval) in &mut self.intervals {
            if unfinished.contains(addon) {
                interval.end = None;
            } else {
                interval.end.get_or_insert(now);
            }
        }
        self.unfinished = unfinished;
    }

    fn deadline(&self) -> Option<Instant> {
        self.intervals.values().map(|interval| interval.start + MISSING_DEPENDENCY_TIMEOUT).max()
    }

    /// Whether every addon has finished, or the deadline has passed and none of the rest can make progress.
    fn has_ended(&self, view: &View, now: Instant) -> bool {
        if self.intervals.values().all(|interval| interval.end.is_some()) {
            return true;
        }
        let is_overdue = self.deadline().is_some_and(|deadline| now >= deadline);
        is_overdue && !view.plan.statuses.values().any(|status| status.is_pending())
    }

    fn export(&self, view: &View, now: Instant) {
        let Some(start) = self.intervals.values().map(|interval| interval.start).min() else { return };
        let Some(root) = StartupTrace::export_root(start..now) else { return };
        for (addon, interval) in &self.intervals {
            self.export_addon(&root, addon, *interval, view, now);
        }
    }

    fn export_addon(
        &self,
        root: &StartupTrace,
        addon: &AddonId,
        interval: Interval,
        view: &View,
        now: Instant,
    ) {
        let Some(record) = view.snapshot.records.get(addon) else { return };
        let Some(status) = view.plan.statuses.get(addon) else { return };
        let start = interval.start;
        let end = interval.end.unwrap_or(now);
        let failure = if status.serves() { None } else { view.plan.reason(addon) };
        let parent = root.export_child(StartupStep::Start { addon, failure }, start..end);

        let mut dependencies_ready = start;
        for dependency in &record.identity.dependencies {
            let Some(ready) = self.end_of_wait_for(dependency, view, now) else { continue };
            let ready = ready.min(end);
            if ready > start {
                parent.export_child(StartupStep::Wait { dependency }, start..ready);
                dependencies_ready = dependencies_ready.max(ready);
            }
        }
        let placed = view.snapshot.instances_of(addon).find(|(_, instance)| instance.state.is_placed());
        if let Some((node, _)) = placed
            && interval.end.is_some()
        {
            parent.export_child(StartupStep::Initialize { addon, node }, dependencies_ready..end);
        }
    }

    /// `None` if the dependency was ready before this start-up, and `now` if it is still not ready.
    fn end_of_wait_for(&self, dependency: &AddonId, view: &View, now: Instant) -> Option<Instant> {
        if view.plan.statuses.get(dependency).is_some_and(|status| status.serves()) {
            self.intervals.get(dependency)?.end
        } else {
            Some(now)
        }
    }
}
