//! An addon that several nodes offer.

use std::collections::BTreeSet;

use super::*;

/// The addon `web`, labelled with its node.
fn web(node: &str) -> Manifest {
    Probe::linked("web", &["get"]).config("label", node)
}

#[tokio::test]
async fn calls_go_to_the_least_loaded_replica_and_are_shed_when_all_are_full() {
    let world = World::default();
    for name in ["a", "b"] {
        world.give(name, web(name).with("concurrency", 1).with("queue", 0));
    }
    let (_etcd, [front, _a, _b]) = mesh(&world, ["front", "a", "b"]).await;
    front.sees_ready("web", 2).await;
    let mut seen = BTreeSet::new();
    eventually("both take calls", async || {
        seen.insert(front.mcp().who("get").await.unwrap());
        such_that(seen.len(), |count| *count == 2)
    })
    .await;

    let hang = async |token: &str| {
        let mcp = front.mcp();
        let arguments = json!({"act": "hang", "token": token});
        tokio::spawn(async move { mcp.call("get", arguments).await });
        let line = async || world.journal().into_iter().find(|line| line.ends_with(token)).ok_or(());
        eventually("the call arrives", line).await.split(' ').nth(1).unwrap().to_owned()
    };
    let busy = hang("first").await;
    for _ in 0..10 {
        assert_ne!(front.mcp().who("get").await.unwrap(), busy);
    }
    assert_ne!(hang("second").await, busy);
    let error = front.mcp().who("get").await.unwrap_err();
    assert_eq!(error["message"], "web is overloaded: it runs 1 calls, and 0 more are waiting");
}

#[tokio::test]
async fn a_degraded_replica_gets_calls_only_when_no_other_is_left() {
    let world = World::default();
    world.give("a", web("a"));
    world.give("b", web("b"));
    let (_etcd, [a, mut b]) = mesh(&world, ["a", "b"]).await;
    a.sees_ready("web", 2).await;
    world.write("a/web.toml", "id = ");
    assert_eq!(a.sees_ready("web", 1).await, ["b"]);
    for _ in 0..10 {
        assert_eq!(a.mcp().who("get").await.unwrap(), "b");
    }
    b.kill();
    wait_for_answer_from(&a, "get", "a").await;
}

#[tokio::test]
async fn capped_addons_are_spread_and_a_standby_takes_over() {
    let world = World::default();
    let ids = ["x", "y", "z"];
    for name in ["a", "b", "c"] {
        for id in ids {
            world.give(name, Probe::linked(id, &[id]).with("instances", 2).needs(&["go"]));
        }
    }
    let (_etcd, [a, _b, mut c]) = mesh(&world, ["a", "b", "c"]).await;
    world.give("a", Probe::linked("go", &[]));
    let mut hosts = Vec::new();
    for id in ids {
        hosts.extend(a.sees_ready(id, 2).await);
    }
    hosts.sort();
    assert_eq!(hosts, ["a", "a", "b", "b", "c", "c"]);
    assert!(a.addon("x").await.to_string().contains("it stands by"));

    assert!(c.stop().await.success());
    for id in ids {
        eventually("it moves", async || such_that(a.sees_ready(id, 2).await, |nodes| *nodes == ["a", "b"]))
            .await;
    }
}

/// `web` runs on `a`, and `b` stands by.
async fn with_standby(world: &World, on_a: Manifest) -> (Etcd, [Node; 3]) {
    world.give("a", on_a.with("instances", 1));
    world.write("b/.keep", "");
    let (etcd, nodes) = mesh(world, ["front", "a", "b"]).await;
    eventually("a has started it", async || such_that(world.journal(), |lines| !lines.is_empty())).await;
    world.give("b", web("b").with("instances", 1));
    let offers = async || such_that(nodes[0].addon("web").await, |addon| addon["instances"][1].is_object());
    eventually("b offers it", offers).await;
    (etcd, nodes)
}

#[tokio::test]
async fn calls_wait_for_the_standby_when_a_node_stops() {
    let world = World::default();
    let (_etcd, [front, mut a, _b]) = with_standby(&world, web("a")).await;
    under_load(&front, "get", async {
        assert!(a.stop().await.success());
        wait_for_answer_from(&front, "get", "b").await;
    })
    .await;
    assert_eq!(lifecycle(&world), ["start a", "ready a", "stop a", "start b", "ready b"]);
}

#[tokio::test]
async fn calls_wait_for_the_standby_when_a_manifest_is_deleted() {
    let world = World::default();
    let (_etcd, [front, _a, _b]) = with_standby(&world, web("a")).await;
    std::fs::remove_file(world.path("a/web.toml")).unwrap();
    under_load(&front, "get", wait_for_answer_from(&front, "get", "b")).await;
}

#[tokio::test]
async fn an_instance_that_cannot_start_gives_way_to_a_standby() {
    let world = World::default();
    world.write("fault", "");
    let (_etcd, [front, _a, _b]) = with_standby(&world, web("a").config("broken-by", "{world}/fault")).await;
    wait_for_answer_from(&front, "get", "b").await;
    assert_eq!(front.addon("web").await["instances"][0]["state"], "down");
}

#[tokio::test]
async fn an_invalid_edit_does_not_lift_the_cap() {
    let world = World::default();
    let (_etcd, [front, _a, b]) = with_standby(&world, web("a")).await;
    world.write("a/web.toml", "id = ");
    front.sees("web", "degraded").await;
    // Once this has started, `b` has seen the plan that followed the edit.
    world.give("b", Probe::linked("later", &[]));
    b.sees("later", "ready").await;
    assert_eq!(lifecycle(&world), ["start a", "ready a", "start later", "ready later"]);
}

#[tokio::test]
async fn a_joined_addon_moves_to_another_node_with_its_state() {
    let world = World::default();
    let (_etcd, [mut a, mut b, c]) = mesh(&world, ["a", "b", "c"]).await;
    let mut addon = world.command(binary("fixture"), &["addon", "probe"]);
    addon
        .env("HIVEMESH_JOIN", format!("{},{},{}", a.mesh, b.mesh, c.mesh))
        .env("HIVEMESH_ADDON_LISTEN", format!("{}:9000", world.address()))
        .env("PROBE_CONFIG", json!({"tools": ["count"]}).to_string());
    let _addon = world.start("addon", addon);
    assert_eq!(c.sees_ready("probe", 1).await, ["a"]);
    let first = c.mcp().call("count", json!({})).await.unwrap();

    let moves_to = async |name: &str, calls: u64| {
        eventually("it moves", async || such_that(c.sees_ready("probe", 1).await, |nodes| *nodes == [name]))
            .await;
        let answer = c.mcp().call("count", json!({})).await.unwrap();
        assert_eq!((&answer["life"], &answer["calls"]), (&first["life"], &json!(calls)));
    };
    a.kill();
    moves_to("b", 2).await;
    assert!(b.stop().await.success());
    moves_to("c", 3).await;
}
