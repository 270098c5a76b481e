//! etcd reaches its space quota, a host restarts meanwhile, and an operator frees the space.

use std::time::{Duration, Instant};

use hivemesh_e2e::harness::*;

use crate::cluster::{Cluster, LEASE};
use crate::load::Load;
use crate::table::Table;
use crate::{Options, records, wait};

/// Longer than a new node waits for its addons.
const OUTAGE: Duration = Duration::from_secs(20);
/// For each node. One that is idle sends about two.
const MAX_REQUESTS_PER_SECOND: f64 = 3.0;

pub async fn run(options: &Options, table: &mut Table) {
    table.start_fault("etcd at its quota");
    let world = World::default();
    let etcd = Etcd::start_with_small_quota(&world, 3).await;
    let mut cluster = Cluster::start_in(world, etcd, None).await;
    let load = Load::start(&cluster, options.seed).await;
    cluster.etcd.fill(&cluster.world).await;
    let status = cluster.world.hivemesh(&["status", "--url", &cluster.nodes["f0"].url]).await;
    table.check(
        "`status` fails, and names the cause",
        format!("exit code {}", status.code.unwrap()),
        status.code != Some(0) && status.stdout.contains("NOSPACE"),
    );
    restart_host(&mut cluster, if options.short { LEASE } else { OUTAGE }, table).await;

    cluster.etcd.free_space(&cluster.world).await;
    let freed = Instant::now();
    cluster.wait_until_healthy().await;
    table.show("time to recover", format!("{:.1?}", freed.elapsed()));
    cluster.wait_for_coordinator().await;
    let tally = load.finish(&cluster).await;
    tally.check_none_failed(table);
    tally.check_none_wrong(table);
    let status = cluster.world.hivemesh(&["status", "--url", &cluster.nodes["h0"].url]).await;
    table.check(
        "`status` succeeds afterwards",
        format!("exit code {}", status.code.unwrap()),
        status.code == Some(0),
    );
    records::check(&cluster, table).await;
}

async fn restart_host(cluster: &mut Cluster, outage: Duration, table: &mut Table) {
    assert!(cluster.node("h0").stop().await.success());
    let logged = cluster.nodes["h0"].log().len();
    cluster.node("h0").start_again();
    let host = &cluster.nodes["h0"];
    let names_cause = wait::until(PATIENCE, async || host.log()[logged..].contains("space exceeded")).await;
    table.check("a restarted host logs the cause", names_cause, names_cause);

    let began = Instant::now();
    let before = cluster.etcd.requests("").await;
    let is_ready = wait::until(outage, async || host.probe("readyz").await == Some(200)).await;
    let requests = cluster.etcd.requests("").await - before;
    let rate = requests as f64 / began.elapsed().as_secs_f64() / cluster.nodes.len() as f64;
    table.check("it is not ready", !is_ready, !is_ready);
    table.check_unless_short(
        &format!("etcd gets under {MAX_REQUESTS_PER_SECOND} requests a second for each node"),
        format!("{rate:.1}"),
        rate < MAX_REQUESTS_PER_SECOND,
    );
}
