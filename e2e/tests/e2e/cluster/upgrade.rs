//! Stored data of other versions. hivemesh 0.1.0 wrote the files in `upgrade/`, for one mesh in the group `shop`.

use std::collections::BTreeMap;
use std::fs;

use super::*;

pub const STATE_FILE: &str = include_str!("upgrade/state.json");
/// Every key that was left in etcd when the node had stopped.
const ETCD_KEYS: &str = include_str!("upgrade/etcd.json");

const GROUP: &str = "--group=shop";
/// They registered as store, guard, promoted, report, later and joined. Then one was promoted.
pub const ORDER: [&str; 6] = ["store", "guard", "report", "later", "joined", "promoted"];

/// All but `joined`, which had no manifest.
pub fn manifests() -> [Manifest; 5] {
    [
        Probe::linked("store", &["search", "stock"]),
        guard(),
        Probe::linked("promoted", &["fetch"]),
        Probe::linked("report", &["report"]).needs(&["guard"]),
        Probe::linked("later", &["fetch"]),
    ]
}

fn guard() -> Manifest {
    Probe::linked("guard", &["search"]).needs(&["store"]).with("overrides", ["search"])
}

async fn put(world: &World, etcd: &Etcd, key: &str, value: &str) {
    let command =
        world.command(tool("debian/usr/bin/etcdctl"), &["--endpoints", &etcd.endpoints[0], "put", key]);
    run(command, value).await.text();
}

async fn assert_mesh_is_whole(node: &Node) {
    assert_eq!(node.report("status").await["order"], json!(ORDER));
    let guard = node.addon("guard").await;
    assert_eq!([&guard["dependencies"], &guard["overrides"]], [&json!(["store"]), &json!(["search"])]);
    for addon in ORDER {
        assert_eq!(node.addon(addon).await["problems"], json!([]), "{addon}");
    }
    for (name, owner, shadows) in [
        ("search", "guard", json!(["store"])),
        ("stock", "joined", json!(["store"])),
        ("fetch", "promoted", json!(["later"])),
        ("report", "report", json!([])),
    ] {
        let tools = node.report("tools").await;
        let tool = tools["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap();
        assert_eq!([&tool["addon"], &tool["shadows"]], [&json!(owner), &shadows], "{name}");
        let description = tool["definition"]["description"].as_str().unwrap();
        assert!(description.starts_with(&format!("A tool of {owner}.")), "{tool}");
    }
}

fn give_manifests(world: &World) {
    for manifest in manifests() {
        world.give("host", manifest);
    }
}

fn join(world: &World, host: &Node) -> Process {
    let mut joined = world.command(binary("fixture"), &["addon", "probe"]);
    joined.envs([("PROBE_ID", "joined"), ("HIVEMESH_JOIN", &host.mesh)]);
    joined.env("PROBE_CONFIG", json!({"label": "joined", "tools": ["stock"]}).to_string());
    world.start("joined", joined)
}

async fn wait_for_every_owner(front: &Node) {
    for (tool, owner) in
        [("search", "guard"), ("stock", "joined"), ("fetch", "promoted"), ("report", "report")]
    {
        wait_for_answer_from(front, tool, owner).await;
    }
}

#[tokio::test]
async fn a_state_file_of_0_1_0_is_whole_before_and_after_its_addons_are_back() {
    let world = World::default();
    world.write("state/state.json", STATE_FILE);
    // All that the node knows of an addon whose manifest it cannot read comes from the registry.
    for manifest in manifests() {
        world.write(format!("host/{}.toml", manifest.id), "id = ");
    }
    let mut host = world.node("host", &["--state-dir=state", GROUP]);
    assert_mesh_is_whole(host.ready().await).await;
    assert_eq!(fs::read_to_string(world.path("state/state.json.migrated")).unwrap(), STATE_FILE);

    give_manifests(&world);
    let _joined = join(&world, &host);
    wait_for_every_owner(&host).await;
    assert_mesh_is_whole(&host).await;
    host.restart().await;
    assert_mesh_is_whole(&host).await;
}

#[tokio::test]
async fn etcd_records_of_0_1_0_are_whole_before_and_after_their_hosts_are_back() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    for (key, value) in serde_json::from_str::<BTreeMap<String, String>>(ETCD_KEYS).unwrap() {
        put(&world, &etcd, &key, &value).await;
    }
    let front = world.node("front", &[&etcd.flag(), "--roles=front,coordinator"]);
    assert_mesh_is_whole(front.ready().await).await;

    give_manifests(&world);
    let host = world.node("host", &[&etcd.flag(), "--roles=host", GROUP]);
    let _joined = join(&world, &host);
    wait_for_every_owner(&front).await;
    assert_mesh_is_whole(&front).await;
}

#[tokio::test]
async fn a_record_of_an_unknown_type_keeps_its_names_until_a_node_offers_the_addon() {
    let world = World::default();
    world.give("a", Probe::linked("store", &["search"]));
    let (etcd, [front, _a]) = mesh(&world, ["front", "a"]).await;
    let identity =
        json!({"id": "guard", "type": "later-kind", "dependencies": ["store"], "overrides": ["search"]});
    let record = json!({"identity": identity, "registered": 1, "origins": []});
    put(&world, &etcd, "/hivemesh/default/addons/guard", &record.to_string()).await;
    let late = world.node("late", &[&etcd.flag(), "--roles=front"]);
    for node in [&front, late.ready().await] {
        let problems = node.sees("guard", "down").await["problems"].to_string();
        assert!(problems.contains("from a later version"), "{problems}");
        let error = node.mcp().who("search").await.unwrap_err();
        assert!(error["message"].as_str().unwrap().contains("guard is down"), "{error}");
    }

    world.give("b", guard());
    let _b = world.node("b", &[&etcd.flag()]);
    wait_for_answer_from(&front, "search", "guard").await;
    assert_eq!(front.addon("guard").await["problems"], json!([]));
    assert!(!world.journal().contains(&"call store".to_owned()));
}

#[tokio::test]
async fn status_shows_the_version_of_each_node() {
    let world = World::default();
    let (etcd, [node]) = mesh(&world, ["new"]).await;
    // A node of 0.1.0 does not store its version.
    let old = json!({
        "boot": 1, "address": null, "roles": ["front"], "group": "shop", "draining": false,
        "unreadable": {"files": [], "any": false}, "protected": [],
    });
    put(&world, &etcd, "/hivemesh/default/nodes/old", &old.to_string()).await;
    let has_both = |status: &Value| status["nodes"][1].is_object();
    eventually("both are known", async || such_that(node.report("status").await, has_both)).await;

    let status = world.hivemesh(&["status", "--url", &node.url]).await;
    let rows = status.text().lines().skip_while(|line| !line.starts_with("NODE"));
    let columns: Vec<Vec<_>> = rows.map(|row| row.split_whitespace().take(2).collect()).collect();
    let banner = world.hivemesh(&["--version"]).await;
    let version = banner.text().split_whitespace().last().unwrap();
    assert_eq!(columns, [["NODE", "VERSION"], ["new", version], ["old", "0.1.0"]]);
}
