//! The reference servers, as an official client sees them directly and through two nodes.

use std::fs;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::wire::text_of;
use super::{linked_fixture, serving, two_fronts};

async fn observe(world: &World, era: &str, target: Value, requests: &[Value]) -> Value {
    let mut client = world.command("node", &[source("e2e/clients/observe.mjs").to_str().unwrap()]);
    client.arg(tool("npm/node_modules")).args([era, &target.to_string(), &json!(requests).to_string()]);
    run(client, "").await.json()
}

fn call(name: &str, arguments: Value) -> Value {
    json!(["tools/call", {"name": name, "arguments": arguments}])
}

fn npm(name: &str) -> String {
    tool(&format!("npm/node_modules/@modelcontextprotocol/server-{name}/dist/index.js")).display().to_string()
}

/// Takes out the mesh's own tool, and the members that the modern revision adds.
fn comparable(mut seen: Value) -> Value {
    if let Some(result) = seen.get_mut("result").and_then(Value::as_object_mut) {
        result.retain(|key, _| !["resultType", "ttlMs", "cacheScope"].contains(&key.as_str()));
        if let Some(Value::Object(about)) = result.get_mut("_meta")
            && about.remove("io.modelcontextprotocol/serverInfo").is_some()
            && about.is_empty()
        {
            result.remove("_meta");
        }
        for list in ["tools", "prompts", "resources", "resourceTemplates"] {
            if let Some(Value::Array(entries)) = result.get_mut(list) {
                entries.retain(|entry| entry["name"] != "mesh_health");
            }
        }
    }
    seen
}

/// Returns what the direct client saw. `requests` must leave the server as they found it.
async fn is_the_same_through_two_nodes(world: &World, command: Value, requests: &[Value]) -> Value {
    let requests = [requests, &[json!(["tools/list", {}])]].concat();
    let direct = observe(world, "legacy", command.clone(), &requests).await;
    let etcd = Etcd::start(world, 1).await;
    let bridge = Manifest::new("server", "mcp-bridge").with("command", command);
    let [front, _host] = two_fronts(world, &etcd, bridge).await;
    for era in ["legacy", "modern"] {
        let meshed = observe(world, era, json!(front.mcp_url()), &requests).await;
        let instructions = |seen: &Value| seen["instructions"].as_str().unwrap_or_default().trim().to_owned();
        assert!(instructions(&meshed).contains(&instructions(&direct)));
        for (at, request) in requests.iter().enumerate() {
            let [meshed, direct] =
                [&meshed, &direct].map(|observed| comparable(observed["seen"][at].clone()));
            assert_eq!(meshed, direct, "{era}: {request}");
        }
    }
    direct["seen"].clone()
}

#[tokio::test]
async fn server_everything_is_the_same_and_a_modern_client_answers_its_questions() {
    let team = json!({"type": "ref/prompt", "name": "completable-prompt"});
    let requests = [
        call("trigger-elicitation-request", json!({})),
        call("trigger-sampling-request", json!({"prompt": "Hello"})),
        call("echo", json!({"message": "é\n\"😀"})),
        call("get-sum", json!({"a": 0.1, "b": 0.2})),
        call("get-tiny-image", json!({})),
        call("get-annotated-message", json!({"messageType": "error", "includeImage": true})),
        call("get-resource-links", json!({"count": 2})),
        call("get-structured-content", json!({"location": "Chicago"})),
        call("trigger-long-running-operation", json!({"duration": 0.1, "steps": 2})),
        json!(["prompts/list", {}]),
        json!(["prompts/get", {"name": "args-prompt", "arguments": {"city": "Oslo"}}]),
        json!(["prompts/get", {"name": "args-prompt"}]),
        json!(["completion/complete", {"ref": team, "argument": {"name": "department", "value": "S"}}]),
        json!(["resources/list", {}]),
        json!(["resources/templates/list", {}]),
        json!(["resources/read", {"uri": "demo://resource/static/document/features.md"}]),
    ];
    let seen =
        is_the_same_through_two_nodes(&World::default(), json!(["node", npm("everything")]), &requests).await;
    assert_eq!(seen[0]["questions"].as_array().unwrap().len(), 1);
    assert!(seen[0]["result"].to_string().contains("Tester"), "{}", seen[0]);
}

#[tokio::test]
async fn server_filesystem_is_the_same() {
    let world = World::default();
    let note = world.write("shared/note.txt", "");
    let requests = [
        call("write_file", json!({"path": note, "content": "one\r\ntwo é"})),
        call("read_text_file", json!({"path": note})),
        call("edit_file", json!({"path": note, "edits": [{"oldText": "one", "newText": "1"}]})),
        call("directory_tree", json!({"path": world.path("shared")})),
        call("read_text_file", json!({"path": world.path("outside")})),
        call("list_allowed_directories", json!({})),
    ];
    let command = json!(["node", npm("filesystem"), world.path("shared")]);
    let seen = is_the_same_through_two_nodes(&world, command, &requests).await;
    assert_eq!(text_of(&seen[1]["result"]), "one\r\ntwo é");
}

#[tokio::test]
async fn server_memory_is_the_same() {
    let world = World::default();
    let entity = json!({"name": "mesh", "entityType": "thing", "observations": ["has nodes"]});
    let requests = [
        call("create_entities", json!({"entities": [entity]})),
        call("search_nodes", json!({"query": "nodes"})),
        call("add_observations", json!({"observations": [{"entityName": "nobody", "contents": []}]})),
        call("delete_entities", json!({"entityNames": ["mesh"]})),
        call("read_graph", json!({})),
    ];
    let file = format!("MEMORY_FILE_PATH={}", world.path("memory.jsonl").display());
    let seen =
        is_the_same_through_two_nodes(&world, json!(["env", file, "node", npm("memory")]), &requests).await;
    assert_eq!(seen[1]["result"]["structuredContent"]["entities"], json!([entity]));
}

#[tokio::test]
async fn mcp_server_git_is_the_same() {
    let world = World::default();
    let file = world.write("repository/file", "old\n");
    let repository = world.path("repository");
    let commit = "cd repository && git init -q && git add . && git -c user.name=T -c user.email=t@test commit -qm First";
    run(world.command("sh", &["-c", commit]), "").await.text();
    fs::write(file, "new\n").unwrap();
    let requests = [
        call("git_diff_unstaged", json!({"repo_path": repository})),
        call("git_status", json!({"repo_path": repository})),
        call("git_log", json!({"repo_path": repository})),
        call("git_show", json!({"repo_path": repository, "revision": "missing"})),
    ];
    let command = json!([tool("python-servers/bin/mcp-server-git")]);
    let seen = is_the_same_through_two_nodes(&world, command, &requests).await;
    assert!(text_of(&seen[0]["result"]).contains("+new"));
}

#[tokio::test]
async fn mcp_server_time_is_the_same() {
    // A result holds today's date in the source zone, so that is a zone where midnight is hours away.
    let hour = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 % 24;
    let zone = if (6..18).contains(&hour) { "UTC" } else { "Etc/GMT-12" };
    let requests = [
        call(
            "convert_time",
            json!({"source_timezone": zone, "time": "12:00", "target_timezone": "Asia/Tokyo"}),
        ),
        call("get_current_time", json!({"timezone": "Nowhere"})),
    ];
    let command = json!([tool("python-servers/bin/mcp-server-time"), "--local-timezone", "UTC"]);
    let seen = is_the_same_through_two_nodes(&World::default(), command, &requests).await;
    assert!(text_of(&seen[0]["result"]).contains("+09:00"));
}

#[tokio::test]
async fn a_legacy_client_answers_each_round_of_a_modern_addons_elicitation() {
    let world = World::default();
    let node = serving(&world, linked_fixture()).await;
    let requests = [call("test_input_required_result_multi_round", json!({}))];
    let seen = &observe(&world, "legacy", json!(node.mcp_url()), &requests).await["seen"][0];
    assert_eq!(seen["questions"].as_array().unwrap().len(), 2);
    assert_eq!(text_of(&seen["result"]), r#"state-ok: [{"action":"accept","content":{"name":"Tester"}}]"#);
}
