//! What the tests of external addons ask of a node, as a bare client and through the official ones.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

pub const SECRET: &str = "s3cret-t0ken";
pub const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

pub const CERTIFICATE: &str = "server.crt";

/// Writes [`CERTIFICATE`] and `server.key`.
pub fn make_certificate(world: &World, host: &str) {
    let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    world.write(CERTIFICATE, made.cert.pem());
    world.write("server.key", made.signing_key.serialize_pem());
}

/// A node that has `TOKEN` set and trusts any [`CERTIFICATE`], once its one addon is ready.
pub async fn serving(world: &World, keys: &str) -> Node {
    world.write("node/it.toml", format!("id = 'it'\ntype = 'external'\n{keys}"));
    let mut serve = world.command(binary("hivemesh"), &["serve"]);
    serve.env("TOKEN", SECRET);
    if world.path(CERTIFICATE).exists() {
        serve.env("SSL_CERT_FILE", CERTIFICATE);
    }
    let node = world.node_from("node", serve);
    node.sees("it", "ready").await;
    node
}

/// The text of a call that must fail.
pub async fn failure(node: &Node, tool: &str, arguments: Value) -> String {
    let outcome = node.mcp().call(tool, arguments).await.unwrap();
    assert_eq!(outcome["isError"], true, "{outcome}");
    outcome["content"][0]["text"].as_str().unwrap().to_owned()
}

/// The whole result of a call that is part of [`TRACE`].
pub async fn traced(node: &Node, tool: &str, arguments: Value) -> Value {
    let meta = json!({"traceparent": format!("00-{TRACE}-b7ad6b7169203331-01"), "tracestate": "acme=1"});
    node.mcp()
        .request("tools/call", json!({"name": tool, "arguments": arguments, "_meta": meta}))
        .await
        .unwrap()
}

/// What each official client, in each era, lists and gets for `calls`.
pub async fn official(world: &World, node: &Node, calls: Value) -> Vec<Value> {
    let target = json!(node.mcp_url()).to_string();
    let calls = calls.to_string();
    let modules = tool("npm/node_modules");
    let mut seen = Vec::new();
    for flavour in ["v1", "v2-legacy", "v2-modern", "auto", "legacy"] {
        let is_python = !flavour.starts_with('v');
        let mut client =
            world.command(if is_python { tool("python/bin/python") } else { "node".into() }, &[]);
        if is_python {
            client.arg(source("e2e/clients/list_and_call.py"));
        } else {
            client.arg(source("e2e/clients/list_and_call.mjs")).arg(&modules);
        }
        client.args([flavour, &target, &calls]);
        seen.push(run(client, "").await.json());
    }
    seen
}
