//! A Python gRPC server that knows nothing of hivemesh.

use hivemesh_e2e::harness::*;
use serde_json::json;

use super::clients::{SECRET, TRACE, failure, make_certificate, official, serving, traced};

async fn start_forest_server(world: &World, mode: &str) -> (Process, String) {
    let address = format!("{}:50051", world.address());
    let script = source("e2e/servers/forest.py");
    let command = world.command(tool("python/bin/python"), &[script.to_str().unwrap(), &address, mode]);
    let server = world.start("forest", command);
    server.logs("listening").await;
    (server, address)
}

#[tokio::test]
async fn a_server_is_called_through_reflection() {
    let world = World::default();
    let (mut server, address) = start_forest_server(&world, "reflection").await;
    let keys = format!("grpc = '{address}'\nheaders.X-Key = '${{TOKEN}}'\nmax-output = '4KiB'");
    let node = serving(&world, &keys).await;
    node.logs("acme.forest.Forest/Plant is skipped: it takes a stream").await;

    let leaf = json!({"ringCount": "9007199254740993", "kind": "ELM", "branches": [], "counts": {}});
    let tree = json!({
        "ringCount": "0", "kind": "OAK", "branches": [leaf], "counts": {"leaves": u64::MAX.to_string()},
        "planted": "2020-01-02T03:04:05Z", "seed": "AP8=",
    });
    for seen in official(&world, &node, json!([["Forest_Echo", tree], ["Forest_Grow", {"value": 2}]])).await {
        assert_eq!(seen["tools"].as_array().unwrap().len(), 4, "{seen}");
        assert_eq!(seen["results"][0]["structuredContent"], tree);
        let grown = &seen["results"][1]["structuredContent"];
        assert_eq!(json!([grown["messages"][1]["ringCount"], grown["truncated"]]), json!(["1", false]));
    }

    let call = async |tool, arguments| traced(&node, tool, arguments).await["structuredContent"].take();
    assert_eq!(
        call("Forest_Echo", json!({"ring_count": i64::MIN + 1})).await["ringCount"],
        "-9223372036854775807"
    );
    assert_eq!(call("Forest_Grow", json!({"value": u64::MAX})).await["truncated"], true);
    assert_eq!(call("Forest_Metadata", json!({"value": "x-key"})).await["value"], SECRET);
    assert!(call("Forest_Metadata", json!({"value": "traceparent"})).await.to_string().contains(TRACE));
    assert!(
        failure(&node, "Forest_Echo", json!({"rings": 1})).await.contains("unrecognized field name 'rings'")
    );
    let refused = failure(&node, "Forest_Metadata", json!({"value": "none"})).await;
    assert!(refused.starts_with("gRPC status NotFound: not in") && !refused.contains(SECRET), "{refused}");

    server.kill();
    assert!(!failure(&node, "Forest_Echo", json!({})).await.contains(&address));
    server.start_again();
    eventually("it is reached again", async || {
        such_that(call("Forest_Echo", json!({})).await, |tree| tree["kind"] == "OAK")
    })
    .await;
}

#[tokio::test]
async fn a_descriptor_set_stands_in_for_reflection() {
    let world = World::default();
    let (_server, address) = start_forest_server(&world, "plain").await;
    let include = format!("-I{}", source("e2e/servers").display());
    let protoc =
        ["-m", "grpc_tools.protoc", &include, "--include_source_info", "-oforest.binpb", "forest.proto"];
    run(world.command(tool("python/bin/python"), &protoc), "").await.text();
    world.give("node", Manifest::new("bare", "external").with("grpc", &*address));
    let keys =
        format!("grpc = '{address}'\ndescriptor-set = '../forest.binpb'\noperations = ['Forest_Echo']");
    let node = serving(&world, &keys).await;

    assert!(node.sees("bare", "down").await["reason"].to_string().contains("give a `descriptor-set`"));
    let list = node.mcp().request("tools/list", json!({})).await.unwrap();
    let tools: Vec<_> =
        list["tools"].as_array().unwrap().iter().filter(|tool| tool["name"] != "mesh_health").collect();
    let seen: Vec<_> =
        tools.iter().map(|tool| json!([tool["description"], tool["annotations"]["readOnlyHint"]])).collect();
    assert_eq!(seen, [json!(["Answers with the tree that it is given.", true])]);
    assert_eq!(node.mcp().call("Forest_Echo", json!({"kind": "ELM"})).await.unwrap()["kind"], "ELM");

    world.write(
        "typo.toml",
        format!("id = 'a'\ntype = 'external'\n{}", keys.replace("../", "").replace("Echo", "Eco")),
    );
    assert!(world.hivemesh(&["check", "typo.toml"]).await.stdout.contains("did you mean `Forest_Echo`?"));
}

#[tokio::test]
async fn every_method_of_an_edition_gives_what_a_direct_call_gives_with_and_without_tls() {
    let ticket = json!({"@type": "type.googleapis.com/acme.cargo.Ticket", "seat": 7});
    let parcel = json!({"weight": 0, "count": 2, "label": {"text": "é"}, "sizes": [1, 2], "content": ticket});
    let calls = [("Echo", parcel.clone()), ("Echo", json!({})), ("Issue", json!({})), ("Unload", parcel)];
    for scheme in ["http", "https"] {
        let world = World::default();
        let host = world.address().to_string();
        make_certificate(&world, &host);
        let address = format!("{scheme}://{host}:50051");
        let harbor = |words: &[&str]| {
            let script = source("e2e/servers/harbor.py");
            world.command(tool("python/bin/python"), &[&[script.to_str().unwrap(), &address], words].concat())
        };
        let server = world.start("harbor", harbor(&[]));
        server.logs("listening").await;
        let node = serving(&world, &format!("grpc = '{address}'")).await;
        node.logs("acme.harbor.Undescribed is skipped: the server does not describe it").await;

        let mcp = node.mcp();
        let direct = run(harbor(&[&json!(calls).to_string()]), "").await.json();
        for ((method, arguments), direct) in calls.iter().zip(direct.as_array().unwrap()) {
            let result = mcp.call(&format!("Harbor_{method}"), arguments.clone()).await.unwrap();
            assert_eq!(result.get("messages").unwrap_or(&result), direct, "{method}");
        }
        let sealed = mcp.call("Harbor_Seal", json!({})).await.unwrap();
        assert_eq!(sealed["content"], json!({"@type": "type.googleapis.com/acme.Unknown", "value": "CAE="}));
        assert!(
            mcp.call("Harbor_Seal", json!({"weight": 2000})).await.unwrap()["content"]["content"].is_object()
        );
    }
}
