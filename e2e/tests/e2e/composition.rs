//! Addons that build on each other, wherever they run.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

fn linked(id: &str) -> Manifest {
    Manifest::new(id, "native").with("init-ns", "composer").with("init-fn", "new").config("label", id)
}

fn process(id: &str) -> Manifest {
    Manifest::new(id, "native")
        .with("command", json!([binary("fixture"), "addon", "composer"]))
        .config("label", id)
}

/// Nodes `a` and `b`, once both see `last` ready.
async fn two_nodes(world: &World, last: &str) -> (Etcd, Node, Node) {
    let etcd = Etcd::start(world, 1).await;
    let a = world.node("a", &[&etcd.flag()]);
    let b = world.node("b", &[&etcd.flag()]);
    a.sees(last, "ready").await;
    b.sees(last, "ready").await;
    (etcd, a, b)
}

fn failure(result: &Value) -> &str {
    assert_eq!(result["isError"], true, "{result}");
    result["content"][0]["text"].as_str().unwrap()
}

#[tokio::test]
async fn an_override_calls_what_it_shadows_down_a_chain_longer_than_the_limit_on_nesting() {
    let world = World::default();
    world.give("a", Probe::linked("0", &["search"]));
    for n in 1..=20 {
        let make = if n % 7 == 0 { process } else { linked };
        world.give(
            ["a", "b"][n % 2],
            make(&n.to_string()).needs(&[&(n - 1).to_string()]).config("wraps", ["search"]),
        );
    }
    let (_etcd, a, _b) = two_nodes(&world, "20").await;
    let answer = a.mcp().call("search", json!({})).await.unwrap();
    let layers = std::iter::successors(Some(&answer), |layer| layer.get("inner"))
        .map(|layer| layer["label"].as_str().unwrap().parse().unwrap());
    assert_eq!(layers.collect::<Vec<u8>>(), (0..=20).rev().collect::<Vec<_>>());
}

#[tokio::test]
async fn questions_of_an_override_and_of_what_it_shadows_both_reach_the_client() {
    let world = World::default();
    world.give("a", process("base").config("asks", ["search"]));
    world.give("b", process("guard").needs(&["base"]).config("asks", ["search"]).config("wraps", ["search"]));
    let (_etcd, a, _b) = two_nodes(&world, "guard").await;
    let mut params = json!({"name": "search", "_meta": {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}});
    for asker in ["guard", "base"] {
        let result = a.mcp().request("tools/call", params.clone()).await.unwrap();
        let (key, question) = result["inputRequests"].as_object().unwrap().iter().next().unwrap();
        assert_eq!(question["params"]["message"], asker);
        params["inputResponses"] =
            json!({key: {"action": "accept", "content": {"name": format!("for {asker}")}}});
        params["requestState"] = result["requestState"].clone();
    }
    let answer = &a.mcp().request("tools/call", params).await.unwrap()["structuredContent"];
    assert_eq!((&answer["name"], &answer["inner"]["name"]), (&json!("for guard"), &json!("for base")));
}

#[tokio::test]
async fn an_addon_reaches_its_dependencys_own_tool_and_no_other_addon() {
    for make in [linked, process] {
        let world = World::default();
        world.give("a", Probe::linked("db", &["query"]));
        world.give("a", Probe::linked("stranger", &["query"]).needs(&["db"]));
        world.give("b", make("app").needs(&["db"]).config("on-start", ["db", "query"]).with("timeout", "3s"));
        let (_etcd, a, _b) = two_nodes(&world, "app").await;
        a.sees("stranger", "ready").await;
        let mcp = a.mcp();
        let nest = async |addon: &str, arguments: Value| {
            mcp.call("nest", json!({"addon": addon, "tool": "query", "arguments": arguments})).await
        };
        assert_eq!(mcp.who("query").await.unwrap(), "stranger");
        assert_eq!(nest("db", json!({})).await.unwrap()["label"], "db");
        assert_eq!(mcp.call("look_up", json!({"name": "x"})).await.unwrap()["at_start"]["label"], "db");
        assert!(
            failure(&nest("stranger", json!({})).await.unwrap()).starts_with("app may not call stranger")
        );
        assert!(failure(&nest("db", json!({"ms": "x"})).await.unwrap()).starts_with("Invalid arguments"));

        // The dependency's own timeout is minutes, so only the outer deadline can end this.
        let outcome = nest("db", json!({"act": "hang", "token": "t"})).await;
        assert!(format!("{outcome:?}").contains("timed out"), "{outcome:?}");
        eventually("the nested call is dropped", async || {
            such_that(world.journal(), |all| all.contains(&"dropped db t".into()))
        })
        .await;
    }
}

#[tokio::test]
async fn a_loop_and_a_serial_addon_that_calls_itself_get_errors() {
    for (concurrency, cause) in
        [(64, "most likely in a loop: … -> loopy -> loopy"), (1, "is called again from its own call")]
    {
        for make in [linked, process] {
            let world = World::default();
            world.give("a", make("loopy").with("concurrency", concurrency));
            let result = world.node("a", &[]).ready().await.mcp().call("recur", json!({})).await.unwrap();
            assert!(failure(&result).contains(cause), "{result}");
        }
    }
}

#[tokio::test]
async fn extensions_follow_last_write_wins_and_go_with_their_addon() {
    let world = World::default();
    world.give(
        "a",
        linked("early").config("shares", ["score"]).config("data-schema", json!({"a": 1, "b": 1})),
    );
    world.give("a", Probe::linked("base", &["search"]));
    let late =
        process("late").needs(&["early"]).config("shares", ["score"]).config("data-schema", json!({"b": 2}));
    let late = world.give("b", late.config("extends", "search"));
    world.give("a", process("reader").needs(&["early", "base"]).config("wraps", ["search"]));
    let (_etcd, a, _b) = two_nodes(&world, "late").await;
    a.sees("reader", "ready").await;
    let mcp = a.mcp();
    let look_up = async |name: &str| mcp.call("look_up", json!({"name": name})).await.unwrap_or_default();
    assert_eq!(
        look_up("score").await,
        json!({"function": ["late", 20], "value": "late", "schema": {"a": 1, "b": 2}, "at_start": null})
    );
    assert_eq!(
        (&look_up("none").await["function"], &look_up("none").await["value"]),
        (&Value::Null, &Value::Null)
    );
    assert!(!mcp.tools().await.contains(&"score".to_owned()));
    let answer = mcp.call("search", json!({"verbose": true})).await.unwrap();
    assert_eq!((&answer["given"], &answer["inner"]["label"]), (&json!({"verbose": true}), &json!("base")));

    std::fs::remove_file(late).unwrap();
    let seen = eventually("it is withdrawn", async || {
        such_that(look_up("score").await, |found| found["value"] == "early")
    })
    .await;
    assert_eq!((&seen["function"], &seen["schema"]), (&json!(["early", 20]), &json!({"a": 1, "b": 1})));
    assert!(failure(&mcp.call("search", json!({"verbose": true})).await.unwrap()).contains("verbose"));
}

#[tokio::test]
async fn three_addons_on_two_nodes_make_one_tool_and_a_connected_client_sees_one_go() {
    let world = World::default();
    world.give("a", linked("one").config("commands", ["lint", "size"]));
    let two = world.give("b", process("two").needs(&["one"]).config("commands", ["lint", "hover"]));
    world.give("a", linked("three").needs(&["one"]).config("commands", ["refs"]));
    let (_etcd, a, _b) = two_nodes(&world, "two").await;
    a.sees("three", "ready").await;
    let mcp = a.mcp();
    let commands = async || {
        let list = mcp.request("tools/list", json!({})).await.unwrap();
        let tool = list["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "analysis").unwrap();
        let mut names: Vec<String> =
            serde_json::from_value(tool["inputSchema"]["properties"]["command"]["enum"].clone()).unwrap();
        assert!(
            names
                .iter()
                .all(|name| name == "help" || tool["inputSchema"]["properties"][name]["type"] == "integer")
        );
        names.sort();
        names.join(" ")
    };
    let run =
        async |command: &str| mcp.call("analysis", json!({"command": command, command: 1})).await.unwrap();
    let help = async || run("help").await["content"][0]["text"].as_str().unwrap().to_owned();
    assert_eq!(commands().await, "help hover lint refs size");
    for (command, owner) in [("size", "one"), ("lint", "two"), ("refs", "three")] {
        assert_eq!(run(command).await["label"], owner);
    }
    assert!(help().await.contains("hover: From two.\n  hover (integer, required)"));
    assert!(failure(&run("typo").await).contains("Its commands are: lint, size, "));
    assert!(
        failure(&mcp.call("analysis", json!({"command": "size"})).await.unwrap())
            .contains("\"size\" is a required property")
    );

    let mut stream = mcp
        .prepare("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}))
        .send()
        .await
        .unwrap();
    std::fs::remove_file(two).unwrap();
    while !String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap())
        .contains("notifications/tools/list_changed")
    {}
    assert_eq!(commands().await, "help lint refs size");
    assert_eq!(run("lint").await["label"], "one");
    assert!(!help().await.contains("From two"));
}

#[tokio::test]
async fn typed_prompts_and_resources_are_listed_and_served() {
    let world = World::default();
    world.give("a", linked("typed"));
    let node = world.node("a", &[]);
    let mcp = node.ready().await.mcp();
    let prompts = mcp.request("prompts/list", json!({})).await.unwrap();
    assert_eq!(
        prompts["prompts"],
        json!([{"name": "greeting", "description": "Greet someone.", "arguments": [{"name": "name", "description": "", "required": true}]}])
    );
    let prompt =
        mcp.request("prompts/get", json!({"name": "greeting", "arguments": {"name": "Ada"}})).await.unwrap();
    assert_eq!(
        prompt["messages"],
        json!([{"role": "user", "content": {"type": "text", "text": "Greet Ada."}}])
    );
    let page = mcp.request("resources/read", json!({"uri": "people://Ada%20L/page"})).await.unwrap();
    assert_eq!(
        page["contents"],
        json!([{"uri": "people://Ada%20L/page", "mimeType": "text/plain", "text": "The page of Ada L"}])
    );
}
