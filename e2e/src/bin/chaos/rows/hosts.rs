//! A host dies, freezes or is cut off.

use std::time::{Duration, Instant};

use hivemesh_e2e::harness::*;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Options;
use crate::cluster::{Cluster, FRONTS, TAKEOVER_LIMIT};
use crate::load::{Call, Load};
use crate::network::Partition;
use crate::table::Table;

const AVOIDANCE_LIMIT: Duration = Duration::from_secs(3);

/// Waits until no front has `h0` as a node that answers, and returns that moment.
async fn wait_until_avoided(cluster: &Cluster) -> Instant {
    let avoids_h0 = |status: &Value| {
        status["nodes"]
            .as_array()
            .is_some_and(|all| all.iter().all(|node| node["name"] != "h0" || node["answers"] == false))
    };
    for front in FRONTS.map(|name| &cluster.nodes[name]) {
        eventually("the front notices", async || such_that(front.report("status").await, avoids_h0)).await;
    }
    Instant::now()
}

pub async fn kill(options: &Options, table: &mut Table) {
    table.start_fault("kill -9 of a host");
    let mut cluster = Cluster::start().await;
    let load = Load::start(&cluster, options.seed).await;
    // Right after a `write` has arrived there, so that the kill finds one in flight.
    let seen = cluster.journal("h0").len();
    eventually("a call arrives", async || {
        such_that(cluster.journal("h0").split_off(seen), |new_lines| new_lines.contains("write-"))
    })
    .await;
    let before = Instant::now();
    cluster.node("h0").kill();
    let dead = Instant::now();
    let noticed = wait_until_avoided(&cluster).await;
    sleep(Duration::from_secs(1)).await;
    cluster.node("h0").start_again();
    cluster.wait_until_healthy().await;

    let tally = load.finish(&cluster).await;
    tally.check_none(
        table,
        "no idempotent call fails",
        |call| call.tool == "read",
        |call| call.outcome.is_err(),
    );
    // A starved front may write to a connection before it reads that it has closed.
    let cutoff = if options.short { noticed } else { dead };
    let was_in_flight = |call: &Call| {
        call.tool == "write"
            && call.sent < cutoff
            && call.ended > before
            && !tally.hosts(call).contains(&"h1")
    };
    tally.check_none(
        table,
        "no call fails unless in flight there",
        |call| !was_in_flight(call),
        |call| call.outcome.is_err(),
    );
    tally.check_none_wrong(table);
    table.show("failed calls", tally.failures());
}

pub async fn freeze(options: &Options, table: &mut Table) {
    table.start_fault("A host frozen");
    let signal = |host: &mut Node, is_away| host.signal(if is_away { Signal::STOP } else { Signal::CONT });
    take_host_away(Cluster::start().await, options, table, signal).await;
}

pub async fn cut_off(options: &Options, table: &mut Table) {
    table.start_fault("A host cut off");
    let (world, partition) = Partition::new().await;
    let set_away = |_: &mut Node, is_away| if is_away { partition.cut() } else { partition.heal() };
    let etcd = Etcd::start(&world, 3).await;
    take_host_away(Cluster::start_in(world, etcd, Some(&partition)).await, options, table, set_away).await;
}

/// Keeps `h0` away until its lease has run out and, in a full run, its connections have too.
async fn take_host_away(
    mut cluster: Cluster,
    options: &Options,
    table: &mut Table,
    set_away: impl Fn(&mut Node, bool),
) {
    let load = Load::start(&cluster, options.seed).await;
    let starts = cluster.starts();
    set_away(cluster.node("h0"), true);
    let began = Instant::now();
    let noticed = wait_until_avoided(&cluster).await;
    cluster.nodes["f0"].sees_ready("pair", 1).await;
    sleep(Duration::from_secs(if options.short { 2 } else { 10 })).await;
    let healed = Instant::now();
    let seen = cluster.journal("h0").len();
    set_away(cluster.node("h0"), false);
    cluster.wait_until_healthy().await;
    let healthy = Instant::now();
    let mcp = cluster.nodes["f0"].mcp();
    eventually("it takes calls again", async || {
        mcp.call("read", json!({"token": "back"})).await.ok();
        such_that(cluster.journal("h0").split_off(seen), |new_lines| new_lines.contains("back"))
    })
    .await;

    let tally = load.finish(&cluster).await;
    table.check_within("fronts avoid it", noticed - began, AVOIDANCE_LIMIT);
    let is_later = |call: &Call| call.sent > noticed && call.sent + Duration::from_secs(1) < healed;
    tally.check_none(table, "no later call goes there", is_later, |call| {
        tally.hosts(call) != ["h1"] && tally.hosts(call) != ["h2"]
    });
    tally.check_none(
        table,
        "no later or idempotent call fails",
        |call| call.sent > noticed || call.tool == "read",
        |call| call.outcome.is_err(),
    );
    tally.check_none_wrong(table);
    table.check_none("it returns with no instance restarted", cluster.starts() - starts, starts);
    table.show("time to return", format!("{:.1?}", healthy - healed));
    table.show("failed calls", tally.failures());
}

pub async fn standby(options: &Options, table: &mut Table) {
    table.start_fault("The node of `instances = 1` killed");
    let mut cluster = Cluster::start().await;
    let load = Load::start(&cluster, options.seed).await;
    let holder = cluster.nodes["f0"].sees_ready("single", 1).await.remove(0);
    cluster.node(&holder).kill();
    let dead = Instant::now();
    for front in FRONTS.map(|name| cluster.nodes[name].mcp()) {
        eventually("the standby serves", async || front.who("solo").await).await;
    }
    table.check_within("the standby serves", dead.elapsed(), TAKEOVER_LIMIT);
    cluster.node(&holder).start_again();
    cluster.wait_until_healthy().await;
    let successor = cluster.nodes["f0"].sees_ready("single", 1).await.remove(0);
    let tally = load.finish(&cluster).await;
    table.check("it stays when the node returns", format!("{holder}, then {successor}"), successor != holder);
    tally.check_none_wrong(table);
    table.show("failed calls", tally.failures());
}
