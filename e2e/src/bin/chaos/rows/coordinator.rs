//! The coordinator dies or freezes while a chain of addons is starting.

use std::time::Instant;

use futures_util::StreamExt;
use hivemesh_e2e::harness::*;
use hivemesh_registry::store::{self, EtcdSettings, Store};
use rustix::process::Signal;

use crate::Options;
use crate::cluster::{Cluster, FRONTS, HOSTS, TAKEOVER};
use crate::load::Load;
use crate::table::Table;

const LINKS: usize = 5;

pub async fn run(options: &Options, table: &mut Table) {
    let mut cluster = Cluster::start().await;
    for (fault, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
        table.fault(format!("The coordinator {fault} in start-up"));
        depose(&mut cluster, fault, signal, options, table).await;
    }
}

async fn depose(cluster: &mut Cluster, name: &str, signal: Signal, options: &Options, table: &mut Table) {
    let leader = cluster.nodes["f0"].report("status").await["coordinator"].clone();
    let old = *cluster.nodes.keys().find(|it| leader == **it).unwrap();
    let witness = FRONTS.into_iter().find(|it| *it != old).unwrap();
    let load = Load::start(cluster, options.seed).await;
    load.avoid(old);
    let before =
        cluster.etcd.control(&cluster.world, "get /hivemesh/default/coordinator -w json").await.json();

    let links: Vec<_> = (0..LINKS).map(|number| format!("{name}-{number}")).collect();
    let hosts = HOSTS.into_iter().filter(|it| *it != old).cycle();
    let endpoints = cluster.etcd.endpoints.clone();
    let etcd = store::Etcd::new(EtcdSettings { endpoints, cluster: "default".into(), ..Default::default() });
    let (_, mut history) = eventually("etcd is watched", async || etcd.follow().await).await;
    for (number, host) in (0..LINKS).rev().zip(hosts) {
        let link = Probe::linked(&links[number], &[]).config("start-ms", 400);
        cluster.world.give(host, link.with("dependencies", &links[number.saturating_sub(1)..number]));
    }
    cluster.world.notes(&format!("start {}", links[1])).await;
    cluster.node(old).signal(signal);
    let began = Instant::now();
    let is_new = |it: &serde_json::Value| it.is_string() && it != old;
    eventually("another takes over", async || {
        such_that(cluster.nodes[witness].report("status").await["coordinator"].take(), is_new)
    })
    .await;
    table.within("another takes over", began.elapsed(), TAKEOVER);
    // The old one wakes with a stale plan while the chain is still starting.
    if signal == Signal::STOP {
        cluster.node(old).signal(Signal::CONT)
    } else {
        cluster.node(old).start_again()
    }
    cluster.nodes[witness].sees(&links[LINKS - 1], "ready").await;
    cluster.whole().await;
    let tally = load.finish(cluster).await;

    // Every change to the plan, in etcd's order, must carry the lease of whoever held the office then.
    cluster.etcd.control(&cluster.world, &format!("put /hivemesh/default/end {name}")).await.text();
    let (mut office, mut writes, mut stale) = (before["kvs"][0]["lease"].as_i64(), 0, 0);
    'audit: loop {
        for change in history.next().await.unwrap().unwrap().changes {
            let lease = change.entry.and_then(|entry| entry.lease).map(|lease| lease.0);
            match change.key.as_str() {
                "end" => break 'audit,
                "coordinator" => office = lease,
                key if key.starts_with("plan/") && lease.is_some() => {
                    (writes, stale) = (writes + 1, stale + usize::from(lease != office));
                }
                _ => {}
            }
        }
    }
    table.none("no plan is written out of office", stale, writes);
    let journal = cluster.world.journal();
    let place =
        |event: &str, link: &str| journal.iter().position(|it| *it == format!("{event} {link}")).unwrap();
    let early = links.windows(2).filter(|pair| place("start", &pair[1]) < place("ready", &pair[0]));
    table.none("none starts before its dependency", early.count(), LINKS - 1);
    tally.none_wrong(table);
}
