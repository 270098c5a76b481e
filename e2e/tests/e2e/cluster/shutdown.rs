//! Nodes that stop, and what they leave behind.

use rustix::process::Signal;

use super::*;

#[tokio::test]
async fn sigterm_turns_readiness_off_drains_stops_in_reverse_order_and_gives_up_the_lease() {
    let world = World::default();
    world.give("a", Probe::process("m", &[]));
    world.give("a", Probe::linked("z", &[]).needs(&["m"]));
    world.give("a", Probe::process("b", &["work"]).needs(&["z"]));
    let etcd = Etcd::start(&world, 1).await;
    let mut node = world.node("a", &[&etcd.flag(), "--drain-delay=3s", "--lease=10m"]);
    node.sees("b", "ready").await;
    let mcp = node.ready().await.mcp();
    let stop = async {
        world.notes("call b slow").await;
        node.signal(Signal::TERM);
        eventually("it is not ready", async || {
            such_that(node.probe("readyz").await, |status| *status == Some(503))
        })
        .await;
        assert_eq!(mcp.who("work").await.unwrap(), "b");
        assert!(node.exited().await.success());
    };
    let (slow, ()) = tokio::join!(mcp.call("work", json!({"ms": 4000, "token": "slow"})), stop);
    assert_eq!(slow.unwrap()["label"], "b");
    assert_eq!(lifecycle(&world)[6..], ["stop b", "stop z", "stop m"]);
    let keys = etcd.control(&world, "get --prefix --keys-only /hivemesh/").await;
    let kinds: Vec<_> = keys.text().split_whitespace().map(|key| key.split('/').nth(3).unwrap()).collect();
    assert_eq!(kinds.iter().filter(|kind| **kind == "addons").count(), 3);
    assert!(kinds.iter().all(|kind| ["addons", "definitions", "mesh"].contains(kind)), "{kinds:?}");
}

#[tokio::test]
async fn a_call_that_outlasts_the_drain_timeout_does_not_hold_the_node() {
    let world = World::default();
    world.give("a", Probe::process("stuck", &["work"]));
    let mut node = world.node("a", &["--drain-timeout=200ms"]);
    let mcp = node.ready().await.mcp();
    let stop = async {
        world.notes("call stuck t").await;
        node.stop().await
    };
    let (outcome, status) = tokio::join!(mcp.call("work", json!({"act": "hang", "token": "t"})), stop);
    assert!(outcome.is_err() && status.success());
    assert!(world.journal().contains(&"stop stuck".to_owned()));
}

#[tokio::test]
async fn a_node_with_hundreds_of_addons_keeps_their_places_when_it_restarts_after_a_crash() {
    let world = World::default();
    // They never start, and so cost little.
    for number in 0..200 {
        world.give("a", Probe::linked(&format!("n{number}"), &[]).needs(&["absent"]));
    }
    let etcd = Etcd::start(&world, 1).await;
    let coordinator = world.node("coordinator", &[&etcd.flag()]);
    coordinator.ready().await;
    let mut node = world.node("a", &[&etcd.flag(), "--roles=host", "--lease=10m"]);
    let records = async || etcd.control(&world, "get --prefix /hivemesh/default/addons/").await.stdout;
    let node_entry = async || etcd.control(&world, "get /hivemesh/default/nodes/a").await.stdout;
    eventually("it has read all its files", async || {
        such_that(node_entry().await, |entry| entry.contains("\"any\":false"))
    })
    .await;
    let before = records().await;
    node.start_again();
    node.ready().await;
    assert!(records().await == before, "{}", coordinator.log());
}
