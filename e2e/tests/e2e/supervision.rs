//! An addon that misbehaves harms no other, and comes back by itself.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

/// Returns the error of the call that misbehaved. `restarts` says whether a fresh addon must answer after it.
async fn misbehave(culprit: Manifest, act: &str, restarts: bool) -> String {
    let world = World::default();
    world.give("a", culprit.with("timeout", "2s"));
    world.give("a", Probe::linked("bystander", &["calm"]));
    let node = world.node("a", &[]);
    let mcp = node.ready().await.mcp();
    let instance_id = async |tool| mcp.call(tool, json!({})).await.map(|answer| answer["life"].clone());
    let before = instance_id("wild").await.unwrap();
    let bystander = instance_id("calm").await.unwrap();

    let mut wild = std::pin::pin!(mcp.call("wild", json!({"act": act, "token": "t"})));
    let error: Value = loop {
        tokio::select! {
            outcome = &mut wild => break outcome.unwrap_err(),
            calm = instance_id("calm") => assert_eq!(calm.unwrap(), bystander),
        }
    };
    let is_back = |now: &Result<Value, Value>| now.as_ref().is_ok_and(|now| (*now != before) == restarts);
    eventually("it answers again", async || such_that(instance_id("wild").await, is_back)).await.ok();
    assert_eq!(instance_id("calm").await.unwrap(), bystander);
    let journal = world.journal();
    assert_eq!(
        journal.iter().filter(|line| *line == "call culprit t").count(),
        1,
        "the call is not repeated"
    );
    error["message"].as_str().unwrap().to_owned()
}

fn linked_and_process() -> [Manifest; 2] {
    [Probe::linked("culprit", &["wild"]), Probe::process("culprit", &["wild"])]
}

#[tokio::test]
async fn an_addon_that_panics_is_replaced_by_a_fresh_one() {
    for culprit in linked_and_process() {
        assert!(misbehave(culprit, "panic", true).await.ends_with("it panicked: on request"));
    }
}

#[tokio::test]
async fn an_addon_that_blocks_its_thread_for_good_is_replaced() {
    let error = misbehave(Probe::linked("culprit", &["wild"]), "block", true).await;
    assert_eq!(error, "culprit timed out: its `timeout` is 2s");
}

#[tokio::test]
async fn a_call_that_never_answers_times_out_and_costs_no_restart() {
    for culprit in linked_and_process() {
        assert_eq!(misbehave(culprit, "hang", false).await, "culprit timed out: its `timeout` is 2s");
    }
}

#[tokio::test]
async fn a_process_that_exits_is_started_again() {
    assert!(
        misbehave(Probe::process("culprit", &["wild"]), "exit", true).await.starts_with("culprit failed")
    );
}

#[tokio::test]
async fn an_addon_that_never_finishes_starting_is_down_and_tried_again() {
    let world = World::default();
    world.give("a", Probe::linked("stuck", &[]).config("start-ms", 1_000_000).with("start-timeout", "200ms"));
    world.give("a", Probe::linked("bystander", &["calm"]));
    let node = world.node("a", &[]);
    assert!(
        node.sees("stuck", "down").await["reason"].as_str().unwrap().contains("`start-timeout` of 200ms")
    );
    assert_eq!(node.mcp().who("calm").await.unwrap(), "bystander");
    node.logs("attempt 3").await;
}

#[tokio::test]
async fn a_full_instance_sheds_calls_and_a_client_that_hangs_up_frees_its_place() {
    for addon in linked_and_process() {
        let world = World::default();
        world.give("a", addon.with("concurrency", 1).with("queue", 0));
        let node = world.node("a", &[]);
        let mcp = node.ready().await.mcp();
        let wait_for_journal = async |line: &str| {
            eventually(line, async || such_that(world.journal(), |all| all.iter().any(|entry| entry == line)))
                .await
        };
        tokio::select! {
            outcome = mcp.call("wild", json!({"act": "hang", "token": "t"})) => panic!("{outcome:?}"),
            error = async { wait_for_journal("call culprit t").await; mcp.who("wild").await.unwrap_err() } => {
                assert!(error["message"].as_str().unwrap().contains("is overloaded"), "{error}");
            }
        }
        wait_for_journal("dropped culprit t").await;
        assert_eq!(mcp.who("wild").await.unwrap(), "culprit");
    }
}
