//! The cluster under test: three etcd members, two fronts and three hosts. Any node may be the coordinator.
//!
//! | Addon | On | Tools |
//! |---|---|---|
//! | `pair` | `h0`, `h1` | `read` (idempotent), `write`, and `covered`, which it must never answer |
//! | `cover` | `h1`, `h2` | `covered`. Only its later stamp makes it the owner |
//! | `single` | `h1` or `h2` | `solo`, with `instances = 1` |

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use hivemesh_e2e::harness::*;
use serde_json::Value;

use crate::addons::{pair, with_journal};
use crate::network::Partition;

pub const FRONTS: [&str; 2] = ["f0", "f1"];
pub const HOSTS: [&str; 3] = ["h0", "h1", "h2"];
/// Hosts that some rows add.
pub const EXTRA_HOSTS: [&str; 2] = ["old", "new"];
/// The nodes' default.
pub const LEASE: Duration = Duration::from_secs(5);
pub const TAKEOVER_LIMIT: Duration = LEASE.saturating_add(Duration::from_secs(2));

pub struct Cluster {
    pub nodes: BTreeMap<&'static str, Node>,
    pub etcd: Etcd,
    pub world: World,
}

impl Cluster {
    pub async fn start() -> Self {
        let world = World::default();
        let etcd = Etcd::start(&world, 3).await;
        Self::start_in(world, etcd, None).await
    }

    /// With a `partition`, `h0` runs there.
    pub async fn start_in(world: World, etcd: Etcd, partition: Option<&Partition>) -> Self {
        for (first, second) in [("h0", "h1"), ("h1", "h2")] {
            world.give(first, pair(first));
            world
                .give(second, with_journal(Probe::process("single", &["solo"]).with("instances", 1), second));
        }
        let start = |name: &'static str| {
            let mut serve = world.command(binary("fixture"), &["serve", &etcd.flag()]);
            if partition.is_some() {
                serve.arg("--allow-unauthenticated");
            }
            if FRONTS.contains(&name) {
                serve.args(["--roles=front,coordinator", "--drain-delay=1s"]);
            } else {
                serve.arg("--roles=host,coordinator");
            }
            match partition {
                Some(partition) if name == "h0" => (name, partition.node(&world, name, &serve)),
                _ => (name, world.node_from(name, serve)),
            }
        };
        let nodes = FRONTS.into_iter().chain(HOSTS).map(start).collect();
        let cluster = Self { nodes, etcd, world };
        cluster.nodes["f0"].sees_ready("pair", 2).await;
        for host in ["h1", "h2"] {
            cluster.world.give(host, with_journal(Probe::process("cover", &["covered"]), host));
        }
        cluster.wait_until_healthy().await;
        cluster
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.get_mut(name).unwrap()
    }

    /// Starts one of [`EXTRA_HOSTS`], which reaches etcd by `etcd_flag`.
    pub fn add_host(&mut self, name: &'static str, etcd_flag: &str) {
        let host = self.world.node(name, &[etcd_flag, "--roles=host", "--group=extra"]);
        self.nodes.insert(name, host);
    }

    /// Stops a host for good.
    pub async fn remove_host(&mut self, name: &str) {
        assert!(self.nodes.remove(name).unwrap().stop().await.success());
    }

    /// Gives `h0` a new addon, and waits until it is ready. It starts only when the coordinator is at work, so that
    /// one's decisions are all in by then.
    pub async fn wait_for_coordinator(&self) {
        let marker = format!("marker-{}", fastrand::u32(..));
        self.world.give("h0", Probe::linked(&marker, &[]));
        self.wait_for_instances(&marker, 1).await;
    }

    /// Waits until each front sees `count` ready instances of the addon.
    pub async fn wait_for_instances(&self, addon: &str, count: usize) {
        for front in FRONTS {
            self.nodes[front].sees_ready(addon, count).await;
        }
    }

    /// Waits until each front sends the calls of `tool` to `owner`.
    pub async fn wait_for_owner(&self, tool: &str, owner: &str) {
        for front in FRONTS.map(|name| self.nodes[name].mcp()) {
            let is_owner = |answer: &Result<String, Value>| answer.as_deref() == Ok(owner);
            let check = async || such_that(front.who(tool).await, is_owner);
            eventually(&format!("{owner} answers {tool}"), check).await.ok();
        }
    }

    /// Waits until every node is ready and registered, and each front reaches every node and instance.
    pub async fn wait_until_healthy(&self) {
        for node in self.nodes.values() {
            node.ready().await;
        }
        eventually("every node is registered", async || {
            let listing = self.etcd.control(&self.world, "get --prefix --keys-only /hivemesh/default/nodes/");
            such_that(listing.await, |output| output.stdout.split_whitespace().count() == self.nodes.len())
        })
        .await;
        let is_healthy = |status: &Value| {
            let nodes = status["nodes"].as_array().into_iter().flatten();
            let serving = nodes.filter(|node| node["answers"] == true && node["draining"] == false).count();
            serving == self.nodes.len()
                && status["registry_error"].is_null()
                && status["coordinator"].is_string()
        };
        for front in FRONTS.map(|name| &self.nodes[name]) {
            eventually("the mesh is whole", async || such_that(front.report("status").await, is_healthy))
                .await;
        }
        for (addon, count) in [("pair", 2), ("cover", 2), ("single", 1)] {
            self.wait_for_instances(addon, count).await;
        }
    }

    pub fn journal(&self, host: &str) -> String {
        fs::read_to_string(self.world.path(format!("{host}.journal"))).unwrap_or_default()
    }

    /// How many instances have been started so far.
    pub fn starts(&self) -> usize {
        HOSTS.map(|host| self.journal(host).matches("start ").count()).iter().sum()
    }

    /// Each front's tools, with their owners and definitions.
    pub async fn catalogs(&self) -> [Value; 2] {
        [self.nodes["f0"].report("tools").await, self.nodes["f1"].report("tools").await]
    }

    /// How many fronts have a catalog other than `expected`.
    pub async fn catalogs_other_than(&self, expected: &Value) -> usize {
        self.catalogs().await.iter().filter(|catalog| *catalog != expected).count()
    }
}
