//! A new host runs manifests with other dependencies and overrides than their replicas have, and is rolled back.

use hivemesh_e2e::harness::*;

use crate::addons::{self, GUARDED, pair_canary, plain_guard, with_journal};
use crate::cluster::{Cluster, FRONTS};
use crate::load::Load;
use crate::table::Table;
use crate::{Options, records, wait};

pub async fn run(options: &Options, table: &mut Table) {
    table.start_fault("A canary rolled back");
    let mut cluster = Cluster::start().await;
    addons::install_plain_guard_and_files(&cluster).await;
    addons::enable_guard(&cluster).await;
    let [catalog, _] = cluster.catalogs().await;

    let load = Load::start(&cluster, options.seed).await;
    cluster.world.give("new", pair_canary("new"));
    cluster.world.give("new", with_journal(plain_guard().with("version", "canary"), "new"));
    cluster.add_host("new", &cluster.etcd.flag());
    cluster.nodes["new"].ready().await;
    cluster.wait_for_instances("pair", 3).await;
    // The canary's manifests are in effect.
    cluster.wait_for_owner(GUARDED.tool, "files").await;
    eventually("the canary takes calls", async || {
        such_that(cluster.journal("new"), |journal| journal.contains("call pair"))
    })
    .await;
    cluster.remove_host("new").await;
    cluster.wait_until_healthy().await;

    let tally = load.finish(&cluster).await;
    tally.check_none_failed(table);
    tally.check_none_wrong(table);
    records::check(&cluster, table).await;
    wait::until(PATIENCE, async || cluster.catalogs_other_than(&catalog).await == 0).await;
    let changed = cluster.catalogs_other_than(&catalog).await;
    table.check_none("no front's catalog differs from the first", changed, FRONTS.len());
}
