//! A call runs once. It is sent again only if it cannot have run, or if running twice does no harm.

use std::time::Duration;

use base64::prelude::*;
use tokio::time::timeout;

use super::upstream::{Answer, Upstream};
use super::*;
use crate::existing::clients as external;
use crate::protocol::LEGACY;
use crate::protocol::wire::{Session, request};

#[tokio::test]
async fn an_error_that_only_looks_like_a_lost_session_is_the_calls_answer() {
    for status in [400, 404] {
        let world = World::default();
        let upstream = Upstream::start(&world, move |server, request| {
            if request.message["params"]["name"] != "write" {
                return server.answer(request);
            }
            let error = json!({"code": -32000, "message": "that training session is fully booked"});
            Answer { status: Some(status), ..request.error(error) }
        })
        .await;
        let guarded = Guarded::start(&world, upstream.bridge().with("timeout", "10s"), &[]).await;
        let session = guarded.alice.call("read", json!({})).await.unwrap();
        let error = guarded.alice.call("write", json!({})).await.unwrap_err();
        assert_eq!(upstream.count("tools/call"), 2, "HTTP {status}");
        assert!(error.to_string().contains("fully booked"), "{error}");
        assert_eq!(guarded.alice.call("read", json!({})).await.unwrap(), session);
    }
}

/// A server that answers an unknown session with `status`, and a node whose session it has just lost.
async fn after_losing_the_session(world: &World, status: u16) -> (Upstream, Node) {
    let upstream = Upstream::start(world, move |server, request| {
        if server.has_lost(request) { Answer::status(status) } else { server.answer(request) }
    })
    .await;
    // A health check would find the loss before a call does.
    let node = serving(world, upstream.bridge().with("health-interval", "1h")).await;
    upstream.server().sessions.clear();
    (upstream, node)
}

#[tokio::test]
async fn the_first_call_after_a_lost_session_succeeds_on_a_new_one() {
    for status in [404, 400, 401, 422] {
        let world = World::default();
        let (_upstream, node) = after_losing_the_session(&world, status).await;
        let outcome = node.mcp().call("write", json!({})).await;
        assert_eq!(outcome.as_ref().map(text_of), Ok("2"), "HTTP {status}");
    }
}

#[tokio::test]
async fn a_session_that_is_lost_with_a_500_is_replaced_and_only_an_idempotent_call_is_resent() {
    let world = World::default();
    let (upstream, node) = after_losing_the_session(&world, 500).await;
    node.mcp().call("write", json!({})).await.unwrap_err();
    assert_eq!(upstream.count("tools/call"), 1);
    assert_eq!(text_of(&node.mcp().call("write", json!({})).await.unwrap()), "2");

    upstream.server().sessions.clear();
    assert_eq!(text_of(&node.mcp().call("read", json!({})).await.unwrap()), "3");
}

#[tokio::test]
async fn a_server_that_drops_its_session_on_every_call_gets_a_call_at_most_twice() {
    let world = World::default();
    let upstream = Upstream::start(&world, |server, request| {
        if request.method() == "tools/call" {
            server.sessions.remove(request.session().unwrap());
        }
        server.answer(request)
    })
    .await;
    let guarded = Guarded::start(&world, upstream.bridge().with("timeout", "10s"), &[]).await;
    guarded.alice.call("write", json!({})).await.unwrap_err();
    let calls = upstream.count("tools/call");
    assert!((1..=2).contains(&calls), "the call arrived {calls} times");
}

#[tokio::test]
async fn an_addon_cannot_have_its_call_repeated_by_claiming_that_it_never_arrived() {
    for addon in faulty_addons() {
        let world = World::default();
        world.give("node", probe());
        let node = serving(&world, addon.with("timeout", "10s")).await;
        for tool in ["claim_refused", "claim_early"] {
            let error = node.mcp().call(tool, json!({})).await.unwrap_err();
            assert_eq!(mock::count(&world, &format!("call probe {tool}")), 1, "{tool}");
            assert!(error.to_string().contains("the work has failed"), "{error}");
        }
    }
}

/// Whether `word` is in `text`, or in any part of it that is base64, however many times over.
fn reveals(text: &str, word: &str) -> bool {
    let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/-_".contains(c));
    let mut decoded = parts.filter(|part| part.len() > word.len()).filter_map(|part| {
        BASE64_URL_SAFE_NO_PAD.decode(part).or_else(|_| BASE64_STANDARD_NO_PAD.decode(part)).ok()
    });
    text.contains(word) || decoded.any(|bytes| reveals(&String::from_utf8_lossy(&bytes), word))
}

#[tokio::test]
async fn a_nested_call_before_a_question_runs_once_and_the_client_cannot_read_its_result() {
    const LABEL: &str = "confidential";
    for addon in faulty_addons() {
        let world = World::default();
        world.give("node", probe().config("label", LABEL));
        let node = serving(&world, addon).await;
        let params = call_with(json!({"elicitation": {}}), "work_then_ask", json!({}));
        let asked = node.mcp().request("tools/call", params.clone()).await.unwrap();
        assert!(!reveals(asked["requestState"].as_str().unwrap(), LABEL), "{asked}");

        let answer = json!({"action": "accept", "content": {"name": "Ada"}});
        let result = node.mcp().request("tools/call", answering(&params, &asked, answer)).await.unwrap();
        assert_eq!(result["structuredContent"]["name"], "Ada");
        assert_eq!(result["structuredContent"]["work"]["label"], LABEL);
        assert_eq!(mock::count(&world, &format!("call {LABEL} work_then_ask")), 1);
    }
}

#[tokio::test]
async fn calls_that_are_cancelled_while_a_server_is_not_reading_never_run() {
    let world = World::default();
    let node = serving(&world, stdio_server(&["synchronous"])).await;
    let (client, session) = (node.mcp(), Session::open(&node, LEGACY).await);
    let held = send(client.prepare("tools/call", json!({"name": "hold"})));
    world.notes("call hold").await;
    // It is larger than a pipe holds.
    let arguments = json!({"token": "queued", "seconds": 0, "padding": "x".repeat(100 << 10)});
    for id in 0..4 {
        let mut call = send(
            session.post(&node, request(id, "tools/call", json!({"name": "work", "arguments": arguments}))),
        );
        let cancel =
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
        // Nothing shows when the call has arrived, and a cancellation that overtakes it has no effect.
        eventually("the call is cancelled", async || {
            let ended = timeout(Duration::from_millis(200), &mut call).await;
            session.tell(&node, cancel.clone()).await;
            ended.map(drop)
        })
        .await;
    }
    release(&world);
    held.await.unwrap().unwrap();
    // The server reads in order, so by this answer it has read all that was sent.
    client.call("mirror", json!({"text": "last"})).await.unwrap();
    let ran = mock::count(&world, "call queued");
    assert!(ran <= 1, "{ran} ran, and only one was being written");
}

#[tokio::test]
async fn only_an_idempotent_call_is_tried_again_when_an_http_server_hangs_up() {
    let world = World::default();
    let upstream =
        Upstream::start(&world, |server, request| match (request.method(), server.count("tools/call")) {
            ("tools/call", 1 | 3) => Answer::hang_up(),
            _ => server.answer(request),
        })
        .await;
    let node = serving(&world, upstream.bridge()).await;
    node.mcp().call("read", json!({})).await.unwrap();
    assert_eq!(upstream.count("tools/call"), 2);
    node.mcp().call("write", json!({})).await.unwrap_err();
    assert_eq!(upstream.count("tools/call"), 3);
}

#[tokio::test]
async fn only_an_idempotent_call_is_tried_again_when_a_stdio_server_exits() {
    let world = World::default();
    let tool = json!({"name": "exit_idempotent", "inputSchema": {"type": "object"}, "annotations": {"idempotentHint": true}});
    let node = serving(&world, stdio_server(&[]).with("env", json!({"TOOLS": tool.to_string()}))).await;
    assert_eq!(text_of(&node.mcp().call("exit_idempotent", json!({})).await.unwrap()), "done");
    assert_eq!(mock::count(&world, "call exit_idempotent"), 2);
    node.mcp().call("exit", json!({})).await.unwrap_err();
    assert_eq!(mock::count(&world, "call exit"), 1);
}

#[tokio::test]
async fn only_a_get_is_tried_again_when_an_external_tools_connection_breaks() {
    let world = World::default();
    let upstream = Upstream::start(&world, |server, request| match server.count(request.method()) {
        1 => Answer::hang_up(),
        _ => Answer::json(&json!({"page": 1})),
    })
    .await;
    let tool = |method: &str| {
        format!(
            "[[tools]]\nname = '{method}'\nhttp = {{ method = '{method}', url = '{}/page' }}\n",
            upstream.origin
        )
    };
    let node = external::serving(&world, &(tool("GET") + &tool("POST"))).await;
    assert_eq!(node.mcp().call("GET", json!({})).await.unwrap(), json!({"page": 1}));
    let outcome = node.mcp().call("POST", json!({})).await;
    assert_eq!((upstream.count("GET"), upstream.count("POST")), (2, 1), "{outcome:?}");
}
