//! A start-up as a trace: which addon waited for which, and how long each then took. Every node follows it in
//! its view, and the elected one exports it, so the whole cluster's is one trace on one clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hivemesh_addon_sdk::{AddonId, Position, code};

use super::otlp::{self, Outline};
use super::policy;
use super::record::{Failure, Record};
use super::series::{Kind, Labels, Series};
use crate::cluster::{Cluster, View};
use crate::plan::State;
use crate::wait::when;

/// How long a start-up stays open for a dependency that has not turned up.
const PATIENCE: Duration = Duration::from_secs(60);

/// When each addon began to wait, and when it stopped waiting and starting.
type Times = BTreeMap<AddonId, (Instant, Option<Instant>)>;

pub async fn trace(cluster: Arc<Cluster>) {
    let (mut changes, mut times, mut before) = (cluster.changes(), Times::new(), BTreeSet::new());
    loop {
        let (view, now) = (cluster.view(), Instant::now());
        let standings = &view.plan.standings;
        let unfinished =
            standings.iter().filter(|(_, it)| matches!(it.state(), State::Waiting | State::Starting));
        let unfinished: BTreeSet<_> = unfinished.map(|(id, _)| id.clone()).collect();
        for id in unfinished.difference(&before) {
            times.entry(id.clone()).or_insert((now, None));
        }
        for (id, (_, end)) in &mut times {
            *end = if unfinished.contains(id) { None } else { end.or(Some(now)) };
        }
        before = unfinished;
        let limit = times.values().map(|(start, _)| *start + PATIENCE).max();
        let is_stuck =
            limit.is_some_and(|limit| now >= limit) && !standings.values().any(|it| it.is_pending());
        if is_stuck || times.values().all(|(_, end)| end.is_some()) {
            let is_elected = view.snapshot.leader.as_ref().is_some_and(|leader| leader.node == cluster.node);
            let trace = fastrand::u128(1..);
            if is_elected && policy().sampler.is_some_and(|sampler| sampler.samples(trace, None)) {
                export(trace, &times, &view, now);
            }
            times.clear();
        }
        let limit = limit.filter(|limit| *limit > now).map(|limit| tokio::time::sleep_until(limit.into()));
        tokio::select! {
            open = changes.changed() => if open.is_err() { return },
            () = when(limit) => {}
        }
    }
}

fn export(trace: u128, times: &Times, view: &View, now: Instant) {
    let span = |labels: Labels, parent, start: Instant, end: Instant, cause: Option<String>| {
        let record = Record {
            start,
            duration: end - start,
            failure: cause.is_some().then_some(Failure::Code(code::INTERNAL)),
            notes: cause.map(|cause| (Record::CAUSE, cause.into())).into_iter().collect(),
            ..Record::begin(Series::of(labels), Position { trace, span: parent, retries: 0 })
        };
        let id = record.id;
        otlp::export_span(record, Outline { parent, ..Outline::default() });
        id
    };
    let Some(first) = times.values().map(|(start, _)| *start).min() else { return };
    let root = span(Labels::new(Kind::StartUp, ""), 0, first, now, None);
    for (id, &(start, end)) in times {
        let Some((record, standing)) = view.snapshot.records.get(id).zip(view.plan.standings.get(id)) else {
            continue;
        };
        let cause = view.plan.reason(id).filter(|_| !standing.serves());
        let own = span(Labels::new(Kind::Start, id.as_str()), root, start, end.unwrap_or(now), cause);
        let mut free = start;
        for dependency in &record.identity.dependencies {
            let serves = view.plan.standings.get(dependency).is_some_and(|it| it.serves());
            let ready = if serves { times.get(dependency).and_then(|(_, end)| *end) } else { Some(now) };
            if let Some(ready) =
                ready.map(|ready| ready.min(end.unwrap_or(now))).filter(|ready| *ready > start)
            {
                span(Labels::new(Kind::Wait, dependency.as_str()), own, start, ready, None);
                free = free.max(ready);
            }
        }
        let node = view.snapshot.instances_of(id).find(|(_, it)| it.state.is_placed());
        if let Some(((node, _), end)) = node.zip(end) {
            span(Labels { name: node, ..Labels::new(Kind::Initialize, id.as_str()) }, own, free, end, None);
        }
    }
}
