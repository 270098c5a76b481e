//! Planned changes: every node is restarted in turn, and then an addon is upgraded.

use std::time::Instant;

use hivemesh_e2e::harness::*;

use crate::Options;
use crate::addons::pair;
use crate::cluster::{Cluster, FRONTS, HOSTS};
use crate::load::Load;
use crate::table::Table;

pub async fn run(options: &Options, table: &mut Table) {
    let mut cluster = Cluster::start().await;
    restart(&mut cluster, options, table).await;
    upgrade(&cluster, options, table).await;
}

async fn restart(cluster: &mut Cluster, options: &Options, table: &mut Table) {
    table.start_fault("Rolling restart");
    for host in HOSTS {
        cluster.world.give(host, Probe::linked("legacy", &["old"]));
    }
    cluster.nodes["f0"].sees_ready("legacy", 3).await;
    let load = Load::start(cluster, options.seed).await;
    for name in FRONTS.into_iter().chain(HOSTS) {
        load.avoid(name);
        assert!(cluster.node(name).stop().await.success());
        if HOSTS.contains(&name) {
            std::fs::remove_file(cluster.world.path(format!("{name}/legacy.toml"))).unwrap();
        }
        cluster.node(name).start_again();
        cluster.wait_until_healthy().await;
    }
    for front in FRONTS {
        cluster.nodes[front].forgets("legacy").await;
    }
    let tally = load.finish(cluster).await;
    tally.check_none_failed(table);
    tally.check_none_wrong(table);
    let catalogs = cluster.catalogs().await;
    let listing = catalogs.iter().filter(|catalog| catalog.to_string().contains("legacy")).count();
    table.check_none("no front lists a manifest left out", listing, catalogs.len());
}

async fn upgrade(cluster: &Cluster, options: &Options, table: &mut Table) {
    table.start_fault("Upgrade of an addon");
    let load = Load::start(cluster, options.seed).await;
    let began = Instant::now();
    for host in ["h0", "h1"] {
        cluster
            .world
            .give(host, pair(host).with("version", "2").config("label", "new").config("start-ms", 300));
    }
    for host in ["h0", "h1"] {
        let has_moved = |journal: &String| {
            journal.rsplit_once("ready new").is_some_and(|(_, later)| later.contains("stop pair"))
        };
        eventually("the old version stops", async || such_that(cluster.journal(host), has_moved)).await;
    }
    let done = Instant::now();
    let tally = load.finish(cluster).await;
    tally.check_none_failed(table);
    tally.check_none_wrong(table);
    tally.check_none(
        table,
        "the old version answers no later call",
        |call| call.sent > done,
        |call| call.outcome.as_ref().is_ok_and(|answer| answer["label"] == "pair"),
    );
    table.show("time taken", format!("{:.1?}", done - began));
}
