//! A node's name, its link to the registry, and which addons are its own when it shares a state folder.

use rustix::process::Signal;

use super::*;

/// A node on the shared state folder.
async fn project(world: &World, name: &str, arguments: &[&str]) -> Node {
    let node = world.node(name, &[&["--state-dir=state"], arguments].concat());
    node.ready().await;
    node
}

async fn assert_shows(node: &Node, order: &[&str], tools: &[&str]) {
    assert_eq!(node.report("status").await["order"], json!(order));
    let mut listed = node.mcp().tools().await;
    listed.retain(|tool| tool != "mesh_health");
    listed.sort();
    assert_eq!(listed, tools);
}

#[tokio::test]
async fn addons_of_other_paths_are_not_shown_and_keep_no_names() {
    let world = World::default();
    world.give("main", Probe::linked("base", &["search"]));
    world.give("extra", Probe::linked("trial", &["search", "try"]).with("overrides", ["search"]));
    let mut both = project(&world, "both", &["main", "extra"]).await;
    wait_for_answer_from(&both, "search", "trial").await;
    both.stop().await;

    let node = project(&world, "node", &["main"]).await;
    wait_for_answer_from(&node, "search", "base").await;
    assert_shows(&node, &["base"], &["search"]).await;
    world.hivemesh(&["status", "--wait", "--url", &node.url]).await.text();
    assert!(!node.log().contains("trial"), "{}", node.log());
}

#[tokio::test]
async fn load_order_and_promotions_survive_a_change_of_paths_or_group() {
    let world = World::default();
    world.give("one", Probe::linked("z", &["search"]));
    world.give("two", Probe::linked("a", &["search"]));
    let mut node = project(&world, "node", &["one", "two"]).await;
    for (folder, id) in [("two", "m"), ("one", "b")] {
        world.give(folder, Probe::linked(id, &["search"]));
        node.sees(id, "ready").await;
    }
    world.hivemesh(&["promote", "a", "--url", &node.url]).await.text();
    node.stop().await;

    let all = ["z", "m", "b", "a"];
    for (arguments, order) in [
        (&["one"][..], &["z", "b"][..]),
        (&["two", "one"], &all),
        (&["one", "--group=renamed"], &["z", "b"]),
        (&["two", "--group=other"], &["m", "a"]),
        (&["one", "two", "--group=renamed"], &all),
    ] {
        let mut node = project(&world, "node", arguments).await;
        wait_for_answer_from(&node, "search", order.last().unwrap()).await;
        assert_shows(&node, order, &["search"]).await;
        node.stop().await;
    }
}

#[tokio::test]
async fn projects_that_run_at_once_see_only_their_own_addons_even_under_the_same_id() {
    let world = World::default();
    world.give("one", Probe::linked("files", &["read"]));
    world.give("one", Probe::linked("shared", &["first"]).needs(&["files"]));
    world.give("two", Probe::linked("mail", &["send"]));
    world.give("two", Probe::linked("shared", &["second"]).needs(&["mail"]).with("overrides", ["read"]));
    let one = project(&world, "one", &[]).await;
    one.sees("shared", "ready").await;
    let two = project(&world, "two", &[]).await;
    two.sees("shared", "ready").await;

    // With each write, a node takes in what the other has stored.
    for id in ["x", "y"] {
        for (name, node) in [("one", &one), ("two", &two)] {
            world.give(name, Probe::linked(id, &[]));
            under_load(&one, "read", node.sees(id, "ready")).await;
        }
    }
    assert_shows(&one, &["files", "shared", "x", "y"], &["first", "read"]).await;
    assert_shows(&two, &["mail", "shared", "x", "y"], &["second", "send"]).await;
    assert_eq!(one.addon("shared").await["dependencies"], json!(["files"]));
    assert_eq!(two.addon("shared").await["dependencies"], json!(["mail"]));
    assert!(!one.log().contains("overrides"), "{}", one.log());
}

/// A front, and a node named `host` whose addon answers `get`.
async fn front_and_host(world: &World, host_flags: &[&str]) -> (Etcd, Node, Node) {
    let (etcd, [front]) = mesh(world, ["front"]).await;
    world.give("host", Probe::linked("web", &["get"]));
    let host = world.node("host", &[&[&*etcd.flag()], host_flags].concat());
    wait_for_answer_from(&front, "get", "web").await;
    (etcd, front, host)
}

/// Waits until `host` is ready, and an instance other than `old` answers through `front`.
async fn wait_for_takeover(front: &Node, host: &Node, old: &Value) {
    host.ready().await;
    let mcp = front.mcp();
    let is_new = |outcome: &Result<Value, Value>| outcome.as_ref().is_ok_and(|answer| answer["life"] != *old);
    eventually("the new node answers", async || such_that(mcp.call("get", json!({})).await, is_new))
        .await
        .ok();
}

#[tokio::test]
async fn a_node_with_the_name_of_a_live_one_exits_and_changes_nothing() {
    let world = World::default();
    // A long lease, so that a busy machine does not free the name.
    let (etcd, front, host) = front_and_host(&world, &["--lease=60s"]).await;
    let before = instance_id(&front, "get").await;
    world.give("other", Probe::linked("other", &["get"]));
    let mut second = world.node("host", &[&etcd.flag(), "other"]);
    assert_eq!(under_load(&front, "get", second.exited()).await.code(), Some(1));
    second.logs("a node named host is running: give each its own --name").await;

    assert_eq!(instance_id(&front, "get").await, before);
    assert_eq!(front.report("status").await["order"], json!(["web"]));
    assert_eq!(host.probe("readyz").await, Some(200));
}

#[tokio::test]
async fn the_name_of_a_killed_node_is_free_at_once_on_any_address() {
    let world = World::default();
    // The lease outlasts every wait of this test.
    let lease = "--lease=10m";
    let (etcd, front, mut host) = front_and_host(&world, &[lease]).await;
    let first = instance_id(&front, "get").await;
    host.start_again();
    wait_for_takeover(&front, &host, &first).await;

    let second = instance_id(&front, "get").await;
    host.kill();
    wait_for_takeover(&front, &world.node("host", &[&etcd.flag(), lease]), &second).await;
}

#[tokio::test]
async fn a_node_takes_the_name_of_a_frozen_one_and_keeps_it_when_that_wakes() {
    let world = World::default();
    let (etcd, front, mut old) = front_and_host(&world, &[]).await;
    let before = instance_id(&front, "get").await;
    old.signal(Signal::STOP);
    let new = world.node("host", &[&etcd.flag()]);
    wait_for_takeover(&front, &new, &before).await;

    let after = instance_id(&front, "get").await;
    old.signal(Signal::CONT);
    old.logs("a newer node is also named host").await;
    wait_for_takeover(&front, &new, &before).await;
    assert_eq!(under_load(&front, "get", old.exited()).await.code(), Some(1));
    assert_eq!(instance_id(&front, "get").await, after);
}

#[tokio::test]
async fn a_node_waits_for_the_name_of_one_that_drains() {
    let world = World::default();
    let (etcd, front, mut old) = front_and_host(&world, &["--drain-delay=10m", "--lease=60s"]).await;
    let before = instance_id(&front, "get").await;
    old.signal(Signal::TERM);
    let is_draining = |status: &Value| status["nodes"][1]["draining"] == true;
    eventually("it drains", async || such_that(front.report("status").await, is_draining)).await;
    let new = world.node("host", &[&etcd.flag()]);
    new.logs("waiting for the earlier node named host").await;
    assert_eq!(new.probe("readyz").await, Some(503));
    assert_eq!(instance_id(&front, "get").await, before);

    old.stop().await;
    wait_for_takeover(&front, &new, &before).await;
}

#[tokio::test]
async fn status_fails_while_etcd_is_away() {
    let world = World::default();
    let (mut etcd, [node]) = mesh(&world, ["node"]).await;
    let status = async || world.hivemesh(&["status", "--url", &node.url]).await;
    status().await.text();
    etcd.members[0].kill();
    let failed = eventually("it fails", async || {
        such_that(status().await, |output| output.stdout.contains("The registry is away"))
    })
    .await;
    assert_eq!(failed.code, Some(4));
    etcd.members[0].start_again();
    eventually("it succeeds", async || such_that(status().await, |output| output.code == Some(0))).await;
}
