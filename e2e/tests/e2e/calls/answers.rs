//! A call always ends in an answer, and the audit log says what its caller got.

use std::time::Duration;

use super::*;
use crate::existing::clients as external;
use crate::protocol::LEGACY;
use crate::protocol::wire::{Session, initialize, request};
use crate::security::audited;

const PRIVATE: &str = "for-the-caller-only";

/// The outcome of one call of the stdio mock. Fails if [`PRIVATE`] gets into the node's log.
async fn unlogged_outcome(tool: &str, arguments: Value) -> Outcome {
    let world = World::default();
    let mut node = serving(&world, stdio_server(&[]).with("timeout", "10s")).await;
    let outcome = node.mcp().call(tool, arguments).await;
    node.stop().await;
    assert!(!node.log().contains(PRIVATE), "the result is in the log, and the caller got {outcome:?}");
    outcome
}

#[tokio::test]
async fn an_answer_with_invalid_utf8_is_delivered_with_a_replacement_character() {
    let result = unlogged_outcome("latin1", json!({"text": PRIVATE})).await.unwrap();
    assert_eq!(text_of(&result), format!("{PRIVATE} caf\u{fffd}"));
}

#[tokio::test]
async fn an_answer_with_nan_is_an_error_and_not_a_timeout() {
    let member = format!(r#""result":{{"content":[],"structuredContent":{{"{PRIVATE}":NaN}}}}"#);
    let error = unlogged_outcome("say", json!({"member": member})).await.unwrap_err();
    assert!(error["code"].is_i64() && !error.to_string().contains("timed out"), "{error}");
}

#[tokio::test]
async fn an_answer_after_other_text_on_its_line_is_delivered() {
    let result = unlogged_outcome("glued", json!({"text": PRIVATE})).await.unwrap();
    assert_eq!(text_of(&result), PRIVATE);
}

#[tokio::test]
async fn an_error_message_with_a_lone_surrogate_keeps_its_text() {
    let world = World::default();
    let node = serving(&world, stdio_server(&[])).await;
    let member = r#""error":{"code":-7,"message":"no note called Party \ud83c"}"#;
    let body = transcript(&node.mcp(), "say", json!({"member": member})).await;
    assert!(body.contains("no note called Party"), "{body}");
}

/// Ends the process whose id is in the journal, which no process group of the node's holds.
struct Daemon<'a>(&'a World);

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        if let Some(process) = self.0.journal().first() {
            kill(process);
        }
    }
}

#[tokio::test]
async fn a_command_is_answered_when_it_exits_though_a_daemon_holds_its_output() {
    const SCRIPT: &str = "import pathlib, subprocess\n\
        daemon = subprocess.Popen(['sleep', '300'], start_new_session=True)\n\
        pathlib.Path('../journal').write_text(str(daemon.pid))\n\
        print('started')";
    let world = World::default();
    let _daemon = Daemon(&world);
    world.write("node/start.py", SCRIPT);
    let keys = "timeout = '10s'\n[[tools]]\nname = 'start'\nrun = ['python3', 'start.py']";
    let node = external::serving(&world, keys).await;
    assert_eq!(text_of(&node.mcp().call("start", json!({})).await.unwrap()).trim_end(), "started");
}

const SHORT_DRAIN: &[&str] = &["--drain-timeout=100ms"];

/// Edits a manifest, and returns once the node has seen the edit and [`SHORT_DRAIN`] is long over.
async fn edit(world: &World, node: &Node, addon: Manifest) {
    world.give("node", addon.with("env", json!({"EDITED": "1"})));
    // The node reads the whole folder, so it has read the edit when it has read a later file.
    world.give("node", probe());
    node.sees("probe", "ready").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
}

#[tokio::test]
async fn an_edit_of_a_capped_addon_lets_a_call_finish_within_its_timeout() {
    let world = World::default();
    let addon = stdio_server(&[]).with("instances", 1);
    let node = serving_with(&world, addon.clone(), SHORT_DRAIN).await;
    let call = send(node.mcp().prepare("tools/call", json!({"name": "hold"})));
    world.notes("call hold").await;
    edit(&world, &node, addon).await;
    release(&world);
    assert_eq!(text_of(&call.await.unwrap().unwrap()), "done");
    mock::notes(&world, "initialize", 2).await;
}

#[tokio::test]
async fn a_question_can_still_be_answered_after_an_edit() {
    for addon in [stdio_server(&[]), stdio_server(&[]).with("instances", 1)] {
        let world = World::default();
        let node = serving_with(&world, addon.clone(), SHORT_DRAIN).await;
        let params = call_with(json!({"elicitation": {}}), "ask", json!({"token": "Sure?"}));
        let asked = node.mcp().request("tools/call", params.clone()).await.unwrap();
        edit(&world, &node, addon).await;
        let answer = json!({"action": "accept", "content": {}});
        let result = node.mcp().request("tools/call", answering(&params, &asked, answer.clone())).await;
        assert_eq!(result.unwrap()["structuredContent"], answer);
        mock::notes(&world, "initialize", 2).await;
    }
}

#[tokio::test]
async fn a_handshake_is_answered_while_an_addon_is_still_starting() {
    let world = World::default();
    world.give("node", probe().config("start-ms", 600_000));
    let node = world.node("node", &[]);
    world.notes("start probe").await;
    eventually("the node listens", async || node.probe("healthz").await.ok_or(())).await;
    Mcp::outcome(node.mcp().post(initialize(LEGACY))).await.unwrap();
    node.mcp().request("server/discover", json!({})).await.unwrap();
    assert_eq!(node.probe("readyz").await, Some(503));
}

/// Stops `node` during a call of each kind to the probe.
async fn assert_stopping_answers_every_call(world: &World, mut node: Node) {
    let session = Session::open(&node, LEGACY).await;
    let hang =
        |token: &str| json!({"name": "whoami", "arguments": {"act": "hang", "token": token, "steps": 1}});
    let mut streaming = hang("streaming");
    streaming["_meta"] = json!({"progressToken": 1});
    let calls = [
        ("modern", send(node.mcp().prepare("tools/call", hang("modern")))),
        ("streaming", send(node.mcp().prepare("tools/call", streaming))),
        ("legacy", send(session.post(&node, request(1, "tools/call", hang("legacy"))))),
    ];
    for (token, _) in &calls {
        world.notes(&format!("call probe {token}")).await;
    }
    node.signal(Signal::TERM);
    for (token, call) in calls {
        let error = call.await.unwrap().unwrap_err();
        assert!(error["code"].is_i64(), "the {token} call got {error}");
    }
}

#[tokio::test]
async fn a_call_that_outlasts_a_stopping_nodes_drain_gets_an_error() {
    let world = World::default();
    let node = serving_with(&world, probe(), SHORT_DRAIN).await;
    assert_stopping_answers_every_call(&world, node).await;
}

#[tokio::test]
async fn a_call_to_another_node_that_outlasts_a_stopping_fronts_drain_gets_an_error() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let _host = serving_with(&world, probe(), &[&etcd.flag()]).await;
    let front = world.node("front", &[SHORT_DRAIN, &[&etcd.flag()]].concat());
    front.ready().await.sees("probe", "ready").await;
    assert_stopping_answers_every_call(&world, front).await;
}

#[tokio::test]
async fn a_result_whose_legacy_client_has_hung_up_is_audited_as_undelivered() {
    let world = World::default();
    let node = serving_with(&world, stdio_server(&[]), &["--audit-log=audit.jsonl"]).await;
    let session = Session::open(&node, LEGACY).await;
    let call = send(session.post(&node, request(2, "tools/call", json!({"name": "hold"}))));
    world.notes("call hold").await;
    call.abort();
    call.await.unwrap_err();
    // Nothing shows when the node has noticed the closed connection.
    tokio::time::sleep(Duration::from_secs(1)).await;
    release(&world);
    assert_eq!(audited(&world, json!({"name": "hold"})).await["outcome"], "undelivered");
}

#[tokio::test]
async fn an_answer_that_does_not_fit_its_batch_is_an_error_for_the_client_and_in_the_audit_log() {
    let world = World::default();
    let flags = ["--audit-log=audit.jsonl", "--max-message=64KiB"];
    let node = serving_with(&world, stdio_server(&["synchronous"]), &flags).await;
    // The mock escapes each of these as six bytes, so the requests fit and only one of the answers does.
    let params = json!({"name": "mirror", "arguments": {"text": "é".repeat(7000)}});
    let batch = json!([request(1, "tools/call", params.clone()), request(2, "tools/call", params)]);
    let answers: Vec<Value> = serde_json::from_str(&body_of(node.mcp().post(batch)).await).unwrap();
    let id_with = |member: &str| answers.iter().find(|it| it.get(member).is_some()).unwrap()["id"].as_u64();
    assert!(matches!([id_with("result"), id_with("error")], [Some(1), Some(2)] | [Some(2), Some(1)]));
    audited(&world, json!({"name": "mirror", "outcome": "ok"})).await;
    audited(&world, json!({"name": "mirror", "outcome": "error"})).await;
}

#[tokio::test]
async fn a_log_line_that_quotes_the_bridges_reply_is_not_a_calls_answer() {
    assert_eq!(text_of(&unlogged_outcome("log_reply", json!({})).await.unwrap()), "done");
}

#[tokio::test]
async fn batches_with_large_answers_do_not_wait_for_each_other() {
    let world = World::default();
    let flags = ["--max-message=1MiB", "--max-buffered=1MiB"];
    let node = serving_with(&world, stdio_server(&[]).with("timeout", "20s"), &flags).await;
    let text = "a".repeat(40_000);
    let params = json!({"name": "mirror", "arguments": {"text": text}});
    let batch: Value = (1..=3).map(|id| request(id, "tools/call", params.clone())).collect();
    let bodies = futures_util::future::join_all((0..4).map(|_| body_of(node.mcp().post(batch.clone()))));
    for body in tokio::time::timeout(PATIENCE, bodies).await.unwrap() {
        let answers: Vec<Value> = serde_json::from_str(&body).unwrap();
        let whole = answers.iter().filter(|answer| answer["result"]["content"][0]["text"] == text);
        assert_eq!(whole.count(), 3);
    }
}
