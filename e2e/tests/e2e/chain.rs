//! A chain of a linked-in addon, a bridged server and a gRPC addon: its start-up, and the official clients on it.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

/// `linked` <- `files` <- `process`, each in the folder of one of the `nodes`.
fn write_chain_manifests(world: &World, nodes: [&str; 3]) {
    world.write("shared/note.txt", "from the disk");
    let files = Manifest::npm_server("files", "filesystem", &[&world.path("shared")]);
    let script = tool("npm/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
    let logging_command =
        json!(["sh", "-c", "echo start files >> ../journal; exec node \"$0\" ../shared", script]);
    world.give(nodes[0], Probe::linked("linked", &["first"]).config("start-ms", 300));
    world.give(nodes[1], files.with("command", logging_command).needs(&["linked"]));
    world.give(nodes[2], Probe::process("process", &["last"]).needs(&["files"]));
}

async fn official_clients_list_and_call(world: &World, target: Value) {
    let calls =
        json!([["first", {}], ["read_text_file", {"path": world.path("shared/note.txt")}], ["last", {}]])
            .to_string();
    let target = target.to_string();
    let modules = tool("npm/node_modules");
    let typescript = source("e2e/clients/list_and_call.mjs");
    let python = source("e2e/clients/list_and_call.py");
    let clients = ["v1", "v2-legacy", "v2-modern"]
        .map(|flavour| {
            world.command(
                "node",
                &[typescript.to_str().unwrap(), modules.to_str().unwrap(), flavour, &target, &calls],
            )
        })
        .into_iter()
        .chain(["auto", "legacy"].map(|mode| {
            world.command(tool("python/bin/python"), &[python.to_str().unwrap(), mode, &target, &calls])
        }));
    for client in clients {
        let seen = run(client, "").await.json();
        for name in ["mesh_health", "first", "read_text_file", "last"] {
            assert!(seen["tools"].as_array().unwrap().contains(&json!(name)), "{name} in {seen}");
        }
        assert_eq!(seen["results"][0]["structuredContent"]["label"], "linked");
        assert_eq!(seen["results"][1]["content"][0]["text"], "from the disk");
        assert_eq!(seen["results"][2]["structuredContent"]["label"], "process");
    }
}

#[tokio::test]
async fn a_chain_over_three_nodes_starts_in_order_whichever_node_starts_first() {
    let shared = World::default();
    let etcd = Etcd::start(&shared, 1).await;
    for order in ["abc", "acb", "bac", "bca", "cab", "cba"] {
        let world = World::default();
        write_chain_manifests(&world, ["a", "b", "c"]);
        let mut nodes = Vec::new();
        for name in order.chars() {
            let node = world.node(&name.to_string(), &[&etcd.flag(), "--cluster", order]);
            node.ready().await;
            nodes.push(node);
        }
        for node in &nodes {
            node.sees("process", "ready").await;
            assert_eq!(node.report("status").await["order"], json!(["linked", "files", "process"]));
        }
        assert_eq!(
            world.journal(),
            ["start linked", "ready linked", "start files", "start process", "ready process"],
            "{order}"
        );
    }
}

#[tokio::test]
async fn the_official_clients_use_the_whole_chain_through_every_front() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    write_chain_manifests(&world, ["a", "b", "c"]);
    let real = |name| world.node_from(name, world.command(binary("hivemesh"), &["serve", &etcd.flag()]));
    for node in &[world.node("a", &[&etcd.flag()]), real("b"), real("c")] {
        node.sees("process", "ready").await;
        official_clients_list_and_call(&world, json!(node.mcp_url())).await;
    }
}

#[tokio::test]
async fn the_official_clients_use_the_whole_chain_over_stdio() {
    let world = World::default();
    write_chain_manifests(&world, ["all"; 3]);
    official_clients_list_and_call(&world, json!([binary("fixture"), "serve", "--stdio", world.path("all")]))
        .await;
}

#[tokio::test]
async fn at_the_end_of_input_the_stdio_front_answers_what_is_in_flight_and_stops_in_reverse_order() {
    let world = World::default();
    world.give("all", Probe::linked("base", &["slow"]));
    world.give("all", Probe::process("app", &[]).needs(&["base"]));
    let call = |id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "slow", "arguments": {"ms": 20}}});
    let input: String = (0..2000).map(|id| format!("{}\r\n\n", call(id))).collect();
    let output = run(world.command(binary("fixture"), &["serve", "--stdio", "all"]), input.trim_end()).await;
    let answers = output.text().lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut ids: Vec<_> = answers
        .inspect(|answer| assert!(answer["result"].is_object(), "{answer}"))
        .map(|answer| answer["id"].as_i64().unwrap())
        .collect();
    ids.sort_unstable();
    assert_eq!(ids, (0..2000).collect::<Vec<_>>());
    assert!(world.journal().ends_with(&["stop app".into(), "stop base".into()]));
}

#[tokio::test]
async fn an_addon_joins_by_itself_or_is_reached_at_an_endpoint() {
    let world = World::default();
    let probe = |id: &str, variable: &str, address: &str| {
        let mut command = world.command(binary("fixture"), &["addon", "probe"]);
        command
            .env(variable, address)
            .env("PROBE_ID", id)
            .env("PROBE_CONFIG", json!({"label": id, "tools": [id]}).to_string());
        world.start(id, command)
    };
    let endpoint = format!("{}:50051", world.address());
    world.give("a", Manifest::new("running", "native").with("endpoint", &*endpoint).needs(&["joiner"]));
    let node = world.node("a", &[]);
    assert_eq!(node.sees("running", "waiting").await["reason"], "it needs joiner, which is not registered");

    let _running = probe("running", "HIVEMESH_ADDON_LISTEN", &endpoint);
    let mut joiner = probe("joiner", "HIVEMESH_JOIN", &node.mesh);
    node.sees("running", "ready").await;
    for id in ["joiner", "running"] {
        assert_eq!(node.mcp().who(id).await.unwrap(), id);
    }
    joiner.kill();
    node.sees("joiner", "down").await;
    node.sees("running", "degraded").await;
    assert_eq!(node.mcp().who("running").await.unwrap(), "running");
}
