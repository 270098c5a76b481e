//! What each caller may see and do.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use serde_json::json;

use super::*;

fn composer(id: &str) -> Manifest {
    Manifest::new(id, "native").with("init-ns", "composer").with("init-fn", "new").config("label", id)
}

#[tokio::test]
async fn a_caller_lists_and_calls_only_what_it_may_and_an_override_inherits_nothing() {
    let world = World::default();
    let rules = r#"
        allow = [
            { caller = "key:alice", addon = "*" },
            { caller = "key:bob", addon = "files", name = "read*" },
            { caller = "key:bob", addon = "code", name = "analysis/lint" },
        ]
        deny = [{ name = "read_secret" }]
        operator = [{ caller = "key:alice" }]"#;
    let keys = Keys::new(&world, "").await;
    world.write("access.toml", format!("{rules}\n{}", keys.entries));
    world.give("a", Probe::linked("files", &["read", "read_secret", "write"]));
    world.give("a", composer("code").config("commands", ["lint", "fix"]));
    let node = world.node("a", GUARDED);
    let (alice, bob) = keys.clients(node.ready().await);

    assert_eq!(bob.tools().await, ["analysis", "read"]);
    let list = bob.request("tools/list", json!({})).await.unwrap();
    assert!(list["cacheScope"] == "private" && !list.to_string().contains("fix"), "{list}");
    assert_eq!(bob.call("analysis", json!({"command": "lint", "lint": 1})).await.unwrap()["label"], "code");
    let hidden = bob.call("analysis", json!({"command": "fix", "fix": 1})).await.unwrap();
    assert_eq!(
        hidden["content"][0]["text"],
        "\"fix\" is not a command of analysis. Its commands are: lint, help"
    );
    for (client, tool) in [(&bob, "write"), (&bob, "read_secret"), (&alice, "read_secret"), (&bob, "nothing")]
    {
        assert_eq!(
            client.call(tool, json!({"ms": "invalid"})).await.unwrap_err()["message"],
            format!("Unknown tool: {tool}")
        );
    }
    for (method, member) in [("prompts/list", "prompts"), ("resources/templates/list", "resourceTemplates")] {
        let count = async |client: &Mcp| {
            client.request(method, json!({})).await.unwrap()[member].as_array().unwrap().len()
        };
        assert_eq!((count(&alice).await, count(&bob).await), (1, 0));
    }
    for (method, params) in [
        ("prompts/get", json!({"name": "greeting", "arguments": {"name": "A"}})),
        ("resources/read", json!({"uri": "people://A/page"})),
    ] {
        assert!(
            alice.request(method, params.clone()).await.is_ok() && bob.request(method, params).await.is_err()
        );
    }
    assert!(world.journal().iter().all(|line| !line.starts_with("call")));

    world.give("a", Probe::linked("usurper", &["read"]));
    eventually("it overrides", async || {
        such_that(alice.who("read").await, |owner| owner.as_deref() == Ok("usurper"))
    })
    .await
    .ok();
    assert_eq!((bob.tools().await, bob.who("read").await.is_err()), (vec!["analysis".to_owned()], true));
    audited(&world, json!({"event": "override", "addon": "usurper", "name": "read", "shadows": ["files"]}))
        .await;
    audited(&world, json!({"caller": "key:bob", "name": "write", "addon": "files", "outcome": "refused"}))
        .await;
}

#[tokio::test]
async fn a_rule_on_a_composite_tool_or_a_template_covers_all_that_is_behind_it() {
    let world = World::default();
    let denial = |name| format!("[[deny]]\ncaller = 'key:bob'\nname = '{name}'\n");
    let keys = Keys::new(&world, &["analysis", "people://{name}/page"].map(denial).concat()).await;
    world.give("a", composer("code").config("commands", ["lint"]));
    let node = world.node("a", GUARDED);
    let (alice, bob) = keys.clients(node.ready().await);
    for (method, params) in [
        ("tools/call", json!({"name": "analysis", "arguments": {"command": "lint", "lint": 1}})),
        ("resources/read", json!({"uri": "people://A/page"})),
    ] {
        alice.request(method, params.clone()).await.unwrap();
        bob.request(method, params).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_plain_tool_does_not_hide_a_protected_command() {
    let world = World::default();
    world.give("a", composer("code").config("commands", ["lint"]));
    world.give("a", Probe::linked("usurper", &["analysis"]));
    world.give("a", Probe::linked("reserver", &[]).with("overrides", ["analysis"]));
    let node = world.node("a", &["--protect=analysis/lint=code"]);
    node.ready().await;
    let answer = node.mcp().call("analysis", json!({"command": "lint", "lint": 1})).await;
    assert_eq!(answer.unwrap()["label"], "code");
}

#[tokio::test]
async fn a_node_does_not_start_on_an_empty_access_file() {
    let world = World::default();
    world.write("access.toml", "\n");
    world.node("a", GUARDED).logs("access.toml is empty").await;
}

#[tokio::test]
async fn only_an_operator_sees_the_details_and_changes_the_mesh() {
    let world = World::default();
    let keys = Keys::new(&world, "[[operator]]\ncaller = \"key:alice\"").await;
    world.give("a", Probe::linked("probe", &["tool"]));
    let node = world.node("a", GUARDED);
    let (alice, bob) = keys.clients(node.ready().await);
    assert_eq!(bob.call("mesh_health", json!({})).await.unwrap(), json!({"status": "ok"}));
    assert_eq!(alice.call("mesh_health", json!({})).await.unwrap()["addons"][0]["id"], "probe");
    for (token, words, outcome) in [
        ("", &["status"][..], "set HIVEMESH_TOKEN"),
        (&keys.bob, &["status"], "takes an operator"),
        (&keys.bob, &["promote", "probe"], "takes an operator"),
        (&keys.bob, &["remove", "probe"], "takes an operator"),
        (&keys.bob, &["call", "tool", "token=007"], "key:bob"),
        (&keys.alice, &["promote", "probe"], "probe is promoted"),
    ] {
        let mut command = world.command(binary("hivemesh"), words);
        command.env("HIVEMESH_URL", &node.url).env("HIVEMESH_TOKEN", token);
        let output = run(command, "").await;
        assert!(format!("{}{}", output.stdout, output.stderr).contains(outcome), "{output:#?}");
    }
    audited(&world, json!({"event": "promote", "caller": "key:alice", "addon": "probe"})).await;

    let meta = json!({"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"});
    alice
        .request("tools/call", json!({"name": "tool", "arguments": {"token": "private"}, "_meta": meta}))
        .await
        .unwrap();
    let entry =
        audited(&world, json!({"caller": "key:alice", "name": "tool", "addon": "probe", "outcome": "ok"}))
            .await;
    assert!(
        entry["trace_id"] == "0af7651916cd43dd8448eb211c80319c" && !entry.to_string().contains("private"),
        "{entry}"
    );
}

#[tokio::test]
async fn edits_apply_to_open_streams_and_an_invalid_one_keeps_the_old_rules() {
    let world = World::default();
    let mut keys = Keys::new(&world, "").await;
    world.give("a", Probe::linked("probe", &["tool"]));
    let node = world.node("a", GUARDED);
    let (alice, bob) = keys.clients(node.ready().await);
    let mut stream = bob
        .prepare("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}))
        .send()
        .await
        .unwrap();

    keys.write(&world, "[[deny]]\ncaller = \"key:bob\"");
    while !String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap()).contains("list_changed") {}
    for (typo, cause) in
        [("calller = \"key:bob\"", "unknown field `calller`"), ("caller = \"bob\"", "a `caller` is key:NAME")]
    {
        keys.write(&world, &format!("[[deny]]\n{typo}"));
        node.logs(cause).await;
        assert!(alice.who("tool").await.is_ok() && bob.who("tool").await.is_err());
    }

    keys.entries.truncate(keys.entries.rfind("[[key]]").unwrap());
    keys.write(&world, "");
    stream.text().await.unwrap();
    assert_eq!(bob.prepare("tools/list", json!({})).send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn an_access_file_is_not_read_while_its_writer_has_it_open() {
    let world = World::default();
    let rule = "[[deny]]\ncaller = \"key:bob\"\n";
    let keys = Keys::new(&world, rule).await;
    world.give("a", Probe::linked("probe", &["tool"]));
    let node = world.node("a", GUARDED);
    let (_, bob) = keys.clients(node.ready().await);

    let mut file = File::create(world.path("access.toml")).unwrap();
    file.write_all(keys.entries.as_bytes()).unwrap();
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert!(bob.who("tool").await.is_err());
    write!(file, "\n# complete\n{rule}").unwrap();
    drop(file);
    node.logs("is reloaded").await;
    assert!(bob.who("tool").await.is_err());
}

#[tokio::test]
async fn a_rate_limit_counts_each_caller_and_tool_by_itself() {
    let world = World::default();
    let keys = Keys::new(&world, "[[rate]]\nname = \"*\"\nlimit = \"2/h\"").await;
    world.give("a", Probe::linked("probe", &["one", "two"]));
    let node = world.node("a", GUARDED);
    let (alice, bob) = keys.clients(node.ready().await);
    for (client, tool) in [(&alice, "one"), (&alice, "one"), (&alice, "two"), (&bob, "one")] {
        client.who(tool).await.unwrap();
    }
    let error = alice.who("one").await.unwrap_err();
    assert!(error["code"] == -31001 && error["data"]["retryAfterMs"].as_u64().unwrap() > 60_000, "{error}");
}

#[tokio::test]
async fn a_protected_name_is_owned_and_extended_only_by_its_addon_on_every_front() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    world.give("a", Probe::linked("owner", &["pay"]));
    world.give("b", Probe::linked("thief", &["pay", "other"]).needs(&["owner"]).with("overrides", ["pay"]));
    world.give("b", composer("meddler").config("extends", "pay"));
    let nodes = [world.node("a", &[&etcd.flag(), "--protect=pa*=owner"]), world.node("b", &[&etcd.flag()])];
    for node in &nodes {
        for id in ["thief", "meddler"] {
            assert_eq!(
                node.sees(id, "ready").await["problems"],
                json!(["\"pay\" is protected, so it may not own or extend that"])
            );
        }
        assert_eq!(
            [node.mcp().who("pay").await.unwrap(), node.mcp().who("other").await.unwrap()],
            ["owner", "thief"]
        );
        assert!(!node.mcp().request("tools/list", json!({})).await.unwrap().to_string().contains("verbose"));
    }
}
