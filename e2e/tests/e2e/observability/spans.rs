//! The spans that nodes keep with no tracing backend, and the log.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::{context_server, sample, spans_in};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

fn traceparent() -> String {
    format!("00-{TRACE}-b7ad6b7169203331-01")
}

async fn traced(node: &Node, tool: &str, arguments: Value) -> Result<Value, Value> {
    let request = node.mcp().prepare("tools/call", json!({"name": tool, "arguments": arguments}));
    Mcp::outcome(request.header("traceparent", traceparent())).await
}

async fn trace(node: &Node) -> Vec<Value> {
    spans_in(node, &format!("traces/{TRACE}")).await
}

fn kinds(spans: &[Value]) -> Vec<&str> {
    spans.iter().map(|span| span["kind"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn with_no_exporter_a_server_gets_the_callers_context_unchanged_or_none() {
    let world = World::default();
    world.give("a", context_server("server"));
    let node = world.node("a", &[]);
    node.sees("server", "ready").await;
    assert_eq!(node.mcp().call("context", json!({})).await.unwrap(), json!({"traceparent": null}));
    assert_eq!(
        traced(&node, "context", json!({})).await.unwrap()["structuredContent"]["traceparent"],
        traceparent()
    );
    assert_eq!(kinds(&trace(&node).await), ["request", "addon"]);
}

#[tokio::test]
async fn a_call_shows_its_time_in_the_queue_of_another_node_and_why_it_failed() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    world.give("host", Probe::linked("serial", &["tool"]).with("concurrency", 1).with("timeout", "6s"));
    let [front, host] = ["front", "host"].map(|name| world.node(name, &[&etcd.flag(), "--log-format=json"]));
    front.sees("serial", "ready").await;
    let mcp = front.mcp();
    let blocker = tokio::spawn(async move { mcp.call("tool", json!({"act": "hang"})).await });
    world.notes("call serial").await;
    tokio::join!(
        async { traced(&front, "tool", json!({"act": "hang", "token": "s3cret"})).await.ok() },
        async {
            eventually("it is queued", async || {
                such_that(sample(&host, "hivemesh_addon_queued", "serial").await, |it| *it == Some(1.))
            })
            .await;
            blocker.abort();
        }
    );

    let spans = trace(&front).await;
    assert_eq!(kinds(&spans), ["request", "hop", "addon", "queue"]);
    assert!(spans.windows(2).all(|pair| pair[1]["parent"] == pair[0]["id"]), "{spans:#?}");
    assert_eq!(spans[0]["attributes"]["error.message"], "serial timed out: its `timeout` is 6s");
    assert!(!json!(spans).to_string().contains("s3cret"));
    assert!(
        spans_in(&host, "activity").await.iter().any(|call| call["trace"] == TRACE && call["slow"] == true)
    );
    front.logs(TRACE).await;
    let lines: Vec<Value> = front.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["trace_id"] == TRACE).unwrap();
    assert_eq!([&line["level"], &line["addon"]], ["warn", "serial"]);
}

#[tokio::test]
async fn a_call_that_is_sent_again_after_a_crash_shows_each_try() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let nodes = ["a", "b"].map(|name| {
        world.give(name, Probe::process("probe", &[]).config("idempotent", ["tool"]));
        world.node(name, &[&etcd.flag()])
    });
    nodes[0].sees_ready("probe", 2).await;
    traced(&nodes[0], "tool", json!({"act": "exit"})).await.ok();
    let spans = trace(&nodes[0]).await;
    assert_eq!(kinds(&spans), ["request", "addon", "hop", "addon"]);
    assert_eq!(
        [&spans[1]["attributes"]["error.type"], &spans[2]["attributes"]["hivemesh.retry"]],
        ["-32603", "1"]
    );
}

#[tokio::test]
async fn a_call_to_an_addon_that_is_starting_shows_one_wait() {
    let world = World::default();
    world.give("a", Probe::linked("late", &["tool"]).with("overrides", ["tool"]).config("start-ms", 14_000));
    let node = world.node("a", &[]);
    node.logs("0 of 1 addons are ready; waiting for late").await;
    traced(&node, "tool", json!({})).await.unwrap();
    assert_eq!(kinds(&trace(&node).await), ["request", "wait", "addon"]);
}
