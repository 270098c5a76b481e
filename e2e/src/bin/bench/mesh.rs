//! Meshes of 1,000 and 10,000 addons, 50 levels deep: on three nodes and a real etcd, and on one node alone.
//! All processes share both cores.

use std::time::{Duration, Instant};

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use crate::load::Workload;
use crate::meter;
use crate::report::{self, Baseline, at_most, show, under};
use crate::testbed::{Testbed, linked};

const LEVELS: usize = 50;
const CHANGES: usize = 100;

struct Size {
    title: &'static str,
    addons: usize,
    /// The manifest with this id whose tools are `LABEL_0` and so on.
    addon: fn(id: &str, label: &str) -> Manifest,
    goals: Goals,
}

struct Goals {
    ready_s: f64,
    change_ms: f64,
    front_mib: f64,
    host_mib: f64,
    stop_s: f64,
}

const SMALL: Size = Size {
    title: "1,000 linked addons and 20,000 tools",
    addons: 1000,
    addon: linked_addon,
    goals: Goals { ready_s: 2.0, change_ms: 40.0, front_mib: 70.0, host_mib: 150.0, stop_s: 1.0 },
};

const LARGE: Size = Size {
    title: "10,000 external addons and 100,000 tools",
    addons: 10_000,
    addon: external_addon,
    goals: Goals { ready_s: 20.0, change_ms: 50.0, front_mib: 250.0, host_mib: 600.0, stop_s: 5.0 },
};

fn linked_addon(id: &str, label: &str) -> Manifest {
    linked(id, "probe").config("label", label).config("filler", 20)
}

/// Its definitions are about as long as those of [`linked_addon`].
fn external_addon(id: &str, label: &str) -> Manifest {
    let tool = |number| {
        let parameter = |about| json!({"type": "string", "description": about});
        json!({
            "name": format!("{label}_{number}"),
            "description": format!("A tool of {label}. It runs a program that does nothing, and succeeds."),
            "input-schema": {"properties": {
                "act": parameter("What the program should do"),
                "place": parameter("Where it should do that"),
                "token": parameter("What to write in the journal"),
            }},
            "run": ["true", "--act={act}", "--place={place}", "--token={token}"],
        })
    };
    Manifest::new(id, "external").with("tools", (0..10).map(tool).collect::<Value>())
}

struct Mesh {
    names: Vec<String>,
    nodes: Vec<Node>,
    etcd: Option<Etcd>,
    /// After the processes, so that its folder is deleted once they have ended.
    testbed: Testbed,
    addon: fn(&str, &str) -> Manifest,
    ready_after: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Registry {
    Etcd,
    Embedded,
}

#[derive(Clone, Copy)]
enum Save {
    Edit,
    NewFile,
}

impl Mesh {
    async fn start(run_length: Duration, registry: Registry, size: &Size, levels: usize) -> Self {
        let testbed = Testbed::new(run_length);
        let (etcd, node_count) = match registry {
            Registry::Etcd => (Some(Etcd::start(&testbed.world, 1).await), 3),
            Registry::Embedded => (None, 1),
        };
        let names: Vec<_> = (0..node_count).map(|_| testbed.next_name()).collect();
        let per_level = size.addons / LEVELS;
        for number in 0..levels * per_level {
            let id = format!("a{number}");
            let dependencies = Vec::from_iter(number.checked_sub(per_level).map(|above| format!("a{above}")));
            testbed
                .world
                .give(&names[number % node_count], (size.addon)(&id, &id).with("dependencies", dependencies));
        }
        let mut mesh =
            Self { testbed, names, nodes: Vec::new(), etcd, addon: size.addon, ready_after: Duration::ZERO };
        let began = Instant::now();
        mesh.nodes = mesh.names.iter().map(|name| mesh.start_node(name, &[])).collect();
        for client in mesh.clients() {
            for number in (levels - 1) * per_level..levels * per_level {
                wait_until_listed(&client, &format!("a{number}_0")).await;
            }
        }
        mesh.ready_after = began.elapsed();
        let status = mesh.nodes[0].report("status").await;
        let ready = status["addons"].as_array().unwrap().iter().filter(|addon| addon["state"] == "ready");
        assert_eq!(ready.count(), levels * per_level);
        mesh
    }

    fn start_node(&self, name: &str, flags: &[&str]) -> Node {
        let mut serve = self.testbed.pinned("0,1", binary("fixture"), &[&["serve"], flags].concat());
        serve.args(self.etcd.as_ref().map(Etcd::flag));
        self.testbed.world.node_from(name, serve)
    }

    fn clients(&self) -> Vec<Mcp> {
        self.nodes.iter().map(Node::mcp).collect()
    }

    async fn etcd_metric(&self, name: &str) -> f64 {
        let url = format!("{}/metrics", self.etcd.as_ref().unwrap().endpoints[0]);
        let text = self.nodes[0].mcp().http.get(url).send().await.unwrap().text().await.unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    async fn etcd_kib_sent(&self) -> f64 {
        self.etcd_metric("etcd_network_client_grpc_sent_bytes_total").await / 1024.0
    }

    /// Saves a manifest with new tools [`CHANGES`] times, and waits each time until a call has worked on every node.
    /// Returns the 99th percentile in milliseconds.
    async fn change(&self, save: Save) -> f64 {
        let clients = self.clients();
        let mut times = Vec::new();
        for round in 0..CHANGES {
            let (id, label) = match save {
                Save::Edit => ("a0".to_owned(), format!("v{round}")),
                Save::NewFile => (format!("new{round}"), format!("new{round}")),
            };
            self.testbed.world.give(&self.names[0], (self.addon)(&id, &label));
            let began = Instant::now();
            for client in &clients {
                wait_until_callable(client, &format!("{label}_0")).await;
            }
            times.push(began.elapsed().as_secs_f64() * 1000.0);
            tokio::time::sleep(Duration::from_millis(60)).await;
        }
        meter::quantile(times, 0.99)
    }

    async fn call(&self) -> f64 {
        self.testbed.cpu_per_call(&self.nodes[0], &Workload::call("a3_0", json!({}), "label")).await
    }

    /// Of a node that has listed every tool for a client.
    async fn memory(node: &Node, tools: usize) -> f64 {
        assert_eq!(node.ready().await.mcp().tools().await.len(), tools);
        node.memory("VmRSS")
    }

    /// The seconds from SIGTERM to the exit.
    async fn stop_host(&mut self) -> f64 {
        let began = Instant::now();
        assert!(self.nodes[0].stop().await.success());
        began.elapsed().as_secs_f64()
    }
}

/// A tool is listed once its addon has been ready. Asking for that runs no program.
async fn wait_until_listed(client: &Mcp, tool: &str) {
    let url = client.url.replace("/mcp", "/api/tool");
    let find = async || client.http.post(&url).json(tool).send().await?.json::<Value>().await;
    let is_listed = |found: &reqwest::Result<Value>| {
        found.as_ref().is_ok_and(|found| found["tools"][0]["listed"] == true)
    };
    eventually(tool, async || such_that(find().await, is_listed)).await.unwrap();
}

async fn wait_until_callable(client: &Mcp, tool: &str) {
    let began = Instant::now();
    loop {
        match client.call(tool, json!({})).await {
            Ok(result) => return assert!(result["isError"] != true, "{result}"),
            Err(error) => assert!(began.elapsed() < PATIENCE, "{error}"),
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub async fn run(run_length: Duration) {
    for size in [SMALL, LARGE] {
        report::goals(&format!("A mesh of {}", size.title));
        on_etcd(run_length, &size).await;
        alone(run_length, &size).await;
    }
}

async fn on_etcd(run_length: Duration, size: &Size) {
    let Size { goals, .. } = size;
    let mut mesh = Mesh::start(run_length, Registry::Etcd, size, LEVELS).await;
    under("All ready", mesh.ready_after.as_secs_f64(), "s", goals.ready_s);
    let tools = mesh.nodes[1].mcp().tools().await.len();
    under(
        "Memory of a front that hosts a third of them",
        Mesh::memory(&mesh.nodes[1], tools).await,
        "MiB",
        goals.host_mib,
    );
    let mut front = mesh.start_node("front", &["--roles=front"]);
    under("Memory of a node that is only a front", Mesh::memory(&front, tools).await, "MiB", goals.front_mib);
    front.stop().await;
    idle(&mesh).await;

    let sent = mesh.etcd_kib_sent().await;
    under(
        "From saving a manifest to callable on every front, p99",
        mesh.change(Save::Edit).await,
        "ms",
        goals.change_ms,
    );
    let traffic = (mesh.etcd_kib_sent().await - sent) / CHANGES as f64;
    show("etcd's traffic for one change", format!("{traffic:.1} KiB"));
    under("The same for a new manifest", mesh.change(Save::NewFile).await, "ms", goals.change_ms);
    if size.addons == SMALL.addons {
        let tiny = Mesh::start(run_length, Registry::Etcd, size, 1).await;
        let baseline = Baseline::new("20 addons", tiny.call().await);
        at_most("A call to a local addon", mesh.call().await, "µs", baseline, 1.1);
    }
    commands(&mesh).await;
    under("A clean stop of a host", mesh.stop_host().await, "s", goals.stop_s);
}

async fn alone(run_length: Duration, size: &Size) {
    let Size { goals, .. } = size;
    let mut mesh = Mesh::start(run_length, Registry::Embedded, size, LEVELS).await;
    under("Embedded registry: all ready", mesh.ready_after.as_secs_f64(), "s", goals.ready_s);
    show("Embedded registry: memory", format!("{:.1} MiB", mesh.nodes[0].memory("VmRSS")));
    wait_out_start(&mesh).await;
    under(
        "Embedded registry: from saving to callable, p99",
        mesh.change(Save::Edit).await,
        "ms",
        goals.change_ms,
    );
    under(
        "Embedded registry: the same for a new manifest",
        mesh.change(Save::NewFile).await,
        "ms",
        goals.change_ms,
    );
    under("Embedded registry: a clean stop", mesh.stop_host().await, "s", goals.stop_s);
}

/// A node reads its folders once more two seconds after its start, and writes that they are complete.
async fn wait_out_start(mesh: &Mesh) {
    tokio::time::sleep(Duration::from_secs(4).saturating_sub(mesh.ready_after).max(Duration::from_secs(1)))
        .await;
}

async fn idle(mesh: &Mesh) {
    wait_out_start(mesh).await;
    let revision = async || mesh.etcd_metric("etcd_debugging_mvcc_current_revision").await;
    let first_revision = revision().await;
    let before = meter::cpu_with_ended_threads(mesh.nodes[0].id());
    tokio::time::sleep(Duration::from_secs(10)).await;
    let percent = (meter::cpu_with_ended_threads(mesh.nodes[0].id()) - before) / 1e5;
    show("Idle, one of the nodes", format!("{percent:.1}% of a core"));
    under("Idle, etcd writes in 10 s", revision().await - first_revision, "writes", 1.0);
}

async fn commands(mesh: &Mesh) {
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
        hivemesh_e2e::harness::run(mesh.testbed.world.command(binary("fixture"), &words), "").await.text();
        show(&format!("`hivemesh {}`", words[0]), format!("{} ms", began.elapsed().as_millis()));
    }
}
