//! 1,000 linked addons with 20,000 tools, 50 levels deep, on three nodes and a real etcd. All share both cores.

use std::time::{Duration, Instant};

use hivemesh_e2e::harness::*;
use serde_json::json;

use crate::load::Workload;
use crate::meter;
use crate::report::{self, Baseline, at_most, show, under};
use crate::testbed::{Testbed, linked};

const ADDONS_PER_LEVEL: usize = 20;
const CHANGES: usize = 100;

struct Mesh {
    names: [String; 3],
    nodes: [Node; 3],
    etcd: Etcd,
    ready_after: Duration,
}

/// What one change of a manifest costs.
struct ChangeCost {
    p99_ms: f64,
    etcd_kib: f64,
}

fn addon(id: &str) -> Manifest {
    linked(id, "probe").config("label", id).config("filler", 20)
}

impl Mesh {
    async fn start(testbed: &Testbed, levels: usize) -> Self {
        let etcd = Etcd::start(&testbed.world, 1).await;
        let names = [(); 3].map(|()| testbed.next_name());
        for number in 0..levels * ADDONS_PER_LEVEL {
            let above = match number.checked_sub(ADDONS_PER_LEVEL) {
                Some(dependency) => vec![format!("a{dependency}")],
                None => Vec::new(),
            };
            testbed.world.give(&names[number % 3], addon(&format!("a{number}")).with("dependencies", above));
        }
        let began = Instant::now();
        let nodes = names.each_ref().map(|name| {
            testbed.world.node_from(name, testbed.pinned("0,1", binary("fixture"), &["serve", &etcd.flag()]))
        });
        for number in (levels - 1) * ADDONS_PER_LEVEL..levels * ADDONS_PER_LEVEL {
            wait_until_callable(&nodes, &format!("a{number}_0"), Duration::from_millis(20)).await;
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

    /// Renames an addon's tools [`CHANGES`] times, and waits each time until every node can call them.
    async fn change(&self, testbed: &Testbed) -> ChangeCost {
        let traffic = async || self.etcd_metric("etcd_network_client_grpc_sent_bytes_total").await;
        let before = traffic().await;
        let mut times = Vec::new();
        for round in 0..CHANGES {
            testbed.world.give(&self.names[0], addon("a0").config("label", format!("v{round}")));
            let began = Instant::now();
            wait_until_callable(&self.nodes, &format!("v{round}_0"), Duration::from_millis(1)).await;
            times.push(began.elapsed().as_secs_f64() * 1000.0);
            tokio::time::sleep(Duration::from_millis(60)).await;
        }
        ChangeCost {
            p99_ms: meter::quantile(times, 0.99),
            etcd_kib: (traffic().await - before) / CHANGES as f64 / 1024.0,
        }
    }

    async fn call(&self, testbed: &Testbed) -> f64 {
        testbed.cpu_per_call(&self.nodes[0], &Workload::call("a3_0", json!({}), "label")).await
    }
}

async fn wait_until_callable(nodes: &[Node; 3], tool: &str, pause: Duration) {
    let began = Instant::now();
    for mcp in nodes.each_ref().map(Node::mcp) {
        while let Err(error) = mcp.who(tool).await {
            assert!(began.elapsed() < PATIENCE, "{error}");
            tokio::time::sleep(pause).await;
        }
    }
}

pub async fn run(testbed: &Testbed) {
    report::goals("A mesh of 1,000 addons and 20,000 tools");
    let (tiny_call, tiny_change) = {
        let testbed = Testbed::new(testbed.run_length);
        let tiny = Mesh::start(&testbed, 1).await;
        (tiny.call(&testbed).await, tiny.change(&testbed).await)
    };

    let mesh = Mesh::start(testbed, 50).await;
    under("All ready", mesh.ready_after.as_secs_f64(), "s", 3.0);
    assert_eq!(mesh.nodes[1].mcp().tools().await.len(), 20_001);
    under("Memory of a front that also hosts 333 addons", mesh.nodes[1].memory("VmRSS"), "MiB", 150.0);
    at_most(
        "A call to a local addon",
        mesh.call(testbed).await,
        "µs",
        Baseline::new("20 addons", tiny_call),
        1.1,
    );

    let writes = mesh.etcd_metric("etcd_debugging_mvcc_current_revision").await;
    let before = meter::cpu(mesh.nodes[0].id());
    tokio::time::sleep(Duration::from_secs(10)).await;
    under("Idle, one of the nodes", (meter::cpu(mesh.nodes[0].id()) - before) / 1e5, "% of a core", 1.0);
    under(
        "Idle, etcd writes in 10 s",
        mesh.etcd_metric("etcd_debugging_mvcc_current_revision").await - writes,
        "writes",
        1.0,
    );

    let change = mesh.change(testbed).await;
    under("From saving a manifest to callable on every front, p99", change.p99_ms, "ms", 50.0);
    show("The same with 20 addons", format!("{:.1} ms", tiny_change.p99_ms));
    at_most(
        "etcd's traffic for one change",
        change.etcd_kib,
        "KiB",
        Baseline::new("20 addons", tiny_change.etcd_kib),
        1.1,
    );
    for words in [
        "status",
        "tools",
        "graph",
        "why a999",
        "call a999_0",
        "promote a0 --dry-run",
        &format!("check {}", mesh.names[0]),
    ] {
        let words: Vec<_> = words.split(' ').chain(["--url", &mesh.nodes[0].url]).collect();
        let began = Instant::now();
        hivemesh_e2e::harness::run(testbed.world.command(binary("fixture"), &words), "").await.text();
        show(&format!("`hivemesh {}`", words[0]), format!("{} ms", began.elapsed().as_millis()));
    }
}
