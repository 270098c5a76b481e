//! An addon's only host is replaced as an orchestrator would do it: start the new one, wait for its `/readyz`, and
//! stop the old one.

use std::time::{Duration, Instant};

use hivemesh_e2e::harness::*;

use crate::addons::with_journal;
use crate::cluster::Cluster;
use crate::load::{Load, Target};
use crate::table::Table;
use crate::{Options, records, wait};

const ROLLED: Target = Target::owned("rolled", "app");
/// Longer than a new node waits for its addons before it lets clients in.
const SLOW_START: Duration = Duration::from_secs(15);
/// A rollout whose new host is not ready by then is undone.
const PROGRESS_DEADLINE: Duration = Duration::from_secs(30);
/// Far less than a call would wait for the slow start.
const MAX_CALL_TIME: Duration = Duration::from_secs(2);

fn app(host: &str) -> Manifest {
    with_journal(Probe::process("app", &[ROLLED.tool]).with("version", host), host)
}

pub async fn run(options: &Options, table: &mut Table) {
    let mut cluster = Cluster::start().await;
    cluster.world.give("old", app("old"));
    cluster.add_host("old", &cluster.etcd.flag());
    cluster.wait_for_instances("app", 1).await;

    table.start_fault("A rollout of a broken addon");
    cluster.world.write("broken", "");
    let broken = app("new").config("broken-by", "{world}/broken");
    let took = roll_out(&mut cluster, broken, options, table).await;
    table.check("it stalls", describe(took), took.is_none());

    table.start_fault(format!("A rollout of an addon that starts in {} s", SLOW_START.as_secs()));
    let slow = app("new").config("start-ms", SLOW_START.as_millis() as u64);
    let took = roll_out(&mut cluster, slow, options, table).await;
    table.check("it waits for the addon", describe(took), took.is_some_and(|took| took >= SLOW_START));
}

/// Returns how long the new host took to be ready, or `None` if the rollout was undone.
async fn roll_out(
    cluster: &mut Cluster,
    manifest: Manifest,
    options: &Options,
    table: &mut Table,
) -> Option<Duration> {
    let load = Load::start_with(cluster, options.seed, &[ROLLED]).await;
    cluster.world.give("new", manifest);
    let began = Instant::now();
    cluster.add_host("new", &cluster.etcd.flag());
    let new = &cluster.nodes["new"];
    let is_ready = wait::until(PROGRESS_DEADLINE, async || new.probe("readyz").await == Some(200)).await;
    let took = began.elapsed();
    cluster.remove_host(if is_ready { "old" } else { "new" }).await;
    cluster.wait_until_healthy().await;

    let tally = load.finish(cluster).await;
    tally.check_none_failed(table);
    tally.check_none_wrong(table);
    let slowest = tally.calls.iter().map(|call| call.ended - call.sent).max().unwrap();
    table.check_within("every call ends", slowest, MAX_CALL_TIME);
    records::check(cluster, table).await;
    is_ready.then_some(took)
}

fn describe(took: Option<Duration>) -> String {
    match took {
        Some(took) => format!("ready after {took:.1?}"),
        None => format!("not ready after {PROGRESS_DEADLINE:?}"),
    }
}
