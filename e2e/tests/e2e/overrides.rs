//! Last write wins, on every front and through every restart.

use hivemesh_e2e::harness::*;
use serde_json::json;

async fn assert_owner(node: &Node, owner: &str, shadows: &[&str]) {
    assert_eq!(node.mcp().who("search").await.unwrap(), owner);
    let tools = node.report("tools").await;
    let entry = tools["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "search").unwrap();
    assert_eq!((&entry["addon"], &entry["shadows"]), (&json!(owner), &json!(shadows)));
}

async fn assert_refused(node: &Node, cause: &str) {
    let error = node.mcp().who("search").await.unwrap_err();
    assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
}

#[tokio::test]
async fn an_override_from_another_node_holds_on_every_front_and_through_restarts() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    world.give("a", Probe::linked("older", &["search"]));
    world.give("b", Probe::process("newer", &["search"]));
    let mut a = world.node("a", &[&etcd.flag()]);
    a.ready().await;
    let mut b = world.node("b", &[&etcd.flag()]);
    let front = world.node("front", &[&etcd.flag(), "--roles=front"]);
    front.logs("newer overrides the tool \"search\" of older").await;

    for step in 0..4 {
        for node in [&a, &b, &front] {
            node.sees("newer", "ready").await;
            assert_owner(node, "newer", &["older"]).await;
        }
        match step {
            0 => a.restart().await,
            1 => {
                b.stop().await;
                front.sees("newer", "down").await;
                assert_refused(&front, "newer is down").await;
                b.start_again();
            }
            _ => a.start_again(),
        }
    }
}

#[tokio::test]
async fn an_override_holds_through_a_restart_on_the_embedded_registry() {
    let world = World::default();
    world.give("a", Probe::linked("z-older", &["search"]));
    let mut node = world.node("a", &[]);
    node.ready().await;
    node.stop().await;
    // If both were found at the same start, this one would be first in load order.
    let newer = world.give("a", Probe::linked("a-newer", &["search"]));
    for _ in 0..2 {
        node.start_again();
        assert_owner(node.ready().await, "a-newer", &["z-older"]).await;
    }
    node.stop().await;
    std::fs::remove_file(newer).unwrap();
    node.start_again();
    assert_owner(node.ready().await, "z-older", &[]).await;
}

#[tokio::test]
async fn a_guard_that_has_never_started_keeps_clients_from_the_tool_that_it_guards() {
    let world = World::default();
    let obstacle = world.write("obstacle", "");
    world.give("a", Probe::linked("base", &["search"]));
    let guard = Probe::linked("guard", &["search"]).needs(&["base"]).with("overrides", ["search"]);
    let guard = world.give("a", guard.config("broken-by", "{world}/obstacle"));
    let mut node = world.node("a", &[]);
    assert_refused(node.ready().await, "it is broken").await;
    assert_eq!(node.mcp().tools().await, ["mesh_health"]);

    std::fs::remove_file(obstacle).unwrap();
    node.sees("guard", "ready").await;
    assert_owner(&node, "guard", &["base"]).await;

    // An invalid manifest does not count as deleted, even on a node that never read a valid version of it.
    node.stop().await;
    std::fs::write(guard, "id = ").unwrap();
    node.start_again();
    node.ready().await;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_refused(&node, "guard.toml is invalid").await;
}

#[tokio::test]
async fn an_addon_can_override_the_built_in_tool() {
    let world = World::default();
    world.give("a", Probe::linked("mine", &["mesh_health"]));
    assert_eq!(world.node("a", &[]).ready().await.mcp().who("mesh_health").await.unwrap(), "mine");
}

#[tokio::test]
async fn an_edit_that_fails_to_start_takes_no_name() {
    let world = World::default();
    world.write("obstacle", "");
    world.give("a", Probe::linked("base", &["search"]));
    world.give("a", Probe::linked("guard", &["other"]));
    let node = world.node("a", &[]);
    node.ready().await;
    let edit = Probe::linked("guard", &["search"]).with("overrides", ["search"]);
    world.give("a", edit.config("broken-by", "{world}/obstacle"));
    node.sees("guard", "degraded").await;
    assert_owner(&node, "base", &[]).await;
}

#[tokio::test]
async fn a_deleted_override_gives_its_names_back_while_its_last_call_runs() {
    let world = World::default();
    world.give("a", Probe::linked("base", &["search"]));
    let guard = world.give("a", Probe::linked("guard", &["search"]));
    let node = world.node("a", &[]);
    let mcp = node.ready().await.mcp();
    let handover = async {
        eventually("it runs", async || {
            such_that(world.journal(), |all| all.contains(&"call guard t".into()))
        })
        .await;
        std::fs::remove_file(guard).unwrap();
        eventually("base answers", async || {
            such_that(mcp.who("search").await, |owner| owner.as_deref() == Ok("base"))
        })
        .await
    };
    tokio::select! {
        outcome = mcp.call("search", json!({"act": "hang", "token": "t"})) => panic!("{outcome:?}"),
        _ = handover => {}
    }
}
