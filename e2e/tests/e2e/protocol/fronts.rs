//! No stickiness: any request of a client may reach any front.

use hivemesh_e2e::harness::*;
use reqwest::Method;
use serde_json::json;

use super::mock::{self, NOTE, notes, work};
use super::wire::{Session, request, text_of};
use super::{LEGACY, two_fronts};

#[tokio::test]
async fn an_answer_and_a_cancellation_find_their_call_from_another_front() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let [a, b] = two_fronts(&world, &etcd, mock::stdio("mock", &[])).await;
    let session = Session::open(&b, LEGACY).await;
    let other = Session::open(&b, LEGACY).await;
    let mut call = session.call(&a, json!({"name": "ask", "arguments": {"token": "?"}})).await;
    let question = call.next().await;
    let answer = json!({"action": "accept", "content": {}});
    other.answer(&b, &question, &json!({"action": "decline"})).await;
    session.answer(&b, &question, &answer).await;
    assert_eq!(call.next().await["result"]["structuredContent"], answer);

    let _calls = (session.call(&a, work("mine", 300.0)).await, other.call(&a, work("theirs", 300.0)).await);
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    session.tell(&b, cancel).await;
    notes(&world, "cancelled mine", 1).await;
    assert_eq!(mock::count(&world, "cancelled theirs"), 0);

    other.bodiless(&b, Method::DELETE).send().await.unwrap().error_for_status().unwrap();
    notes(&world, "cancelled theirs", 1).await;
    assert_eq!(other.post(&a, request(2, "ping", json!({}))).send().await.unwrap().status(), 404);
}

#[tokio::test]
async fn a_modern_clients_answer_resumes_a_parked_call_from_another_front_and_only_once() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let [a, b] = two_fronts(&world, &etcd, mock::stdio("mock", &[])).await;
    let capabilities = json!({"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}});
    let mut params = json!({"name": "ask", "arguments": {"token": "?"}, "_meta": capabilities});
    let asked = b.mcp().request("tools/call", params.clone()).await.unwrap();
    let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    params["inputResponses"] = json!({key: {"action": "cancel"}});
    params["requestState"] = asked["requestState"].clone();
    let result = a.mcp().request("tools/call", params.clone()).await.unwrap();
    assert_eq!(result["structuredContent"], json!({"action": "cancel"}));
    assert_eq!(a.mcp().request("tools/call", params).await.unwrap_err()["code"], -32602);
}

#[tokio::test]
async fn a_session_with_its_log_level_and_subscriptions_holds_on_every_front_and_after_a_restart() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let [mut a, b] = two_fronts(&world, &etcd, mock::stdio("mock", &[])).await;
    let session = Session::open(&a, LEGACY).await;
    session.request(&b, "logging/setLevel", json!({"level": "error"})).await.unwrap();
    session.request(&b, "resources/subscribe", json!({"uri": NOTE})).await.unwrap();
    for run in 1..=2 {
        let mut call = session.call(&a, json!({"name": "log"})).await;
        assert_eq!(call.next().await["params"]["level"], "error");
        assert_eq!(text_of(&call.next().await["result"]), "done");

        let mut stream = session.listen(&a).await;
        notes(&world, "subscribe", run).await;
        b.mcp().call("update", json!({})).await.unwrap();
        assert_eq!(stream.next().await["params"]["uri"], NOTE);
        a.restart().await;
        notes(&world, "unsubscribe", run).await;
    }
}
