//! etcd is restored from a backup while a node runs.

use std::path::{Path, PathBuf};

use super::*;

/// Each tool, and its owner after the backup.
const OWNERS: [(&str, &str); 3] = [("write", "guard"), ("get", "first"), ("find", "first")];

/// Returns the node, and a backup that is older than the edit of a guard, a promotion and a removal.
async fn change_owners_after_a_backup(world: &World) -> (Etcd, Node, PathBuf) {
    world.give("a", Probe::linked("guard", &["write"]));
    world.give("a", Probe::linked("first", &["get", "find"]));
    let (etcd, [a]) = mesh(world, ["a"]).await;
    a.sees("guard", "ready").await;
    a.sees("first", "ready").await;
    for (addon, tool) in [("files", "write"), ("second", "get"), ("gone", "find")] {
        world.give("a", Probe::linked(addon, &[tool]));
        wait_for_answer_from(&a, tool, addon).await;
    }
    let backup = etcd.back_up(world).await;

    world.give("a", Probe::linked("guard", &["write"]).needs(&["files"]).with("overrides", ["write"]));
    world.hivemesh(&["promote", "first", "--url", &a.url]).await.text();
    std::fs::remove_file(world.path("a/gone.toml")).unwrap();
    a.forgets("gone").await;
    for (tool, owner) in OWNERS {
        wait_for_answer_from(&a, tool, owner).await;
    }
    (etcd, a, backup)
}

async fn assert_owners(node: &Node) {
    let mcp = node.mcp();
    for (tool, owner) in OWNERS {
        assert_eq!(mcp.who(tool).await.unwrap(), owner, "{tool}");
    }
}

async fn assert_restore_changes_no_owner(world: &World, mut etcd: Etcd, node: &Node, backup: &Path) {
    let restore = async {
        etcd.restore(world, backup).await;
        world.give("a", Probe::linked("after", &[]));
        node.sees("after", "ready").await;
    };
    let check = async {
        loop {
            assert_owners(node).await;
        }
    };
    tokio::select! { () = restore => {}, never = check => never }
    node.logs("the registry has lost data").await;

    // A new node knows only what is in etcd.
    let late = world.node("late", &[&etcd.flag()]);
    assert_owners(late.ready().await).await;
    assert_eq!(late.addon("guard").await["overrides"], json!(["write"]));
    assert_eq!(late.addon("gone").await, Value::Null);
}

#[tokio::test]
async fn a_restore_with_a_lower_revision_keeps_a_guard_a_promotion_and_a_removal() {
    let world = World::default();
    let (etcd, node, backup) = change_owners_after_a_backup(&world).await;
    assert_restore_changes_no_owner(&world, etcd, &node, &backup).await;
}

#[tokio::test]
async fn a_restore_with_a_higher_revision_keeps_a_guard_a_promotion_and_a_removal() {
    let world = World::default();
    let (etcd, node, backup) = change_owners_after_a_backup(&world).await;
    let backup = etcd.with_higher_revision(&world, &backup).await;
    assert_restore_changes_no_owner(&world, etcd, &node, &backup).await;
}

#[tokio::test]
async fn a_second_restore_of_one_backup_changes_no_owner_either() {
    let world = World::default();
    let (mut etcd, node, backup) = change_owners_after_a_backup(&world).await;
    etcd.restore(&world, &backup).await;
    world.give("a", Probe::linked("between", &[]));
    node.sees("between", "ready").await;
    assert_restore_changes_no_owner(&world, etcd, &node, &backup).await;
}
