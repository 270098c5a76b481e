//! The coordinator dies or freezes while a chain of addons is starting.

use std::time::Instant;

use futures_util::StreamExt;
use hivemesh_e2e::harness::*;
use hivemesh_registry::store::Store;
use rustix::process::Signal;

use crate::Options;
use crate::cluster::{Cluster, FRONTS, HOSTS, TAKEOVER_LIMIT};
use crate::load::Load;
use crate::table::Table;

const CHAIN_LENGTH: usize = 5;

pub async fn run(options: &Options, table: &mut Table) {
    let mut cluster = Cluster::start().await;
    for (fault, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
        table.start_fault(format!("The coordinator {fault} in start-up"));
        interrupt_coordinator(&mut cluster, fault, signal, options, table).await;
    }
}

async fn interrupt_coordinator(
    cluster: &mut Cluster,
    name: &str,
    signal: Signal,
    options: &Options,
    table: &mut Table,
) {
    let leader = cluster.nodes["f0"].report("status").await["coordinator"].clone();
    let old = *cluster.nodes.keys().find(|name| leader == **name).unwrap();
    let observer = FRONTS.into_iter().find(|front| *front != old).unwrap();
    let load = Load::start(cluster, options.seed).await;
    load.avoid(old);
    let before =
        cluster.etcd.control(&cluster.world, "get /hivemesh/default/coordinator -w json").await.json();

    let links: Vec<_> = (0..CHAIN_LENGTH).map(|number| format!("{name}-{number}")).collect();
    let hosts = HOSTS.into_iter().filter(|host| *host != old).cycle();
    let etcd = cluster.etcd.store("default");
    let (_, mut history) = eventually("etcd is watched", async || etcd.follow().await).await;
    for (number, host) in (0..CHAIN_LENGTH).rev().zip(hosts) {
        let link = Probe::linked(&links[number], &[]).config("start-ms", 400);
        cluster.world.give(host, link.with("dependencies", &links[number.saturating_sub(1)..number]));
    }
    cluster.world.notes(&format!("start {}", links[1])).await;
    cluster.node(old).signal(signal);
    let began = Instant::now();
    let is_new = |coordinator: &serde_json::Value| coordinator.is_string() && coordinator != old;
    eventually("another takes over", async || {
        such_that(cluster.nodes[observer].report("status").await["coordinator"].take(), is_new)
    })
    .await;
    table.check_within("another takes over", began.elapsed(), TAKEOVER_LIMIT);
    // The old one wakes with a stale plan while the chain is still starting.
    if signal == Signal::STOP {
        cluster.node(old).signal(Signal::CONT)
    } else {
        cluster.node(old).start_again()
    }
    cluster.nodes[observer].sees(&links[CHAIN_LENGTH - 1], "ready").await;
    cluster.wait_until_healthy().await;
    let tally = load.finish(cluster).await;

    // Every change to the plan, in etcd's order, must carry the lease of the coordinator at that time.
    cluster.etcd.control(&cluster.world, &format!("put /hivemesh/default/end {name}")).await.text();
    let mut coordinator_lease = before["kvs"][0]["lease"].as_i64();
    let mut writes = 0;
    let mut stale = 0;
    'audit: loop {
        for change in history.next().await.unwrap().unwrap().changes {
            let lease = change.entry.and_then(|entry| entry.lease).map(|lease| lease.0);
            match change.key.as_str() {
                "end" => break 'audit,
                "coordinator" => coordinator_lease = lease,
                key if key.starts_with("plan/") && lease.is_some() => {
                    writes += 1;
                    if lease != coordinator_lease {
                        stale += 1;
                    }
                }
                _ => {}
            }
        }
    }
    table.check_none("no plan is written out of office", stale, writes);
    let journal = cluster.world.journal();
    let position =
        |event: &str, link: &str| journal.iter().position(|line| *line == format!("{event} {link}")).unwrap();
    let early = links.windows(2).filter(|pair| position("start", &pair[1]) < position("ready", &pair[0]));
    table.check_none("none starts before its dependency", early.count(), CHAIN_LENGTH - 1);
    tally.check_none_wrong(table);
}
