//! The dashboard, in headless Chromium.

use hivemesh_e2e::harness::*;
use serde_json::json;

use crate::security::{GUARDED, Keys};

#[tokio::test]
async fn the_dashboard_shows_a_killed_addons_cause_calls_a_tool_and_opens_its_waterfall() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    world.give("host", Probe::process("base", &["lookup"]).config("broken-by", "{world}/broken"));
    let markup = "<img src=x onerror=alert(1)><b>bold</b>";
    world.give("host", Probe::linked("app", &["report"]).config("label", markup).needs(&["base"]));
    let keys = Keys::new(&world, "[[operator]]\ncaller = \"key:alice\"").await;
    let [front, _host] = ["front", "host"].map(|name| world.node(name, &[GUARDED, &[&etcd.flag()]].concat()));
    let mcp = front.mcp().with_token(&keys.alice);
    eventually("it is ready", async || mcp.who("report").await).await;
    let pid = mcp.call("lookup", json!({})).await.unwrap()["pid"].clone();
    world.write("broken", "");

    let setting = json!({
        "modules": tool("browser/node_modules"),
        "chromium": tool("browser/chromium"),
        "url": front.url,
        "pid": pid,
        "stranger": keys.bob,
        "operator": keys.alice,
    });
    let script = source("e2e/clients/dashboard.mjs");
    let seen = run(world.command("node", &[script.to_str().unwrap(), &setting.to_string()]), "").await.json();
    let has = |key: &str, text: &str| {
        assert!(seen[key].as_str().unwrap().contains(text), "{key} lacks {text}: {seen:#}")
    };
    has("cause", "it is broken");
    has("cause", "It affects 1 addon");
    has("description", markup);
    has("result", markup);
    has("failure", "base is down");
    assert_eq!(seen["found"], json!(["report"]));
    assert!(world.journal().contains(&format!("call {markup} typed in")));
    assert_eq!(
        seen["waterfall"],
        json!(["tools/call report on front", "to host on front", "app: report on host"])
    );
    assert_eq!(seen["mishaps"], json!([]));
}
