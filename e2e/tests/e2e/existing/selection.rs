//! Choosing and rewriting an addon's tools, and keeping the entries of a server list apart.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

fn entry(label: &str) -> Value {
    json!({"command": "python3", "args": [source("e2e/mocks/labelled.py"), label]})
}

fn serving_list(world: &World, servers: Value, flags: &[&str]) -> Node {
    world.write("mcp.json", json!({"mcpServers": servers}).to_string());
    let mut serve = world.command(binary("fixture"), &[&["serve", "mcp.json"], flags].concat());
    serve.envs([
        ("SPACE", "staff"),
        ("LIMIT", "5"),
        ("USER", "pat"),
        ("XDG_DATA_HOME", "/data"),
        ("SSH_AUTH_SOCK", "/agent"),
    ]);
    world.node_from("node", serve)
}

#[tokio::test]
async fn a_tool_that_is_left_out_or_renamed_overrides_nothing_and_cannot_be_called() {
    let world = World::default();
    world.give("node", Probe::linked("base", &["read", "write", "wipe"]));
    let chosen = Probe::process("top", &["read", "write", "wipe", "write_secret", "put", "other"])
        .needs(&["base"])
        .with("include", ["read", "w*", "put", "missing"])
        .with("exclude", ["wipe", "*_secret"])
        .with("rewrite", json!({"write": {"name": "put"}}));
    world.give("node", chosen);
    let node = world.node("node", &[]);
    node.sees("top", "ready").await;

    let mcp = node.mcp();
    assert_eq!(mcp.tools().await, ["mesh_health", "read", "write", "wipe", "put"]);
    for (tool, owner) in [("read", "top"), ("write", "base"), ("wipe", "base"), ("put", "top")] {
        assert_eq!(mcp.who(tool).await.unwrap(), owner, "{tool}");
    }
    assert!(mcp.who("write_secret").await.is_err() && mcp.who("other").await.is_err());
    node.logs(r#"`include` has "missing", which matches none of its tools"#).await;
    node.logs("its own tool put is left out").await;
}

#[tokio::test]
async fn a_caller_can_neither_see_nor_replace_a_fixed_argument() {
    let world = World::default();
    let mut wiki = entry("wiki");
    let arguments = json!({"space": "${SPACE}", "limit": "${LIMIT}"});
    wiki["hivemesh"] =
        json!({"rewrite": {"search": {"name": "find", "description": "Ours", "arguments": arguments}}});
    wiki["disabledTools"] = json!(["environment"]);
    let node = serving_list(&world, json!({"wiki": wiki}), &[]);
    node.sees("wiki", "ready").await;

    let mcp = node.mcp();
    let schema =
        json!({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]});
    let tools = mcp.request("tools/list", json!({})).await.unwrap()["tools"].take();
    assert_eq!(
        tools.as_array().unwrap()[1..],
        [json!({"name": "wiki__find", "description": "Ours", "inputSchema": schema})]
    );
    let seen =
        mcp.call("wiki__find", json!({"query": "q", "space": "board", "SPACE": "board"})).await.unwrap();
    assert_eq!(seen, json!({"query": "q", "space": "staff", "limit": 5}));
    assert!(
        mcp.call("wiki__search", json!({})).await.is_err()
            && mcp.call("wiki__environment", json!({})).await.is_err()
    );
}

#[tokio::test]
async fn a_server_gets_the_users_variables_and_names_are_cut_to_the_length_that_is_set() {
    let world = World::default();
    let node = serving_list(&world, json!({"a-rather-long-name": entry("a")}), &["--max-name-length=26"]);
    node.sees("a-rather-long-name", "ready").await;
    let tools = node.mcp().tools().await;
    assert_eq!((&*tools[1], tools[2].len()), ("a-rather-long-name__search", 26));
    let seen = node.mcp().call(&tools[2], json!({})).await.unwrap();
    assert_eq!(
        json!([seen["USER"], seen["XDG_DATA_HOME"], seen["SSH_AUTH_SOCK"], seen["SPACE"]]),
        json!(["pat", "/data", null, null])
    );
}

#[tokio::test]
async fn entries_with_one_resource_uri_can_each_be_read_unless_an_addon_overrides_it() {
    let world = World::default();
    std::fs::create_dir(world.path("node")).unwrap();
    let node = serving_list(&world, json!({"live": entry("live"), "test": entry("test")}), &[]);
    node.sees("live", "ready").await;
    node.sees("test", "ready").await;
    let mcp = node.mcp();
    let read = async |uri: &str| {
        let content = mcp.request("resources/read", json!({"uri": uri})).await?["contents"][0].take();
        assert_eq!(content["uri"], uri);
        Ok::<_, Value>(content["text"].clone())
    };
    let listed = async || {
        let resources = mcp.request("resources/list", json!({})).await.unwrap()["resources"].take();
        resources
            .as_array()
            .unwrap()
            .iter()
            .map(|resource| resource["uri"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let alias = "hivemesh-entry://live/db://schema";
    assert_eq!(listed().await, ["db://schema", alias]);
    assert_eq!(read("db://schema").await.unwrap(), "test db://schema");
    assert_eq!(read(alias).await.unwrap(), "live db://schema");
    assert_eq!(read("hivemesh-entry://live/db://users").await.unwrap(), "live db://users");

    let command = json!(["python3", source("e2e/mocks/labelled.py"), "guard", "no-templates"]);
    world.give("node", Manifest::new("guard", "mcp-bridge").with("command", command));
    node.sees("guard", "ready").await;
    assert_eq!(listed().await, ["db://schema"]);
    assert_eq!(read("db://schema").await.unwrap(), "guard db://schema");
    assert!(read(alias).await.is_err());
}

#[tokio::test]
async fn an_edit_that_withholds_more_holds_even_if_it_cannot_start_or_a_namesake_of_its_file_is_broken() {
    let world = World::default();
    let save = |servers: Value| world.write("mcp.json", json!({"mcpServers": servers}).to_string());
    world.write("other/mcp.json", "{");
    let servers = json!({"typo": entry("a"), "unset": entry("b"), "gone": entry("c"), "kept": entry("d")});
    let node = serving_list(&world, servers, &["other/mcp.json"]);
    for id in ["typo", "unset", "gone", "kept"] {
        node.sees(id, "ready").await;
    }
    let narrowed = |program: &str| json!({"command": program, "disabledTools": ["environment"]});
    save(json!({"typo": narrowed("pyhton3"), "unset": narrowed("${UNSET}"), "kept": {"command": "pyhton3"}}));
    for id in ["typo", "unset", "gone"] {
        node.sees(id, "down").await;
        assert!(node.mcp().call(&format!("{id}__environment"), json!({})).await.is_err(), "{id}");
    }
    node.sees("kept", "degraded").await;
    assert_eq!(node.mcp().call("kept__environment", json!({})).await.unwrap()["USER"], "pat");
}
