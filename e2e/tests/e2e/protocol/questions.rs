//! Questions for a client: which it is asked, and what happens while they are open.

use std::process::Stdio;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::wire::{Session, initialize, request};
use super::{LEGACY, linked_fixture, mock, serving};

#[tokio::test]
async fn an_elicitation_reaches_only_a_client_that_has_declared_its_mode() {
    let world = World::default();
    let node = serving(&world, mock::stdio("mock", &[])).await;
    let link = json!({"mode": "url", "url": "https://example.test", "message": "?", "elicitationId": "1"});
    let ask = async |modes: Value| {
        let about = json!({"io.modelcontextprotocol/clientCapabilities": {"elicitation": modes}});
        let params = json!({"name": "ask", "arguments": {"token": "?", "instead": link}, "_meta": about});
        node.mcp().request("tools/call", params).await.unwrap()
    };
    let refused = ask(json!({})).await;
    assert!(refused["structuredContent"]["error"].to_string().contains("elicitation.url"), "{refused}");
    assert_eq!(ask(json!({"url": {}})).await["inputRequests"]["question"]["params"], link);
}

#[tokio::test]
async fn a_question_is_withdrawn_when_its_call_is_cancelled() {
    let world = World::default();
    let node = serving(&world, linked_fixture()).await;
    let session = Session::open(&node, LEGACY).await;
    let mut call = session.call(&node, json!({"name": "test_input_required_result_elicitation"})).await;
    let question = call.next().await;
    let cancel =
        |id| json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
    session.tell(&node, cancel(json!(1))).await;
    assert_eq!(call.next().await, cancel(question["id"].clone()));
    assert_eq!(call.data().await, None);
}

#[tokio::test]
async fn a_stdio_client_can_answer_however_many_of_its_calls_are_waiting() {
    const CALLS: u64 = 700;
    let world = World::default();
    world.give("addons", linked_fixture());
    let mut node =
        tokio::process::Command::from(world.command(binary("fixture"), &["serve", "--stdio", "addons"]));
    node.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut node = node.spawn().unwrap();
    let mut input = node.stdin.take().unwrap();
    let mut output = BufReader::new(node.stdout.take().unwrap()).lines();
    let call = |id| request(id, "tools/call", json!({"name": "test_input_required_result_elicitation"}));
    let mut script = Vec::from_iter([initialize(LEGACY)].into_iter().chain((1..=CALLS).map(call)));
    // First the handshake's result and the questions come back, and then the calls' results.
    for member in ["method", "result"] {
        let text: String = script.iter().map(|message| format!("{message}\n")).collect();
        let read = async {
            let mut answers = Vec::new();
            for _ in &script {
                let message: Value =
                    serde_json::from_str(&output.next_line().await.unwrap().unwrap()).unwrap();
                if message["id"] != 0 {
                    assert!(message.get(member).is_some(), "{message}");
                    answers.push(
                        json!({"jsonrpc": "2.0", "id": message["id"], "result": {"action": "decline"}}),
                    );
                }
            }
            answers
        };
        let round = async { tokio::join!(input.write_all(text.as_bytes()), read).1 };
        script = tokio::time::timeout(PATIENCE, round).await.unwrap();
        assert_eq!(script.len() as u64, CALLS);
    }
}

#[tokio::test]
async fn a_server_that_keeps_its_roots_gets_the_clients_before_a_call_if_the_manifest_allows_it() {
    let world = World::default();
    let first = world.write("first/note", "");
    let note = world.write("second/note", "from the root");
    let files = Manifest::npm_server("files", "filesystem", &[first.parent().unwrap()]);
    let node = serving(&world, files.with("roots", true)).await;
    let read = json!({
        "name": "read_text_file",
        "arguments": {"path": note},
        "inputResponses": {"roots": {"roots": [{"uri": format!("file://{}", world.path("second").display())}]}},
        "_meta": {"io.modelcontextprotocol/clientCapabilities": {"roots": {}}},
    });
    eventually("the server has the roots", async || {
        let result = node.mcp().request("tools/call", read.clone()).await?;
        such_that(result, |result| result["content"][0]["text"] == "from the root")
    })
    .await;
}
