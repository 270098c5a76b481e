//! `/readyz` says whether a new host can take the place of an old one.

use super::*;

fn web() -> Manifest {
    Probe::process("web", &["get"])
}

/// Starts the host `old`, and then `new` once `web` serves. They are of one group.
async fn old_and_new_host(world: &World) -> (Etcd, Node, Node) {
    let etcd = Etcd::start(world, 1).await;
    let old = world.node("old", &[&etcd.flag(), "--group=web"]);
    old.sees("web", "ready").await;
    let new = world.node("new", &[&etcd.flag(), "--group=web"]);
    (etcd, old, new)
}

async fn assert_not_ready_because_of_web(node: &Node) {
    node.logs("this node is not ready: web serves on another node").await;
    assert_eq!(node.probe("readyz").await, Some(503));
}

#[tokio::test]
async fn a_new_host_is_not_ready_while_its_addon_is_starting_and_serves_elsewhere() {
    let world = World::default();
    world.give("old", web());
    world.give("new", web().config("start-ms", 3_600_000));
    let (_etcd, _old, new) = old_and_new_host(&world).await;
    assert_not_ready_because_of_web(&new).await;

    world.give("new", web());
    new.ready().await.sees_ready("web", 2).await;
}

#[tokio::test]
async fn a_new_host_is_not_ready_while_its_addon_is_broken_and_serves_elsewhere() {
    let world = World::default();
    let broken = world.write("broken", "");
    world.give("old", web());
    world.give("new", web().config("broken-by", "{world}/broken"));
    let (_etcd, _old, new) = old_and_new_host(&world).await;
    assert_not_ready_because_of_web(&new).await;

    std::fs::remove_file(broken).unwrap();
    new.ready().await.sees_ready("web", 2).await;
}

#[tokio::test]
async fn a_new_host_is_not_ready_while_its_manifest_does_not_parse_and_the_addon_serves_elsewhere() {
    let world = World::default();
    world.give("old", web());
    world.write("new/web.toml", "id = ");
    let (_etcd, _old, new) = old_and_new_host(&world).await;
    assert_not_ready_because_of_web(&new).await;

    world.give("new", web());
    new.ready().await.sees_ready("web", 2).await;
}

#[tokio::test]
async fn a_new_host_whose_addon_only_stands_by_is_ready() {
    let world = World::default();
    for host in ["old", "new"] {
        world.give(host, web().with("instances", 1));
    }
    let (_etcd, _old, new) = old_and_new_host(&world).await;
    assert_eq!(new.ready().await.sees_ready("web", 1).await, ["old"]);
}

#[tokio::test]
async fn a_host_that_cannot_register_in_a_full_etcd_is_not_ready_logs_the_cause_and_backs_off() {
    let world = World::default();
    let etcd = Etcd::start_with_small_quota(&world, 1).await;
    let front = world.node("front", &[&etcd.flag()]);
    front.ready().await;
    etcd.fill(&world).await;
    let status = world.hivemesh(&["status", "--url", &front.url]).await;
    assert!(status.code == Some(4) && status.stdout.contains("NOSPACE"), "{status:#?}");

    world.give("host", web());
    let host = world.node("host", &[&etcd.flag()]);
    host.logs("database space exceeded").await;
    let writes = async || etcd.requests("LeaseGrant").await + etcd.requests("Txn").await;
    let writes_before = writes().await;
    let renewals_before = etcd.requests("LeaseKeepAlive").await;
    // Ten take longer than a new node waits for its addons.
    let renewals = eventually("the front renews its lease ten times", async || {
        such_that(etcd.requests("LeaseKeepAlive").await - renewals_before, |count| *count >= 10)
    })
    .await;
    let attempts = writes().await - writes_before;
    assert!(attempts <= 5 * renewals, "{attempts} attempts during {renewals} renewals");
    assert_eq!(host.probe("readyz").await, Some(503));

    etcd.free_space(&world).await;
    host.ready().await;
    wait_for_answer_from(&front, "get", "web").await;
}
