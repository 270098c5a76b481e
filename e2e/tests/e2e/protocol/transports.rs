//! The older transports and revisions, and servers that go away and come back.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::mock::{self, NOTE, notes, work};
use super::wire::{Session, Stream, initialize, request, text_of};
use super::{LEGACY, linked_fixture, serving, two_fronts};

async fn call_mirror(node: &Node) -> Result<(), Value> {
    let result = node.mcp().call("mirror", json!({"text": "hello"})).await?;
    such_that(result, |result| result["content"][0]["text"] == "hello").map(drop)
}

#[tokio::test]
async fn both_http_transports_are_detected_survive_comments_and_reconnect() {
    for transport in ["streamable", "sse"] {
        let world = World::default();
        let (mut server, bridge) = mock::http(&world, transport, &[]).await;
        let node = serving(&world, bridge).await;
        assert_eq!(node.mcp().tools().await.len(), 11);
        call_mirror(&node).await.unwrap();
        let mut call = Stream::open(node.mcp().prepare("tools/call", work("dropped", 300.0))).await;
        assert_eq!(call.next().await["method"], "notifications/progress");
        drop(call);
        notes(&world, "cancelled dropped", 1).await;
        server.start_again();
        eventually("it has reconnected", async || call_mirror(&node).await).await;
    }
}

#[tokio::test]
async fn a_lost_session_is_replaced_with_its_subscriptions_and_no_call_fails() {
    let world = World::default();
    let (_server, bridge) = mock::http(&world, "streamable", &[]).await;
    let node = serving(&world, bridge).await;
    let filter = json!({"notifications": {"resourceSubscriptions": [NOTE]}});
    let _listening = Stream::open(node.mcp().prepare("subscriptions/listen", filter)).await;
    for session in 1..4 {
        notes(&world, "subscribe", session).await;
        node.mcp().call("forget", json!({})).await.unwrap();
        call_mirror(&node).await.unwrap();
        assert_eq!(mock::count(&world, "initialize"), session + 1);
    }
}

#[tokio::test]
async fn a_list_change_is_noticed_even_if_it_is_lost_with_the_servers_stream() {
    let world = World::default();
    let (_server, bridge) = mock::http(&world, "streamable", &["flaky"]).await;
    let node = serving(&world, bridge).await;
    notes(&world, "stream", 1).await;
    node.mcp().call("change", json!({"add": ["added"]})).await.unwrap();
    eventually("it is listed", async || node.mcp().call("added", json!({})).await).await;
}

#[tokio::test]
async fn an_empty_cursor_that_the_server_then_refuses_ends_the_list() {
    let world = World::default();
    let node = serving(&world, mock::stdio("mock", &["blank"])).await;
    assert_eq!(node.mcp().tools().await, ["mesh_health", "mirror", "line", "say"]);
}

#[tokio::test]
async fn an_http_sse_client_may_post_to_a_front_that_does_not_hold_its_stream() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let [a, b] = two_fronts(&world, &etcd, mock::stdio("mock", &[])).await;
    let mut stream = Stream::open(a.mcp().http.get(a.mcp_url()).header("accept", "text/event-stream")).await;
    let endpoint = stream.data().await.unwrap();
    let post = async |front: &Node, message: Value| {
        let response = Mcp::new(format!("{}{endpoint}", front.url)).post(message).send().await;
        assert_eq!(response.unwrap().status(), 202);
    };
    post(&a, initialize("2024-11-05")).await;
    assert_eq!(stream.next().await["result"]["protocolVersion"], "2024-11-05");
    post(&b, request(1, "tools/call", work("left", 300.0))).await;
    assert_eq!(stream.next().await["params"]["message"], "left");
    drop(stream);
    notes(&world, "cancelled left", 1).await;
}

#[tokio::test]
async fn only_revision_2025_03_26_has_batches() {
    let world = World::default();
    let node = serving(&world, linked_fixture()).await;
    let batch = json!([
        request(1, "tools/call", json!({"name": "test_simple_text"})),
        {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"},
        request(2, "nothing", json!({})),
    ]);
    let session = Session::open(&node, "2025-03-26").await;
    let mut answers = Stream::open(session.post(&node, batch.clone())).await.next().await;
    answers.as_array_mut().unwrap().sort_by_key(|answer| answer["id"].as_u64());
    assert_eq!(answers.as_array().unwrap().len(), 2);
    assert!(text_of(&answers[0]["result"]).contains("simple text"));
    assert_eq!(answers[1]["error"]["code"], -32601);
    for revision in ["2024-11-05", "2025-06-18", LEGACY] {
        let refusal = Mcp::outcome(Session::open(&node, revision).await.post(&node, batch.clone())).await;
        assert_eq!(refusal.unwrap_err()["code"], -32600);
    }
}
