//! Random faults, with no wait for the mesh to recover between them.

use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use hivemesh_e2e::harness::*;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::addons::{pair, pair_canary};
use crate::cluster::{Cluster, FRONTS, HOSTS, TAKEOVER_LIMIT};
use crate::load::Load;
use crate::table::Table;
use crate::usage::{Recovered, Usage};
use crate::{Options, records, wait};

/// The other two are never restarted, so that a leak has the whole run to show in.
const RESTARTABLE: [&str; 3] = ["f1", "h0", "h2"];

const PAIR_HOSTS: [&str; 2] = ["h0", "h1"];

#[derive(Clone, Copy)]
enum Fault {
    KillNode,
    RestartNode,
    FreezeNode,
    KillMember,
    FreezeMember,
    Compact,
    RevokeLease,
    Restore,
    /// It also rolls a canary back.
    Edit,
    Canary,
    EndAddon,
}

/// Each round has all of these in a random order, so that a short run has them too.
const FAULTS: [Fault; 11] = [
    Fault::KillNode,
    Fault::RestartNode,
    Fault::FreezeNode,
    Fault::KillMember,
    Fault::FreezeMember,
    Fault::Compact,
    Fault::RevokeLease,
    Fault::Restore,
    Fault::Edit,
    Fault::Canary,
    Fault::EndAddon,
];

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
    let mut backups = vec![cluster.etcd.back_up(&cluster.world).await];
    let mut faults = FAULTS;
    for number in 0..count {
        let place = number % faults.len();
        if place == 0 {
            random.shuffle(&mut faults);
        }
        inject(&mut cluster, faults[place], &mut backups, &mut random).await;
        sleep(Duration::from_millis(random.u64(..400))).await;
    }
    for host in PAIR_HOSTS {
        cluster.world.give(host, pair(host));
    }
    cluster.etcd.healthy().await;
    cluster.wait_until_healthy().await;
    let tally = load.finish(&cluster).await;
    tally.check_none_wrong(table);
    table.show("failed calls", tally.failures());
    records::check(&cluster, table).await;

    let is_back = |usage: Usage| {
        let Recovered { memory, descriptors, processes } = usage.compare_with(before);
        (memory || options.short) && descriptors && processes
    };
    wait::until(PATIENCE, async || is_back(Usage::of(&cluster))).await;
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
    let changed = cluster.catalogs_other_than(&catalogs[0]).await;
    table.check_none("no front's catalog differs from the first", changed, FRONTS.len());
    Load::start(&cluster, options.seed).await.finish(&cluster).await.check_none(
        table,
        "no call fails afterwards",
        |_| true,
        |call| call.outcome.is_err(),
    );
}

async fn inject(cluster: &mut Cluster, fault: Fault, backups: &mut Vec<PathBuf>, random: &mut Rng) {
    let any = random.choice([&FRONTS[..], &HOSTS].concat()).unwrap();
    let restartable = random.choice(RESTARTABLE).unwrap();
    let host = random.choice(PAIR_HOSTS).unwrap();
    let member = random.usize(..3);
    // Now and then, for longer than a lease.
    let pause = if random.u8(..10) == 0 { TAKEOVER_LIMIT } else { Duration::from_millis(random.u64(..1000)) };
    match fault {
        Fault::KillNode => cluster.node(restartable).start_again(),
        Fault::RestartNode => {
            cluster.node(restartable).stop().await;
            cluster.node(restartable).start_again();
        }
        Fault::FreezeNode => freeze(cluster.node(any), pause).await,
        Fault::KillMember => cluster.etcd.members[member].start_again(),
        Fault::FreezeMember => freeze(&mut cluster.etcd.members[member], pause).await,
        Fault::Compact => cluster.etcd.compact(&cluster.world).await,
        Fault::RevokeLease => cluster.etcd.revoke(&cluster.world, any).await,
        Fault::Restore => restore(cluster, backups, random).await,
        Fault::Canary => {
            cluster.world.give(host, pair_canary(host));
        }
        Fault::Edit => {
            cluster.world.give(host, pair(host).config("start-ms", random.u64(..300)));
        }
        Fault::EndAddon => {
            let front = cluster.nodes["f0"].mcp();
            let tool = random.choice(["write", "covered", "solo"]).unwrap();
            timeout(Duration::from_secs(1), front.call(tool, json!({"act": "exit"}))).await.ok();
        }
    }
}

/// Restores any earlier backup, with its own revision or a higher one. It first makes one for later restores.
async fn restore(cluster: &mut Cluster, backups: &mut Vec<PathBuf>, random: &mut Rng) {
    let Cluster { etcd, world, .. } = cluster;
    let mut backup = random.choice(&*backups).unwrap().clone();
    backups.push(etcd.back_up(world).await);
    if random.bool() {
        backup = etcd.with_higher_revision(world, &backup).await;
    }
    etcd.restore(world, &backup).await;
}

async fn freeze(process: &mut Process, pause: Duration) {
    process.signal(Signal::STOP);
    sleep(pause).await;
    process.signal(Signal::CONT);
}
