//! MCP itself, in both eras: the front, the bridge, and the translation between them.

mod changes;
mod conformance;
mod faults;
mod fronts;
pub mod mock;
mod questions;
mod real_servers;
mod transports;
pub mod wire;

use hivemesh_e2e::harness::*;
use serde_json::json;

pub const MODERN: &str = "2026-07-28";
pub const LEGACY: &str = "2025-11-25";

fn linked_fixture() -> Manifest {
    Manifest::new("conformance", "native").with("init-ns", "conformance").with("init-fn", "new")
}

/// The fixture as an MCP server of one revision, which is a node on standard input and output.
fn bridged_fixture(world: &World, revision: &str) -> Manifest {
    world.give("inner", linked_fixture());
    let command = json!([binary("fixture"), "serve", "--stdio", world.path("inner")]);
    let bridge = Manifest::new("bridged", "mcp-bridge").with("command", command);
    bridge.with("roots", true).with("protocol", revision)
}

/// One node, named `node`, on which an addon is ready.
pub async fn serving(world: &World, addon: Manifest) -> Node {
    world.give("node", addon.clone());
    let node = world.node("node", &[]);
    node.ready().await.sees(&addon.id, "ready").await;
    node
}

/// Two nodes that both serve an addon, which runs on the second.
pub async fn two_fronts(world: &World, etcd: &Etcd, addon: Manifest) -> [Node; 2] {
    world.give("b", addon.clone());
    let first = world.node("a", &[&etcd.flag()]);
    first.ready().await;
    let nodes = [first, world.node("b", &[&etcd.flag()])];
    for node in &nodes {
        node.ready().await.sees(&addon.id, "ready").await;
    }
    nodes
}
