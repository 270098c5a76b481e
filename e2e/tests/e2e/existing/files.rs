//! Server lists, hive-mcp's manifests and archives, served as they are.

use hivemesh_e2e::harness::*;
use serde_json::json;

use super::web_server::WebServer;

#[tokio::test]
async fn a_clients_list_is_served_and_no_entry_starts_a_loop() {
    let world = World::default();
    let web = WebServer::start(&world).await;
    let address = world.address();
    let other = world.node("other", &[]);
    other.ready().await;
    let script = tool("npm/node_modules/@modelcontextprotocol/server-everything/dist/index.js");
    let again =
        ["-c", "exec \"$0\" serve --stdio mcp.json", binary("hivemesh").to_str().unwrap()].map(String::from);
    let servers = json!({
        "all": {"command": "node", "args": [script], "env": {"GREETING": "${env:WORD}"}},
        "off": {"command": "node", "disabled": true},
        "Needs Login": {"type": "http", "url": format!("{}/status/401", web.url)},
        "direct": {"command": binary("hivemesh"), "args": ["serve", "--stdio", "mcp.json"]},
        "own-port": {"url": format!("http://{address}:7700/mcp")},
        "wrapped": {"command": "sh", "args": again},
        "by-any-address": {"url": other.mcp_url()},
    });
    world.write("mcp.json", format!("// mine\n{{\"mcpServers\": {servers:#},}}"));
    let listen = format!("{address}:7700");
    let mesh = format!("{address}:7701");
    let mut serve = world
        .command(binary("hivemesh"), &["serve", "mcp.json", "--listen", &listen, "--mesh-listen", &mesh]);
    serve.env("WORD", "hello");
    let _node = world.start("node", serve);
    let ask = async |words: &[&str]| {
        world.hivemesh(&[words, &["--url", &format!("http://{listen}")]].concat()).await
    };

    for (words, expected) in [
        (["call", "all__get-env"], r#""GREETING": "hello""#),
        (["why", "Needs-Login"], "for a browser login, bridge `npx mcp-remote URL`"),
        (["why", "Needs-Login"], "down"),
        (["why", "wrapped"], "has started hivemesh itself on that list"),
        (["why", "by-any-address"], "it is hivemesh itself"),
    ] {
        eventually(expected, async || {
            such_that(ask(&words).await, |output| output.stdout.contains(expected))
        })
        .await;
    }
    let order = &ask(&["status", "--json"]).await.json()["order"];
    assert_eq!(order, &json!(["Needs-Login", "all", "by-any-address", "wrapped"]));
}

#[tokio::test]
async fn hive_mcp_manifests_are_ordered_and_clojure_code_fails_alone() {
    let world = World::default();
    let manifest = |id: &str, kind: &str, namespace: &str, needs: &str| {
        format!(
            "{{:addon/id {id:?} :addon/kind :addon :addon/type :{kind} :addon/init-ns {namespace:?} \
             :addon/init-fn \"new\" :addon/dependencies #{{{needs}}} :addon/config {{:label {id:?} :tools [{id:?}]}}}}"
        )
    };
    world.write("node/a.edn", manifest("a", "native", "probe", "\"b\""));
    world.write("node/app/resources/META-INF/hive-addons/b.edn", manifest("b", "native", "probe", ""));
    world.write("node/app/deps.edn", "{:paths [\"src\"]}");
    world.write("jar/META-INF/hive-addons/c.edn", manifest("c", "mcp-bridge", "acme.wiki.init", ""));
    run(world.command("python3", &["-m", "zipfile", "-c", "node/c.jar", "jar/META-INF"]), "").await.text();

    let node = world.node("node", &[]);
    assert_eq!(node.ready().await.report("status").await["order"], json!(["b", "a", "c"]));
    node.sees("a", "ready").await;
    let reason = node.sees("c", "down").await["reason"].to_string();
    assert!(
        reason.contains("acme.wiki.init/new is not linked") && reason.contains("keep it in hive-mcp"),
        "{reason}"
    );
}

#[tokio::test]
async fn a_program_in_an_archive_runs_from_the_state_folder_and_check_leaves_nothing() {
    let world = World::default();
    world.write(
        "app/addon.toml",
        Probe::process("packed", &["packed"]).with("command", ["bin/start"]).to_toml(&world),
    );
    world.write(
        "app/bin/start",
        format!("#!/bin/sh\npwd > ~/ran-in\nexec {:?} addon probe\n", binary("fixture")),
    );
    world.write("node/.keep", "");
    run(world.command("python3", &["-m", "zipfile", "-c", "node/app.zip", "app"]), "").await.text();

    std::fs::create_dir(world.path("tmp")).unwrap();
    let mut check = world.command(binary("hivemesh"), &["check", "node"]);
    check.env("TMPDIR", world.path("tmp"));
    assert_eq!(run(check, "").await.text(), "Load order:\n   1. packed\nNo problems.\n");
    assert!(world.path("tmp").read_dir().unwrap().next().is_none() && !world.path(".local").exists());

    let node = world.node("node", &["--state-dir", "state"]);
    node.sees("packed", "ready").await;
    assert_eq!(node.mcp().who("packed").await.unwrap(), "packed");
    assert!(std::fs::read_to_string(world.path("ran-in")).unwrap().contains("/state/archives/"));
}

/// Puts an archive in the folder `node`, whose tool `version` prints a file of the archive.
async fn pack(world: &World, node: &str, version: &str, more_keys: &str) {
    let tool = "[[tools]]\nname = 'version'\nrun = ['cat', 'version']";
    world.write("app/addon.toml", format!("id = 'packed'\ntype = 'external'\n{more_keys}\n{tool}"));
    world.write("app/version", version);
    run(world.command("python3", &["-m", "zipfile", "-c", "app.zip", "app"]), "").await.text();
    world.write(format!("{node}/app.zip"), std::fs::read(world.path("app.zip")).unwrap());
}

/// Waits until these are the versions that are unpacked in all of the default state folders.
async fn wait_for_unpacked(world: &World, expected: &[&str]) {
    eventually(&format!("only {expected:?} are unpacked"), async || {
        let list = "cat .local/state/hivemesh/*/archives/*/app/version | fold -w1 | sort";
        let versions = run(world.command("sh", &["-c", list]), "").await.stdout;
        such_that(versions, |versions| versions.lines().eq(expected.iter().copied()))
    })
    .await;
}

#[tokio::test]
async fn a_node_deletes_the_unpacked_archives_that_it_no_longer_uses_and_none_of_other_paths() {
    let world = World::default();
    let serve = |name: &str| world.node_from(name, world.command(binary("hivemesh"), &["serve"]));
    pack(&world, "other", "0", "").await;
    let mut other = serve("other");
    other.sees("packed", "ready").await;
    other.stop().await;

    pack(&world, "node", "1", "").await;
    let mut node = serve("node");
    node.sees("packed", "ready").await;
    for version in ["2", "3"] {
        pack(&world, "node", version, "timeout = 'never'").await;
        wait_for_unpacked(&world, &["0", "1", version]).await;
    }
    assert_eq!(node.mcp().call("version", json!({})).await.unwrap()["content"][0]["text"], "1");
    pack(&world, "node", "4", "").await;
    wait_for_unpacked(&world, &["0", "4"]).await;

    node.stop().await;
    pack(&world, "node", "5", "").await;
    node.start_again();
    wait_for_unpacked(&world, &["0", "5"]).await;
}

#[tokio::test]
async fn check_reads_an_api_document_inside_an_archive() {
    let world = World::default();
    world.write(
        "app/addon.toml",
        Manifest::new("api", "external").with("openapi", "api.json").to_toml(&world),
    );
    let paths = json!({"/pets": {"get": {"operationId": "listPets"}}});
    let document = json!({"openapi": "3.0.0", "servers": [{"url": "http://127.0.0.1:9"}], "paths": paths});
    world.write("app/api.json", document.to_string());
    run(world.command("python3", &["-m", "zipfile", "-c", "app.zip", "app"]), "").await.text();
    assert_eq!(world.hivemesh(&["check", "app.zip"]).await.text(), "Load order:\n   1. api\nNo problems.\n");
}

#[tokio::test]
async fn a_config_as_people_save_it_sets_switches_too() {
    let world = World::default();
    world.write(
        "node.toml",
        "\u{feff}# mine\r\n\r\nSTDIO = true\r\nlog_level = 'INFO'\r\nState_Dir = 'saved'\r\n",
    );
    let serve = world.command(binary("hivemesh"), &["serve", "--config", "node.toml"]);
    let output = run(serve, "{\"jsonrpc\": \"2.0\", \"id\": 7, \"method\": \"ping\"}\n").await;
    assert_eq!(output.json()["id"], 7);
    assert!(world.path("saved").is_dir(), "{output:?}");
}
