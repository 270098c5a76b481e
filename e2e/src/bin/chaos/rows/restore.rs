//! etcd is restored from a backup that is older than an edit, a promotion, a new addon and a removal.

use std::path::Path;

use hivemesh_e2e::harness::*;

use crate::addons::{self, GUARDED, REPLICA_HOSTS, install};
use crate::cluster::{Cluster, FRONTS};
use crate::load::{Load, Target};
use crate::table::Table;
use crate::{Options, records};

/// In the backup, each of these tools has another owner.
const PROMOTED: Target = Target::owned("promoted", "first");
const TAKEN_OVER: Target = Target::owned("taken_over", "added");
const RETURNED: Target = Target::owned("returned", "first");

pub async fn run(options: &Options, table: &mut Table) {
    let mut cluster = Cluster::start().await;
    addons::install_plain_guard_and_files(&cluster).await;
    install(&cluster, Probe::linked("first", &[PROMOTED.tool, RETURNED.tool]), PROMOTED.tool).await;
    install(&cluster, Probe::linked("second", &[PROMOTED.tool, TAKEN_OVER.tool]), PROMOTED.tool).await;
    install(&cluster, Probe::linked("gone", &[RETURNED.tool]), RETURNED.tool).await;
    let backup = cluster.etcd.back_up(&cluster.world).await;
    change_owners(&cluster).await;

    table.start_fault("etcd restored, with a lower revision");
    restore(&mut cluster, &backup, options, table).await;
    table.start_fault("etcd restored, with a higher revision");
    let backup = cluster.etcd.with_higher_revision(&cluster.world, &backup).await;
    restore(&mut cluster, &backup, options, table).await;
}

async fn change_owners(cluster: &Cluster) {
    addons::enable_guard(cluster).await;
    cluster.world.hivemesh(&["promote", "first", "--url", &cluster.nodes["f0"].url]).await.text();
    cluster.wait_for_owner(PROMOTED.tool, "first").await;
    install(cluster, Probe::linked("added", &[TAKEN_OVER.tool]), TAKEN_OVER.tool).await;
    for host in REPLICA_HOSTS {
        std::fs::remove_file(cluster.world.path(format!("{host}/gone.toml"))).unwrap();
    }
    for front in FRONTS {
        cluster.nodes[front].forgets("gone").await;
    }
}

async fn restore(cluster: &mut Cluster, backup: &Path, options: &Options, table: &mut Table) {
    let starts = cluster.starts();
    let [catalog, _] = cluster.catalogs().await;
    let load = Load::start_with(cluster, options.seed, &[GUARDED, PROMOTED, TAKEN_OVER, RETURNED]).await;
    cluster.etcd.restore(&cluster.world, backup).await;
    cluster.wait_for_coordinator().await;
    cluster.wait_until_healthy().await;

    let tally = load.finish(cluster).await;
    tally.check_none_failed(table);
    tally.check_none_wrong(table);
    table.check_none("no instance is restarted", cluster.starts() - starts, starts);
    table.check_none("no front's catalog changes", cluster.catalogs_other_than(&catalog).await, FRONTS.len());
    records::check(cluster, table).await;
}
