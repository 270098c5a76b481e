//! Manifests that change under a running node.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use super::*;

fn web(version: &str) -> Manifest {
    Probe::process("web", &["get"]).config("label", version)
}

async fn serving(world: &World, manifest: Manifest) -> Node {
    world.give("a", manifest);
    let node = world.node("a", &[]);
    node.ready().await.sees("web", "ready").await;
    node
}

#[tokio::test]
async fn adding_and_deleting_a_file_adds_and_removes_its_addon() {
    let world = World::default();
    let node = serving(&world, web("v1")).await;
    let file = world.give("a", Probe::linked("cover", &["get", "more"]));
    wait_for_answer_from(&node, "get", "cover").await;
    fs::remove_file(file).unwrap();
    under_load(&node, "get", node.forgets("cover")).await;
    assert_eq!(node.mcp().who("get").await.unwrap(), "v1");
    assert!(!node.mcp().tools().await.contains(&"more".to_owned()));
    assert_eq!(lifecycle(&world), ["start v1", "ready v1", "start cover", "ready cover", "stop cover"]);
}

#[tokio::test]
async fn an_edit_is_ready_before_the_old_instance_drains() {
    let world = World::default();
    let node = serving(&world, web("v1")).await;
    let mcp = node.mcp();
    let edit = async {
        world.notes("call v1 slow").await;
        world.give("a", web("v2").config("start-ms", 200));
        under_load(&node, "get", world.notes("stop v1")).await;
    };
    let (slow, ()) = tokio::join!(mcp.call("get", json!({"ms": 2000, "token": "slow"})), edit);
    assert_eq!(slow.unwrap()["label"], "v1");
    assert_eq!(mcp.who("get").await.unwrap(), "v2");
    assert_eq!(lifecycle(&world), ["start v1", "ready v1", "start v2", "ready v2", "stop v1"]);
}

#[tokio::test]
async fn a_manifest_that_comes_back_while_its_addon_drains_has_its_names_at_once() {
    let world = World::default();
    let node = serving(&world, web("v1")).await;
    let mcp = node.mcp();
    let delete_and_restore = async {
        world.notes("call v1 slow").await;
        fs::remove_file(world.path("a/web.toml")).unwrap();
        eventually("the tool is gone", async || such_that(mcp.who("get").await, Result::is_err)).await.ok();
        world.give("a", web("v2"));
        node.sees("web", "starting").await;
        assert!(!lifecycle(&world).contains(&"stop v1".to_owned()));
        assert_eq!(mcp.who("get").await.unwrap(), "v2");
    };
    let (slow, ()) = tokio::join!(mcp.call("get", json!({"ms": 7000, "token": "slow"})), delete_and_restore);
    assert_eq!(slow.unwrap()["label"], "v1");
}

#[tokio::test]
async fn under_a_cap_the_old_instance_stops_first_and_comes_back_if_the_edit_fails() {
    let world = World::default();
    let node = serving(&world, web("v1").with("instances", 1)).await;
    under_load(&node, "get", async {
        world.give("a", web("v2").with("instances", 1).config("broken-by", "{world}/a"));
        node.sees("web", "degraded").await;
        world.give("a", web("v3").with("instances", 1));
        wait_for_answer_from(&node, "get", "v3").await;
    })
    .await;
    let starts_and_stops: Vec<_> =
        lifecycle(&world).into_iter().filter(|line| line.starts_with("st")).collect();
    assert_eq!(starts_and_stops, ["start v1", "stop v1", "start v2", "start v1", "stop v1", "start v3"]);
}

#[tokio::test]
async fn an_edit_that_is_invalid_or_cannot_start_leaves_the_old_one_serving_and_says_why() {
    let world = World::default();
    let node = serving(&world, web("v1")).await;
    let before = instance_id(&node, "get").await;
    let edits = [
        ("id = \"web\"\ntype = [".to_owned(), "web.toml:2"),
        (web("v2").with("timeout", "soon").to_toml(&world), "timeout"),
        (web("v2").config("key", "${UNSET}").to_toml(&world), "UNSET"),
        (web("v2").with("command", ["no-such-program"]).to_toml(&world), "cannot be found"),
        (web("v2").with("version", "2").config("broken-by", "{world}/a").to_toml(&world), "it is broken"),
        (web("v2").needs(&["absent"]).to_toml(&world), "waits for its dependencies"),
    ];
    for (text, cause) in edits {
        world.write("a/web.toml", text);
        let addon = node.sees("web", "degraded").await;
        let reason = addon["reason"].to_string();
        assert_eq!(addon["instances"][0]["version"], Value::Null);
        assert!(reason.contains("earlier manifest") && reason.contains(cause), "{reason}");
        assert_eq!(instance_id(&node, "get").await, before);
        world.give("a", web("v1"));
        node.sees("web", "ready").await;
    }
    assert_eq!(instance_id(&node, "get").await, before);
}

#[tokio::test]
async fn a_half_written_or_briefly_missing_file_removes_nothing() {
    let world = World::default();
    let node = serving(&world, web("v1")).await;
    let before = instance_id(&node, "get").await;
    let file = world.path("a/web.toml");
    let text = web("v1").to_toml(&world);
    for length in [0, text.len() / 2] {
        // Another addon's removal shows that the grace period has passed.
        let witness = world.give("a", Probe::linked("witness", &[]));
        node.sees("witness", "ready").await;
        fs::write(&file, &text[..length]).unwrap();
        fs::remove_file(witness).unwrap();
        node.forgets("witness").await;
        assert_eq!(instance_id(&node, "get").await, before);
        fs::write(&file, &text).unwrap();
        node.sees("web", "ready").await;
    }
    for path in [file, world.path("a")] {
        fs::rename(&path, world.path("aside")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        fs::rename(world.path("aside"), &path).unwrap();
    }
    let witness = world.give("a", Probe::linked("witness", &[]));
    node.sees("witness", "ready").await;
    fs::remove_file(witness).unwrap();
    node.forgets("witness").await;
    assert_eq!(instance_id(&node, "get").await, before);
}

#[tokio::test]
async fn a_file_is_not_read_while_its_writer_has_it_open() {
    let world = World::default();
    let node = serving(&world, web("v1")).await;
    let text = web("v2").to_toml(&world);
    let (config, valid): (Vec<_>, Vec<_>) =
        text.split_inclusive('\n').partition(|line| line.starts_with("config"));
    under_load(&node, "get", async {
        let mut file = fs::File::create(world.path("a/web.toml")).unwrap();
        file.write_all(valid.concat().as_bytes()).unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        file.write_all(config.concat().as_bytes()).unwrap();
        drop(file);
        wait_for_answer_from(&node, "get", "v2").await;
    })
    .await;
}

/// Updates the folder `a` in the steps that the kubelet takes for a ConfigMap.
fn update_config_map(world: &World, number: u32, manifests: &[Manifest]) {
    let folder = world.path("a");
    let data = format!("..{number}");
    for manifest in manifests {
        world.give(&format!("a/{data}"), manifest.clone());
    }
    symlink(&data, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    for name in manifests
        .iter()
        .map(|manifest| format!("{}.toml", manifest.id))
        .filter(|name| !folder.join(name).exists())
    {
        symlink(format!("..data/{name}"), folder.join(name)).unwrap();
    }
    for path in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
        if !path.exists() {
            fs::remove_file(path).unwrap();
        }
    }
    if number > 0 {
        fs::remove_dir_all(folder.join(format!("..{}", number - 1))).unwrap();
    }
}

#[tokio::test]
async fn a_config_map_swap_adds_edits_and_removes_and_restarts_nothing_else() {
    let world = World::default();
    let same = Probe::process("same", &["same"]);
    update_config_map(&world, 0, &[web("v1"), same.clone(), Probe::linked("old", &[])]);
    let node = world.node("a", &[]);
    node.sees("web", "ready").await;
    let before = instance_id(node.ready().await, "same").await;
    under_load(&node, "get", async {
        for (number, version) in [(1, "v2"), (2, "v3")] {
            update_config_map(&world, number, &[web(version), same.clone(), Probe::linked("new", &[])]);
            wait_for_answer_from(&node, "get", version).await;
        }
        node.forgets("old").await;
    })
    .await;
    node.sees("new", "ready").await;
    assert_eq!(instance_id(&node, "same").await, before);
}
