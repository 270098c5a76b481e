//! 1,000 linked addons with 20,000 tools, 50 levels deep, on three nodes and a real etcd. All share both cores.

use std::time::{Duration, Instant};

use hivemesh_e2e::harness::*;
use serde_json::json;

use crate::load::Work;
use crate::meter;
use crate::report::{self, at_most, show, under};
use crate::stage::{Stage, linked};

const WIDTH: usize = 20;
const CHANGES: usize = 100;

struct Mesh {
    names: [String; 3],
    nodes: [Node; 3],
    etcd: Etcd,
    ready_after: Duration,
}

fn addon(id: &str) -> Manifest {
    linked(id, "probe").config("label", id).config("filler", 20)
}

impl Mesh {
    async fn start(stage: &Stage, levels: usize) -> Self {
        let (etcd, names) = (Etcd::start(&stage.world, 1).await, [(); 3].map(|()| stage.name()));
        for number in 0..levels * WIDTH {
            let above: Vec<_> = number.checked_sub(WIDTH).map(|it| format!("a{it}")).into_iter().collect();
            stage.world.give(&names[number % 3], addon(&format!("a{number}")).with("dependencies", above));
        }
        let began = Instant::now();
        let nodes = names.each_ref().map(|name| {
            stage.world.node_from(name, stage.pinned("0,1", binary("fixture"), &["serve", &etcd.flag()]))
        });
        for number in (levels - 1) * WIDTH..levels * WIDTH {
            everywhere(&nodes, &format!("a{number}_0"), Duration::from_millis(20)).await;
        }
        Self { names, nodes, etcd, ready_after: began.elapsed() }
    }

    async fn etcd_metric(&self, name: &str) -> f64 {
        let text = self.nodes[0]
            .mcp()
            .http
            .get(format!("{}/metrics", self.etcd.endpoints[0]))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    /// Renames an addon's tools again and again. Returns the 99th percentile in ms, and etcd's KiB for each change.
    async fn change(&self, stage: &Stage) -> (f64, f64) {
        let traffic = async || self.etcd_metric("etcd_network_client_grpc_sent_bytes_total").await;
        let (before, mut times) = (traffic().await, Vec::new());
        for round in 0..CHANGES {
            stage.world.give(&self.names[0], addon("a0").config("label", format!("v{round}")));
            let began = Instant::now();
            everywhere(&self.nodes, &format!("v{round}_0"), Duration::from_millis(1)).await;
            times.push(began.elapsed().as_secs_f64() * 1000.0);
            tokio::time::sleep(Duration::from_millis(60)).await;
        }
        (meter::quantile(times, 0.99), (traffic().await - before) / CHANGES as f64 / 1024.0)
    }

    async fn call(&self, stage: &Stage) -> f64 {
        stage.cost(&self.nodes[0], &Work::call("a3_0", json!({}), "label")).await
    }
}

async fn everywhere(nodes: &[Node; 3], tool: &str, pause: Duration) {
    let began = Instant::now();
    for mcp in nodes.each_ref().map(Node::mcp) {
        while let Err(error) = mcp.who(tool).await {
            assert!(began.elapsed() < PATIENCE, "{error}");
            tokio::time::sleep(pause).await;
        }
    }
}

pub async fn run(stage: &Stage) {
    report::goals("A mesh of 1,000 addons and 20,000 tools");
    let (tiny_call, (tiny_change, tiny_traffic)) = {
        let stage = Stage::new(stage.length);
        let tiny = Mesh::start(&stage, 1).await;
        (tiny.call(&stage).await, tiny.change(&stage).await)
    };

    let mesh = Mesh::start(stage, 50).await;
    under("All ready", mesh.ready_after.as_secs_f64(), "s", 3.0);
    assert_eq!(mesh.nodes[1].mcp().tools().await.len(), 20_001);
    under("Memory of a front that also hosts 333 addons", mesh.nodes[1].memory("VmRSS"), "MiB", 150.0);
    at_most("A call to a local addon", mesh.call(stage).await, "µs", ("20 addons", tiny_call), 1.1);

    let (writes, before) =
        (mesh.etcd_metric("etcd_debugging_mvcc_current_revision").await, meter::cpu(mesh.nodes[0].id()));
    tokio::time::sleep(Duration::from_secs(10)).await;
    under("Idle, one of the nodes", (meter::cpu(mesh.nodes[0].id()) - before) / 1e5, "% of a core", 1.0);
    under(
        "Idle, etcd writes in 10 s",
        mesh.etcd_metric("etcd_debugging_mvcc_current_revision").await - writes,
        "writes",
        1.0,
    );

    let (change, traffic) = mesh.change(stage).await;
    under("From saving a manifest to callable on every front, p99", change, "ms", 50.0);
    show("The same with 20 addons", format!("{tiny_change:.1} ms"));
    at_most("etcd's traffic for one change", traffic, "KiB", ("20 addons", tiny_traffic), 1.1);
    for words in [
        "status",
        "tools",
        "graph",
        "why a999",
        "call a999_0",
        "promote a0 --dry-run",
        &format!("check {}", mesh.names[0]),
    ] {
        let (words, began): (Vec<_>, _) =
            (words.split(' ').chain(["--url", &mesh.nodes[0].url]).collect(), Instant::now());
        hivemesh_e2e::harness::run(stage.world.command(binary("fixture"), &words), "").await.text();
        show(&format!("`hivemesh {}`", words[0]), format!("{} ms", began.elapsed().as_millis()));
    }
}
