//! A guard keeps its tool through restarts, outages, broken manifests and damaged values.

use std::fs;

use hivemesh_registry::store::{Change, Store};

use super::*;

/// Its id sorts before `files`, so only its dependency puts it last.
fn guard() -> Manifest {
    old_guard().needs(&["files"]).with("overrides", ["write"])
}

fn old_guard() -> Manifest {
    Probe::linked("a.guard", &["write"]).config("label", "guard")
}

fn files() -> Manifest {
    Probe::linked("files", &["write"])
}

async fn guarded_node(world: &World) -> Node {
    world.give("a", guard());
    world.give("a", files());
    let node = world.node("a", &["--state-dir=state"]);
    wait_for_answer_from(node.ready().await, "write", "guard").await;
    node
}

/// Runs `work` while `write` is called over and over. A call may fail, but `files` must never answer.
async fn while_guarded<T>(node: &Node, work: impl Future<Output = T>) -> T {
    let mcp = node.mcp();
    let check = async {
        loop {
            assert_ne!(mcp.who("write").await.as_deref(), Ok("files"));
        }
    };
    let outcome = tokio::select! { outcome = work => outcome, never = check => never };
    assert_ne!(mcp.who("write").await.as_deref(), Ok("files"));
    outcome
}

/// Deletes another manifest and waits for its removal, by when any earlier one would have happened too.
async fn outlast_a_removal(world: &World, node: &Node) {
    world.give("a", Probe::linked("marker", &[]));
    node.sees("marker", "ready").await;
    fs::remove_file(world.path("a/marker.toml")).unwrap();
    node.forgets("marker").await;
}

/// The host `a` has `files` and the old guard, and then `b` brings the new one.
async fn hosts_with_two_guards(world: &World, etcd: &Etcd, b_etcd_flag: &str) -> [Node; 3] {
    world.give("a", old_guard());
    world.give("a", files());
    world.give("b", guard());
    let [front, a] = ["front", "a"].map(|name| world.node(name, &[&etcd.flag()]));
    front.sees("a.guard", "ready").await;
    wait_for_answer_from(&front, "write", "files").await;
    let b = world.node("b", &[b_etcd_flag, "--lease=2s"]);
    wait_for_answer_from(&front, "write", "guard").await;
    [front, a, b]
}

#[tokio::test]
async fn restarting_the_last_host_of_the_old_manifest_does_not_undo_the_new_one() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let [front, mut a, _b] = hosts_with_two_guards(&world, &etcd, &etcd.flag()).await;
    while_guarded(&front, async {
        a.restart().await;
        front.sees_ready("a.guard", 2).await;
        front.sees("files", "ready").await;
    })
    .await;
}

#[tokio::test]
async fn the_manifest_of_a_host_that_has_lost_only_etcd_stays_in_effect() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let link = Link::to(&world, &etcd, LinkSettings::default()).await;
    let [front, mut a, mut b] = hosts_with_two_guards(&world, &etcd, &link.flag()).await;
    while_guarded(&front, async {
        link.cut();
        etcd.revoke(&world, "b").await;
        outlast_a_removal(&world, &front).await;
        a.restart().await;
        outlast_a_removal(&world, &front).await;
        let listen = format!("--listen={}:7700", world.address());
        let mesh_listen = format!("--mesh-listen={}:7701", world.address());
        let namesake = world.hivemesh(&["serve", "--name=b", &etcd.flag(), &listen, &mesh_listen]).await;
        assert!(namesake.stderr.contains("a node named b is running"), "{}", namesake.stderr);
    })
    .await;
    b.kill();
    wait_for_answer_from(&front, "write", "files").await;
}

#[tokio::test]
async fn a_manifest_that_has_never_run_takes_nothing_from_a_guard() {
    let world = World::default();
    let misspelt = || old_guard().needs(&["fiels"]);
    world.give("a", guard());
    world.give("a", files());
    let (etcd, [mut a]) = mesh(&world, ["a"]).await;
    wait_for_answer_from(&a, "write", "guard").await;

    world.give("new", misspelt());
    world.give("new", Probe::linked("other", &[]));
    let mut new = world.node("new", &[&etcd.flag()]);
    while_guarded(&a, a.sees("other", "ready")).await;
    new.stop().await;

    world.give("a", misspelt());
    a.restart().await;
    while_guarded(&a, a.sees("files", "ready")).await;
    world.give("a", old_guard());
    wait_for_answer_from(&a, "write", "files").await;
}

#[tokio::test]
async fn an_edit_that_would_close_a_cycle_does_not_start() {
    let world = World::default();
    let node = guarded_node(&world).await;
    while_guarded(&node, async {
        world.give("a", files().needs(&["a.guard"]));
        let reason = node.sees("files", "degraded").await["reason"].take();
        assert!(reason.as_str().unwrap().contains("form no cycle"), "{reason}");
        outlast_a_removal(&world, &node).await;
    })
    .await;
}

/// `a.guard` is registered before `files`, so it is last only while load order heeds its dependency.
async fn guard_by_dependency_alone(world: &World) -> Node {
    world.give("a", old_guard());
    world.give("a", Probe::linked("db", &[]));
    world.give("a", files());
    let node = world.node("a", &["--state-dir=state"]);
    wait_for_answer_from(node.ready().await, "write", "files").await;
    world.give("a", guard());
    wait_for_answer_from(&node, "write", "guard").await;
    node
}

#[tokio::test]
async fn edits_that_close_a_cycle_together_do_not_start_nor_count_after_a_restart() {
    let world = World::default();
    let mut node = guard_by_dependency_alone(&world).await;
    while_guarded(&node, async {
        world.give("a", files().needs(&["db"]));
        world.give("a", Probe::linked("db", &[]).needs(&["a.guard"]));
        outlast_a_removal(&world, &node).await;
    })
    .await;
    node.restart().await;
    let reason = node.sees("db", "waiting").await["reason"].take();
    assert!(reason.as_str().unwrap().contains("cycle: db -> a.guard -> files -> db"), "{reason}");
    let order = node.report("status").await["order"].take();
    assert_eq!(order.as_array().unwrap().last().unwrap(), "a.guard", "{order}");

    world.give("a", Probe::linked("db", &[]));
    wait_for_answer_from(&node, "write", "guard").await;
}

#[tokio::test]
async fn a_truncated_manifest_that_looks_like_an_earlier_one_takes_nothing_from_a_guard() {
    let world = World::default();
    let mut node = guard_by_dependency_alone(&world).await;
    node.stop().await;
    world.write("a/a.guard.toml", "id = 'a.guard'\ntype = 'native'\n");
    node.start_again();
    node.ready().await.sees("files", "ready").await;
    while_guarded(&node, outlast_a_removal(&world, &node)).await;
}

#[tokio::test]
async fn a_record_or_coordinator_that_is_damaged_or_deleted_by_hand_is_put_back_by_any_node() {
    let world = World::default();
    world.give("a", files());
    world.give("b", guard());
    let (etcd, [a, mut b]) = mesh(&world, ["a", "b"]).await;
    wait_for_answer_from(&a, "write", "guard").await;
    b.stop().await;
    let get = "get --print-value-only /hivemesh/default/addons/a.guard";
    let registered = etcd.control(&world, get).await.json()["registered"].take();
    for damage in ["put /hivemesh/default/addons/a.guard {", "del /hivemesh/default/addons/a.guard"] {
        etcd.control(&world, damage).await.text();
        let record = async || serde_json::from_str::<Value>(&etcd.control(&world, get).await.stdout);
        let record = while_guarded(&a, eventually("the record is back", record)).await;
        assert_eq!(record["registered"], registered);
    }
    etcd.control(&world, "put /hivemesh/default/coordinator {").await.text();
    while_guarded(&a, outlast_a_removal(&world, &a)).await;
}

#[tokio::test]
async fn a_broken_manifest_is_not_missing_under_another_name_or_with_an_id_that_is_taken() {
    let world = World::default();
    let mut node = guarded_node(&world).await;
    world.write("a/a.guard.toml", files().to_toml(&world));
    while_guarded(&node, outlast_a_removal(&world, &node)).await;

    fs::remove_file(world.path("a/a.guard.toml")).unwrap();
    world.write("a/renamed.toml", guard().to_toml(&world) + "\nhalf = [");
    while_guarded(&node, outlast_a_removal(&world, &node)).await;
    node.restart().await;
    while_guarded(&node, outlast_a_removal(&world, &node)).await;
}

#[tokio::test]
async fn of_two_files_with_one_id_the_same_one_runs_after_a_restart() {
    let world = World::default();
    let mut node = guarded_node(&world).await;
    world.write("a/a.copy.toml", Probe::linked("a.guard", &["other"]).to_toml(&world));
    node.logs("the id a.guard is already used").await;
    node.restart().await;
    assert_eq!(node.mcp().who("write").await.unwrap(), "guard");
}

#[tokio::test]
async fn damaged_records_and_definitions_are_written_again_and_change_no_owner() {
    let world = World::default();
    world.give("a", files());
    let (etcd, [mut a]) = mesh(&world, ["a"]).await;
    world.give("a", old_guard());
    wait_for_answer_from(&a, "write", "guard").await;
    let store = etcd.store("default");
    let entries = async || store.follow().await.unwrap().0.changes;
    let is_damaged = |change: &Change| change.entry.as_ref().unwrap().value.starts_with("{broken");
    while_guarded(&a, async {
        let keys = entries().await.into_iter().map(|change| change.key);
        let keys = keys.filter(|key| key == "addons/files" || key.starts_with("definitions/"));
        store.commit(vec![], keys.map(|key| Change::put(key, "{broken", None)).collect()).await.unwrap();
        eventually("all is repaired", async || such_that(entries().await.iter().any(is_damaged), |any| !any))
            .await;
    })
    .await;

    a.stop().await;
    let put = r#"printf '{broken\377' | "$0" --endpoints "$1" put /hivemesh/default/addons/a.guard"#;
    let etcdctl = tool("debian/usr/bin/etcdctl").display().to_string();
    run(world.command("sh", &["-c", put, &etcdctl, &etcd.endpoints[0]]), "").await.text();
    a.start_again();
    assert_eq!(a.ready().await.mcp().who("write").await.unwrap(), "guard");
}

#[tokio::test]
async fn many_manifests_that_come_at_once_are_ordered_by_id_and_none_is_removed() {
    let world = World::default();
    let ids: Vec<_> = (0..150).map(|number| format!("x{number:03}")).collect();
    for id in &ids {
        world.give("b", Probe::linked(id, &[]).needs(&["missing"]));
    }
    let etcd = Etcd::start(&world, 1).await;
    fs::create_dir(world.path("a")).unwrap();
    let a = world.node("a", &[&etcd.flag(), "--group=g"]);
    outlast_a_removal(&world, a.ready().await).await;
    let b = world.node("b", &[&etcd.flag(), "--group=g"]);
    assert_eq!(b.ready().await.report("status").await["order"], json!(ids));
    let entries = etcd.store("default").follow().await.unwrap().0.changes;
    assert!(!entries.iter().any(|change| change.key.starts_with("removed/x")));
}
