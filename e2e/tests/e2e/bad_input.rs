//! Bad manifests, settings and messages get an error that names the place and the cause, and harm nothing else.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

#[tokio::test]
async fn bad_manifests_are_reported_with_file_line_and_hint_and_the_others_start() {
    let world = World::default();
    let good = world.give("a", Probe::linked("good", &["works"]));
    world.write("a/malformed.toml", "id = \"m\"\ntype = native\n");
    world.write("a/twin.toml", std::fs::read(good).unwrap());
    world.give("a", Probe::linked("unset", &[]).config("key", "${NO_SUCH_VARIABLE}"));
    let node = world.node("a", &[]);
    assert_eq!(node.ready().await.mcp().who("works").await.unwrap(), "good");
    node.logs("malformed.toml:2: invalid TOML").await;
    node.logs("twin.toml:2: the id good is already used by").await;
    let reason = node.sees("unset", "down").await["reason"].take();
    assert!(
        reason.as_str().unwrap().contains("unset.toml:1: `config` uses the variable NO_SUCH_VARIABLE"),
        "{reason}"
    );
}

#[tokio::test]
async fn bad_messages_get_the_errors_that_the_specification_prescribes() {
    let world = World::default();
    world.give("a", Probe::linked("probe", &["tool"]));
    let node = world.node("a", &["--max-message=64KiB"]);
    let mcp = node.ready().await.mcp();
    let call = |name: &str, arguments: Value| {
        mcp.prepare("tools/call", json!({"name": name, "arguments": arguments}))
    };
    let legacy = |method: &str| mcp.post(json!({"jsonrpc": "2.0", "id": 1, "method": method}));
    for (request, status, code) in [
        (mcp.post("{\"jsonrpc\":"), 400, -32700),
        (mcp.post("{\"id\":1,\"method\":\"ping\"}"), 400, -32600),
        (mcp.post("[]"), 400, -32600),
        (mcp.post(" ".repeat(70_000)), 413, -32600),
        (call("missing", json!({})), 200, -32602),
        (call("tool", json!([1])), 200, -32602),
        (mcp.prepare("no/such", json!({})), 404, -32601),
        (legacy("no/such"), 200, -32601),
        (legacy("tools/list").header("mcp-protocol-version", "2026-07-28"), 400, -32602),
        (call("tool", json!({})).header("mcp-name", "other"), 400, -32020),
        (call("tool", json!({})).header("origin", "https://example.com"), 403, -32600),
        (call("tool", json!({})).header("host", "example.com"), 403, -32600),
    ] {
        let response = request.send().await.unwrap();
        assert_eq!(response.headers().contains_key("connection"), [403, 413].contains(&status));
        let seen = response.status().as_u16();
        let body = response.json::<Value>().await.unwrap();
        assert_eq!((seen, &body["error"]["code"]), (status, &json!(code)), "{body}");
    }
    let result = mcp.call("tool", json!({"ms": "soon"})).await.unwrap();
    assert_eq!(result["isError"], true);
    assert_eq!(result["content"][0]["text"], "Invalid arguments for tool: `ms` is not of type \"integer\"");
    assert_eq!(world.journal(), ["start probe", "ready probe"]);
}

#[tokio::test]
async fn a_node_refuses_to_start_on_bad_settings_and_says_what_to_do() {
    let world = World::default();
    world.write("typo.toml", "\nlisen = \"127.0.0.1:0\"\n");
    world.write("short.toml", "lease = \"1s\"\n");
    world.write("damaged/state.json", "{\"format\":1,");
    world.write("newer/state.json", "{\"format\":2,\"entries\":[]}");
    world.write("garbled/registry.db", "This is not a database.");
    for (flag, cause) in [
        ("--listen=0.0.0.0:0", "pass --allow-unauthenticated"),
        ("--config=typo.toml", "typo.toml:2: unknown key `lisen` (did you mean `listen`?)"),
        ("--config=short.toml", "short.toml:1: `lease` is invalid: a lease lasts from 2s"),
        ("--state-dir=damaged", "restore it, or move it away"),
        ("--state-dir=newer", "it has format 2"),
        ("--state-dir=garbled", "garbled/registry.db: it is damaged: file is not a database; restore it"),
        ("--roles=front", "it needs every role"),
        ("nowhere", "cannot read nowhere"),
    ] {
        let output = world.hivemesh(&["serve", "--stdio", flag]).await;
        assert!(output.code == Some(1) && output.stderr.contains(cause), "{output:#?}");
    }
}
