//! A host reaches etcd over a slow link, while the registry holds large definitions.

use std::time::{Duration, Instant};

use hivemesh_e2e::harness::*;
use tokio::time::sleep;

use crate::addons::with_journal;
use crate::cluster::{Cluster, TAKEOVER_LIMIT};
use crate::load::{Load, Target};
use crate::table::Table;
use crate::{Options, records};

const BYTES_PER_SECOND: u32 = 1_000_000;
const LARGE_ADDONS: usize = 4;
const BYTES_PER_ADDON: usize = 2_500_000;
/// Twice the time that the definitions take on the link.
const DOWNLOAD_LIMIT: Duration = Duration::from_secs(20);
/// Less than a download of the definitions would take.
const RETURN_LIMIT: Duration = Duration::from_secs(8);
const REMOTE: Target = Target::owned("remote", "remote");

pub async fn run(options: &Options, table: &mut Table) {
    table.start_fault("A link to etcd of 1 MB/s, with 10 MB of definitions");
    let mut cluster = Cluster::start().await;
    add_large_addons(&cluster, "early").await;
    let settings = LinkSettings { bytes_per_second: Some(BYTES_PER_SECOND), ..LinkSettings::default() };
    let link = Link::to(&cluster.world, &cluster.etcd, settings).await;

    let began = Instant::now();
    cluster.world.give("new", with_journal(Probe::process("remote", &[REMOTE.tool]), "new"));
    cluster.add_host("new", &link.flag());
    cluster.nodes["new"].ready().await;
    table.check_within("the host gets in", began.elapsed(), DOWNLOAD_LIMIT);
    cluster.wait_for_instances("remote", 1).await;

    let load = Load::start_with(&cluster, options.seed, &[REMOTE]).await;
    link.cut();
    sleep(TAKEOVER_LIMIT).await;
    link.heal();
    table.check_within(
        "it gets back after a cut",
        time_to_register(&cluster, "after-cut").await,
        RETURN_LIMIT,
    );
    add_large_addons(&cluster, "late").await;
    table.check_within(
        "it follows 10 MB more",
        time_to_register(&cluster, "after-more").await,
        DOWNLOAD_LIMIT,
    );
    cluster.wait_until_healthy().await;

    let tally = load.finish(&cluster).await;
    tally.check_none_failed(table);
    tally.check_none_wrong(table);
    let starts = cluster.journal("new").matches("start ").count();
    table.check_none("its instance is not restarted", starts - 1, 1);
    table.show("downloaded", format!("{:.1} MB", link.downloaded() as f64 / 1e6));
    records::check(&cluster, table).await;
}

async fn add_large_addons(cluster: &Cluster, prefix: &str) {
    for number in 0..LARGE_ADDONS {
        let id = format!("{prefix}-{number}");
        cluster.world.give("h0", Probe::large(&id, BYTES_PER_ADDON));
        cluster.wait_for_instances(&id, 1).await;
    }
}

/// How long a new addon of the host takes to be ready. For that, the host must write and be up to date.
async fn time_to_register(cluster: &Cluster, id: &str) -> Duration {
    let began = Instant::now();
    cluster.world.give("new", Probe::linked(id, &[]));
    cluster.wait_for_instances(id, 1).await;
    began.elapsed()
}
