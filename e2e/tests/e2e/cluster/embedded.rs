//! A node on the embedded registry whose disk is full or read-only. A file size limit of 0 makes every write to a file fail.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, getuid, prlimit};

use super::*;

/// The load order of [`node_with_history`]. Addons that are found together are ordered by name.
const ORDER: [&str; 3] = ["z", "a", "m"];

/// It keeps no journal, which it could not write.
fn probe(id: &str, tools: &[&str]) -> Manifest {
    Probe::linked(id, tools).config("journal", "/dev/null")
}

/// `limit` is as for `ulimit -f`.
fn start(world: &World, limit: &str) -> Node {
    let script = format!("trap '' XFSZ; ulimit -S -f {limit}; exec \"$0\" \"$@\"");
    let mut command = world.command("sh", &["-c", &script]);
    command.arg(binary("fixture")).args(["serve", "--state-dir=state", "--group=shop"]);
    world.node_from("node", command)
}

fn limit_file_size(node: &Node, bytes: Option<u64>) {
    let limit = Rlimit { current: bytes, ..getrlimit(Resource::Fsize) };
    prlimit(Pid::from_raw(node.id().try_into().unwrap()), Resource::Fsize, limit).unwrap();
}

async fn node_with_history(world: &World) -> Node {
    fs::create_dir(world.path("node")).unwrap();
    let node = start(world, "unlimited");
    for id in ["z", "m", "a"] {
        world.give("node", probe(id, &["search"]));
        node.sees(id, "ready").await;
    }
    world.hivemesh(&["promote", "m", "--url", &node.url]).await.text();
    node
}

async fn status(world: &World, node: &Node) -> Output {
    world.hivemesh(&["status", "--url", &node.url]).await
}

async fn wait_until_status_names_the_disk(world: &World, node: &Node) {
    let names_it = |output: &Output| output.stdout.contains("registry.db: its disk is full");
    let output =
        eventually("status names the disk", async || such_that(status(world, node).await, names_it)).await;
    assert_eq!(output.code, Some(4));
}

async fn free_space(world: &World, node: &Node) {
    limit_file_size(node, None);
    eventually("status succeeds", async || {
        such_that(status(world, node).await, |output| output.code == Some(0))
    })
    .await;
}

/// Adds an addon while the disk is full, and checks that it is stored after `order` once there is space.
async fn assert_catches_up(world: &World, mut node: Node, order: &[&str]) {
    world.give("node", probe("added", &["added"]));
    wait_until_status_names_the_disk(world, &node).await;
    assert_eq!(node.report("status").await["order"], json!(order));
    free_space(world, &node).await;
    wait_for_answer_from(&node, "added", "added").await;
    node.kill();

    let node = start(world, "unlimited");
    assert_eq!(node.ready().await.report("status").await["order"], json!([order, &["added"]].concat()));
}

#[tokio::test]
async fn a_node_starts_its_addons_on_a_full_disk_after_a_stop() {
    let world = World::default();
    node_with_history(&world).await.stop().await;
    let node = start(&world, "0");
    wait_for_answer_from(node.ready().await, "search", "m").await;
    wait_until_status_names_the_disk(&world, &node).await;
    assert_catches_up(&world, node, &ORDER).await;
}

#[tokio::test]
async fn nodes_that_share_a_full_disk_read_what_a_crash_has_left_in_the_log() {
    let world = World::default();
    node_with_history(&world).await.kill();
    assert_ne!(fs::metadata(world.path("state/registry.db-wal")).unwrap().len(), 0);
    let [first, second] = [start(&world, "0"), start(&world, "0")];
    for node in [&first, &second] {
        wait_for_answer_from(node.ready().await, "search", "m").await;
    }
    drop(second);
    assert_catches_up(&world, first, &ORDER).await;
}

#[tokio::test]
async fn a_state_file_is_read_on_a_full_disk_and_imported_once_there_is_space() {
    let world = World::default();
    let state = upgrade::STATE_FILE;
    let state_file = world.write("state/state.json", state);
    for manifest in upgrade::manifests() {
        world.give("node", manifest.config("journal", "/dev/null"));
    }
    let node = start(&world, "0");
    wait_for_answer_from(node.ready().await, "fetch", "promoted").await;
    wait_until_status_names_the_disk(&world, &node).await;
    assert_eq!(fs::read_to_string(&state_file).unwrap(), state);

    assert_catches_up(&world, node, &upgrade::ORDER).await;
    assert!(!state_file.exists());
    assert_eq!(fs::read_to_string(world.path("state/state.json.migrated")).unwrap(), state);
}

#[tokio::test]
async fn calls_go_on_when_the_disk_fills_and_a_refused_promotion_changes_nothing() {
    let world = World::default();
    let node = node_with_history(&world).await;
    limit_file_size(&node, Some(0));
    let refused = under_load(&node, "search", world.hivemesh(&["promote", "z", "--url", &node.url])).await;
    assert!(refused.stderr.contains("its disk is full"), "{refused:?}");
    wait_until_status_names_the_disk(&world, &node).await;
    // No write is waiting, and the node still finds that there is space.
    free_space(&world, &node).await;

    limit_file_size(&node, Some(0));
    assert_catches_up(&world, node, &ORDER).await;
}

#[tokio::test]
async fn after_a_stop_the_database_is_whole_without_its_log() {
    let world = World::default();
    node_with_history(&world).await.stop().await;
    assert!(!world.path("state/registry.db-wal").exists());
    assert_eq!(start(&world, "unlimited").ready().await.report("status").await["order"], json!(ORDER));
}

#[tokio::test]
async fn a_node_on_a_read_only_database_serves_and_writes_again_once_it_can() {
    let world = World::default();
    node_with_history(&world).await.stop().await;
    let set_mode = |mode| {
        for file in fs::read_dir(world.path("state")).unwrap().map(|entry| entry.unwrap().path()) {
            if !file.ends_with("state.lock") {
                fs::set_permissions(file, fs::Permissions::from_mode(mode)).unwrap();
            }
        }
    };
    set_mode(0o400);
    world.give("node", probe("added", &["added"]));
    // Root would write to the file whatever its mode.
    let dropped = if getuid().is_root() { "--bounding-set=-dac_override" } else { "--no-new-privs" };
    let mut command = world.command("setpriv", &[dropped]);
    command.arg(binary("fixture")).args(["serve", "--state-dir=state", "--group=shop"]);
    let node = world.node_from("node", command);
    wait_for_answer_from(node.ready().await, "search", "m").await;
    let names_it = |output: &Output| output.stdout.contains("registry.db: it is read-only");
    eventually("status names the cause", async || such_that(status(&world, &node).await, names_it)).await;
    set_mode(0o600);
    wait_for_answer_from(&node, "added", "added").await;
}
