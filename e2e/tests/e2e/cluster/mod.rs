//! Replicas, changes without restarts, and faults.

mod changes;
mod chaos;
mod commands;
mod embedded;
mod etcd;
mod guards;
mod identity;
mod readiness;
mod replicas;
mod restore;
mod shutdown;
mod upgrade;
mod write_volume;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

/// Nodes with these names, all ready, on an etcd of one member.
async fn mesh<const N: usize>(world: &World, names: [&str; N]) -> (Etcd, [Node; N]) {
    let etcd = Etcd::start(world, 1).await;
    let nodes = names.map(|name| world.node(name, &[&etcd.flag()]));
    for node in &nodes {
        node.ready().await;
    }
    (etcd, nodes)
}

/// Identifies the running instance of the addon that answers `tool`. It changes with each restart.
async fn instance_id(node: &Node, tool: &str) -> Value {
    node.mcp().call(tool, json!({})).await.unwrap()["life"].take()
}

async fn wait_for_answer_from(node: &Node, tool: &str, label: &str) {
    let mcp = node.mcp();
    let is_expected = |seen: &Result<String, Value>| seen.as_deref() == Ok(label);
    eventually(&format!("{label} answers"), async || such_that(mcp.who(tool).await, is_expected)).await.ok();
}

/// The journal without its calls.
fn lifecycle(world: &World) -> Vec<String> {
    world
        .journal()
        .into_iter()
        .filter(|line| !line.starts_with("call ") && !line.starts_with("dropped "))
        .collect()
}

/// Runs `work` while `tool` is called over and over. No call may fail.
async fn under_load<T>(node: &Node, tool: &str, work: impl Future<Output = T>) -> T {
    let mcp = node.mcp();
    let load = async {
        loop {
            mcp.call(tool, json!({"ms": 10})).await.unwrap();
        }
    };
    tokio::select! { outcome = work => outcome, never = load => never }
}
