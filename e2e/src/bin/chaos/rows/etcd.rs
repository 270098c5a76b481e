//! The registry fails in each way that it can, and calls must not notice.

use std::time::Duration;

use hivemesh_e2e::harness::*;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::Options;
use crate::cluster::{Cluster, LEASE, TAKEOVER_LIMIT};
use crate::load::Load;
use crate::table::Table;

#[derive(Clone, Copy)]
enum Fault {
    MemberLost,
    Away,
    Frozen,
    Compacted,
    Emptied,
}

pub async fn run(options: &Options, table: &mut Table) {
    let mut cluster = Cluster::start().await;
    let outage = if options.short { TAKEOVER_LIMIT } else { Duration::from_secs(60) };
    let faults = [
        (Fault::MemberLost, "One etcd member lost".to_owned()),
        (Fault::Away, format!("etcd away for {} s", outage.as_secs())),
        (Fault::Frozen, format!("etcd frozen for {} s", outage.as_secs())),
        (Fault::Compacted, "History compacted".to_owned()),
        (Fault::Emptied, "etcd back empty".to_owned()),
    ];
    for (fault, name) in faults {
        table.start_fault(name);
        let starts = cluster.starts();
        let before = cluster.catalogs().await;
        let load = Load::start(&cluster, options.seed).await;
        inject(&mut cluster, fault, outage).await;
        cluster.wait_for_coordinator().await;
        cluster.wait_until_healthy().await;
        let tally = load.finish(&cluster).await;
        tally.check_none_failed(table);
        tally.check_none_wrong(table);
        table.check_none("no instance is restarted", cluster.starts() - starts, starts);
        let after = cluster.catalogs().await;
        table.check_none(
            "no front's catalog changes",
            before.iter().zip(&after).filter(|(a, b)| a != b).count(),
            2,
        );
    }
}

async fn inject(cluster: &mut Cluster, fault: Fault, outage: Duration) {
    let Cluster { etcd, world, .. } = cluster;
    match fault {
        // The first is the one that every node is talking to.
        Fault::MemberLost => {
            etcd.members[0].kill();
            sleep(LEASE + Duration::from_secs(1)).await;
            etcd.members[0].start_again();
        }
        Fault::Away => {
            etcd.members.iter_mut().for_each(Process::kill);
            sleep(outage).await;
            etcd.members.iter_mut().for_each(Process::start_again);
        }
        Fault::Frozen => {
            etcd.members.iter_mut().for_each(|member| member.signal(Signal::STOP));
            sleep(outage).await;
            etcd.members.iter_mut().for_each(|member| member.signal(Signal::CONT));
        }
        // The restart ends every watch, and none can be resumed from where it was.
        Fault::Compacted => {
            etcd.compact(world).await;
            etcd.members.iter_mut().for_each(Process::start_again);
        }
        Fault::Emptied => etcd.wipe(world).await,
    }
    etcd.healthy().await;
}
