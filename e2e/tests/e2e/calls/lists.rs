//! Lists follow a server that sends no notification, at a bounded rate.

use std::time::Instant;

use super::upstream::{Answer, Server, Upstream};
use super::*;
use crate::protocol::wire::{Session, request};
use crate::protocol::{LEGACY, MODERN, two_fronts};

const NEW_TOOL: &str = "varnish";

async fn lists_the_new_tool(node: &Node) -> Result<Vec<String>, Vec<String>> {
    such_that(node.mcp().tools().await, |tools| tools.iter().any(|tool| tool == NEW_TOOL))
}

async fn call_the_new_tool(upstream: &Upstream, front: &Node) {
    upstream.server().more_tools.push(NEW_TOOL);
    eventually("the new tool answers", async || front.mcp().call(NEW_TOOL, json!({})).await).await;
}

#[tokio::test]
async fn a_server_is_listed_again_when_a_client_initializes() {
    let world = World::default();
    let upstream = Upstream::start(&world, Server::answer).await;
    let node = serving(&world, upstream.bridge()).await;
    upstream.server().more_tools.push(NEW_TOOL);
    eventually("a new client sees the new tool", async || {
        Session::open(&node, LEGACY).await;
        lists_the_new_tool(&node).await
    })
    .await;
}

#[tokio::test]
async fn a_server_is_listed_again_when_a_client_names_an_unknown_tool() {
    let world = World::default();
    let upstream = Upstream::start(&world, Server::answer).await;
    let node = serving(&world, upstream.bridge()).await;
    call_the_new_tool(&upstream, &node).await;
}

#[tokio::test]
async fn a_server_is_listed_again_when_a_client_of_another_node_names_an_unknown_tool() {
    let world = World::default();
    let (etcd, upstream) = (Etcd::start(&world, 1).await, Upstream::start(&world, Server::answer).await);
    let [front, _host] = two_fronts(&world, &etcd, upstream.bridge()).await;
    call_the_new_tool(&upstream, &front).await;
}

#[tokio::test]
async fn many_calls_of_unknown_tools_cause_only_a_few_lists() {
    let world = World::default();
    let upstream = Upstream::start(&world, Server::answer).await;
    let node = serving(&world, upstream.bridge()).await;
    let (client, began, before) = (node.mcp(), Instant::now(), upstream.count("tools/list"));
    for number in 0..200 {
        client.call(&format!("unknown_{number}"), json!({})).await.unwrap_err();
    }
    call_the_new_tool(&upstream, &node).await;
    let (lists, seconds) = (upstream.count("tools/list") - before, began.elapsed().as_secs());
    assert!(lists as u64 <= 3 + seconds, "{lists} lists in {seconds} s");
}

#[tokio::test]
async fn a_modern_server_is_listed_again_after_its_ttl_but_at_most_every_two_seconds() {
    let world = World::default();
    let upstream = Upstream::start(&world, |server, request| match request.method() {
        "server/discover" => {
            request.result(json!({"supportedVersions": [MODERN], "capabilities": {"tools": {}}}))
        }
        "tools/list" => {
            request.result(json!({"resultType": "complete", "tools": server.tools(), "ttlMs": 50}))
        }
        _ => Answer {
            status: Some(404),
            ..request.error(json!({"code": -32601, "message": "Method not found"}))
        },
    })
    .await;
    let began = Instant::now();
    let node = serving(&world, upstream.bridge()).await;
    upstream.server().more_tools.push(NEW_TOOL);
    upstream.receives("tools/list", upstream.count("tools/list") + 3).await;
    let (lists, seconds) = (upstream.count("tools/list"), began.elapsed().as_secs());
    assert!(lists as u64 <= 2 + seconds / 2, "{lists} lists in {seconds} s");
    eventually("the new tool is listed", async || lists_the_new_tool(&node).await).await;
}

#[tokio::test]
async fn tools_and_prompts_are_listed_though_a_server_leaves_them_out_of_its_capabilities() {
    let world = World::default();
    let upstream = Upstream::start(&world, |server, request| match request.method() {
        "initialize" => server.open_session(request, json!({})),
        _ => server.answer(request),
    })
    .await;
    let node = serving(&world, upstream.bridge()).await;
    assert_eq!(node.mcp().tools().await, ["mesh_health", "read", "write"]);
    assert_eq!(
        node.mcp().request("prompts/list", json!({})).await.unwrap()["prompts"][0]["name"],
        "greeting"
    );
}

#[tokio::test]
async fn a_tool_whose_description_has_a_lone_surrogate_is_listed() {
    let world = World::default();
    let tool = r#"{"name":"described","description":"Party \ud83c","inputSchema":{"type":"object"}}"#;
    let node = serving(&world, stdio_server(&[]).with("env", json!({"TOOLS": tool}))).await;
    let list = body_of(node.mcp().post(request(1, "tools/list", json!({})))).await;
    assert!(list.contains("described") && list.contains("Party"), "{list}");
}
