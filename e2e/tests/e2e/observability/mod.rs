//! What an operator can see of calls: spans, metrics, logs, the dashboard and the command line.

mod dashboard;
mod export;
mod metrics;
mod receiver;
mod spans;
mod terminal;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

/// A bridged server whose tool `context` answers with the trace context that it was given.
pub fn context_server(id: &str) -> Manifest {
    Manifest::new(id, "mcp-bridge").with("command", json!(["python3", source("e2e/mocks/context.py")]))
}

async fn metrics(node: &Node) -> String {
    node.mcp().http.get(format!("{}/metrics", node.url)).send().await.unwrap().text().await.unwrap()
}

/// The value of the first sample whose line starts with `name` and has `label` in it.
async fn sample(node: &Node, name: &str, label: &str) -> Option<f64> {
    let page = metrics(node).await;
    page.lines().find(|line| line.starts_with(name) && line.contains(label))?.rsplit(' ').next()?.parse().ok()
}

/// The spans in a report of every node, in the order that they started in.
async fn spans_in(node: &Node, endpoint: &str) -> Vec<Value> {
    let report = node.report(endpoint).await;
    let nodes = report["nodes"].as_object().unwrap().values();
    let mut spans: Vec<_> =
        nodes.flat_map(|it| it["spans"].as_array().cloned().unwrap_or_default()).collect();
    spans.sort_by_key(|span| span["start_us"].as_u64());
    spans
}
