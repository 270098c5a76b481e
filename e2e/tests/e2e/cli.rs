//! The command line, on the demo that the README starts with.

use hivemesh_e2e::harness::*;
use serde_json::json;

#[tokio::test]
async fn the_demo_serves_and_the_commands_show_and_call_it() {
    let world = World::default();
    let node = world.node_from(
        "demo",
        world.command(binary("hivemesh"), &["serve", source("addons/toolbox").to_str().unwrap()]),
    );
    node.logs(&format!("connect an MCP client to {}", node.mcp_url())).await;
    let ask = async |words: &[&str]| world.hivemesh(&[words, &["--url", &node.url]].concat()).await;

    let status = ask(&["status", "--json"]).await.json();
    assert_eq!((&status["coordinator"], &status["order"]), (&json!("demo"), &json!(["toolbox"])));
    assert_eq!(
        status["addons"][0]["instances"][0],
        json!({"node": "demo", "state": "ready", "reason": null, "version": "0.1.0"})
    );
    assert!(
        ask(&["status"])
            .await
            .text()
            .starts_with("ADDON    VERSION  STATE  NODES\ntoolbox  0.1.0    ready  demo\n")
    );
    assert!(ask(&["tools"]).await.text().contains("count_words  toolbox"));
    assert_eq!(ask(&["call", "echo", "message=007"]).await.text(), "007\n");
    assert_eq!(
        ask(&["call", "count_words", r#"{"text": "a b\nç"}"#]).await.json(),
        json!({"words": 3, "lines": 2, "characters": 5})
    );
    assert!(ask(&["call", "sha256", "text=abc"]).await.text().starts_with("ba7816bf8f01cfea"));
    assert_eq!(ask(&["call", "mesh_health"]).await.json()["status"], "ok");
    assert_eq!(ask(&["call", "echo"]).await.code, Some(1));
    assert_eq!(ask(&["call", "nothing"]).await.stderr, "error: Unknown tool: nothing\n");
    assert_eq!(world.hivemesh(&["status", "--url", &format!("{}:1", world.address())]).await.code, Some(3));
}

#[tokio::test]
async fn check_prints_the_order_and_the_problems_and_starts_nothing() {
    let world = World::default();
    world.give("good", Probe::process("a", &[]).needs(&["b"]));
    world.give("good", Probe::process("b", &[]).with("timeuot", "1s"));
    let output = world.hivemesh(&["check", "good", "--json"]).await;
    assert_eq!((output.code, &output.json()["order"]), (Some(0), &json!(["b", "a"])));
    let warning = json!({"severity": "warning", "file": "good/b.toml", "line": 4, "addon": "b", "message": "unknown key `timeuot`", "hint": "did you mean `timeout`?"});
    assert_eq!(output.json()["problems"], json!([warning]));

    world.give("good", Probe::process("b", &[]).needs(&["a"]));
    let output = world.hivemesh(&["check", "good"]).await;
    assert!(
        output.code == Some(1)
            && output.stdout.contains("a.toml:3: its dependencies form a cycle: a -> b -> a"),
        "{output:#?}"
    );
    assert_eq!(world.journal(), [""; 0]);
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_config_file() {
    let world = World::default();
    world.give("etc/addons", Probe::linked("found", &[]));
    world.write(
        "etc/node.toml",
        "addons = [\"addons\"]\nname = \"file\"\ngroup = \"file\"\nAdvertise = \"file\"\n",
    );
    let mut serve = world.command(binary("fixture"), &["serve"]);
    serve
        .env("HIVEMESH_CONFIG", "etc/node.toml")
        .env("HIVEMESH_NAME", "variable")
        .env("HIVEMESH_GROUP", "variable");
    let status = world.node_from("flag", serve).ready().await.report("status").await;
    let node = &status["nodes"][0];
    assert_eq!(
        json!([node["name"], node["group"], node["address"], status["order"]]),
        json!(["flag", "variable", "file:7701", ["found"]])
    );
}
