//! Random faults, with no wait for the mesh to recover between them.

use std::time::{Duration, Instant};

use fastrand::Rng;
use hivemesh_e2e::harness::*;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::Options;
use crate::cluster::{Cluster, FRONTS, HOSTS, TAKEOVER_LIMIT, pair};
use crate::load::Load;
use crate::table::Table;
use crate::usage::{Recovered, Usage};

/// The other two are never restarted, so that a leak has the whole run to show in.
const RESTARTABLE: [&str; 3] = ["f1", "h0", "h2"];

pub async fn run(options: &Options, table: &mut Table) {
    let count = if options.short { 12 } else { 200 };
    table.start_fault(format!("{count} random faults"));
    let mut cluster = Cluster::start().await;
    let warm_up = Load::start(&cluster, options.seed).await;
    sleep(Duration::from_secs(2)).await;
    warm_up.finish(&cluster).await;
    let before = Usage::of(&cluster);
    let catalogs = cluster.catalogs().await;

    let load = Load::start(&cluster, options.seed).await;
    let mut random = Rng::with_seed(options.seed);
    for _ in 0..count {
        inject(&mut cluster, &mut random).await;
        sleep(Duration::from_millis(random.u64(..400))).await;
    }
    cluster.etcd.healthy().await;
    cluster.wait_until_healthy().await;
    let tally = load.finish(&cluster).await;
    tally.check_none_wrong(table);
    table.show("failed calls", tally.failures());

    let deadline = Instant::now() + PATIENCE;
    let is_back = |usage: Usage| {
        let Recovered { memory, descriptors, processes } = usage.compare_with(before);
        (memory || options.short) && descriptors && processes
    };
    while !is_back(Usage::of(&cluster)) && Instant::now() < deadline {
        sleep(Duration::from_millis(250)).await;
    }
    let after = Usage::of(&cluster);
    let Recovered { memory, descriptors, processes } = after.compare_with(before);
    table.check_unless_short(
        "memory is back (largest node)",
        format!("{} to {} KiB", before.memory_kib, after.memory_kib),
        memory,
    );
    table.check(
        "descriptors are back",
        format!("{} to {}", before.descriptors, after.descriptors),
        descriptors,
    );
    table.check("processes are back", format!("{} to {}", before.processes, after.processes), processes);
    cluster.wait_until_healthy().await;
    let changed = cluster.catalogs().await.iter().filter(|catalog| **catalog != catalogs[0]).count();
    table.check_none("no front's catalog differs from the first", changed, FRONTS.len());
    Load::start(&cluster, options.seed).await.finish(&cluster).await.check_none(
        table,
        "no call fails afterwards",
        |_| true,
        |call| call.outcome.is_err(),
    );
}

async fn inject(cluster: &mut Cluster, random: &mut Rng) {
    let any = random.choice([&FRONTS[..], &HOSTS].concat()).unwrap();
    let restartable = random.choice(RESTARTABLE).unwrap();
    let member = random.usize(..3);
    // Now and then, for longer than a lease.
    let pause = if random.u8(..10) == 0 { TAKEOVER_LIMIT } else { Duration::from_millis(random.u64(..1000)) };
    match random.u8(..9) {
        0 => cluster.node(restartable).start_again(),
        1 => {
            cluster.node(restartable).stop().await;
            cluster.node(restartable).start_again();
        }
        2 => freeze(cluster.node(any), pause).await,
        3 => cluster.etcd.members[member].start_again(),
        4 => freeze(&mut cluster.etcd.members[member], pause).await,
        5 => cluster.etcd.compact(&cluster.world).await,
        6 => cluster.etcd.revoke(&cluster.world, any).await,
        7 => {
            let host = random.choice(["h0", "h1"]).unwrap();
            cluster.world.give(host, pair(host).config("start-ms", random.u64(..300)));
        }
        _ => {
            let front = cluster.nodes["f0"].mcp();
            let tool = random.choice(["write", "covered", "solo"]).unwrap();
            timeout(Duration::from_secs(1), front.call(tool, json!({"act": "exit"}))).await.ok();
        }
    }
}

async fn freeze(process: &mut Process, pause: Duration) {
    process.signal(Signal::STOP);
    sleep(pause).await;
    process.signal(Signal::CONT);
}
