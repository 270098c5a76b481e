//! OpenAPI documents that others have published.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::clients::{SECRET, official, serving};
use super::web_server::WebServer;

fn count_operations(document: PathBuf) -> usize {
    let document: Value = serde_json::from_slice(&std::fs::read(document).unwrap()).unwrap();
    let items = document["paths"].as_object().into_iter().flat_map(|paths| paths.values());
    let items =
        items.map(|item| item["$ref"].as_str().map_or(item, |to| document.pointer(&to[1..]).unwrap()));
    let methods = ["get", "put", "post", "delete", "options", "head", "patch", "trace"];
    items.map(|item| methods.iter().filter(|method| item.get(method).is_some()).count()).sum()
}

#[tokio::test]
async fn every_operation_of_github_is_a_tool_that_the_official_clients_accept() {
    let world = World::default();
    let web = WebServer::start(&world).await;
    let document = tool("npm/node_modules/@octokit/openapi/generated/api.github.com.json");
    let keys = format!(
        "openapi = {document:?}\nbase-url = '{}'\nheaders.Authorization = 'Bearer ${{TOKEN}}'",
        web.url
    );
    let node = serving(&world, &keys).await;
    let expected = count_operations(document) + ["mesh_health"].len();
    let calls = json!([
        ["issues_list-for-repo", {"owner": "acme", "repo": "wiki", "state": "open", "per_page": 2}],
        ["issues_create", {"owner": "acme", "repo": "wiki", "body": {"title": "Typo", "milestone": null}}],
    ]);
    for seen in official(&world, &node, calls).await {
        assert_eq!(seen["tools"].as_array().unwrap().len(), expected);
        let [list, create] = [0, 1].map(|index| &seen["results"][index]["structuredContent"]);
        assert_eq!(list["target"], "/repos/acme/wiki/issues?state=open&per_page=2");
        assert_eq!(create["headers"]["authorization"], format!("Bearer {SECRET}"));
        let body: Value = serde_json::from_str(create["body"].as_str().unwrap()).unwrap();
        assert_eq!(body, json!({"title": "Typo", "milestone": null}));
    }
}

#[tokio::test]
async fn each_operation_of_the_example_documents_is_a_tool_or_has_a_reason() {
    let world = World::default();
    let mut documents = Vec::new();
    let web = WebServer::start(&world).await;
    for folder in ["2.0/json", "2.0/yaml", "3.0/json", "3.0/yaml", "3.1/json", "3.1/yaml"] {
        let files = tool(&format!("npm/node_modules/@readme/oas-examples/{folder}")).read_dir().unwrap();
        for file in files.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
            let as_json = file.to_str().unwrap().replace("/yaml/", "/json/").replace(".yaml", ".json");
            let operations = count_operations(as_json.into());
            // One that has only webhooks is an error.
            if operations == 0 {
                continue;
            }
            let id = format!("d{}", documents.len());
            let manifest = Manifest::new(&id, "external").with("openapi", file.to_str()).with("prefix", &*id);
            world.give("node", manifest.with("base-url", &*web.url));
            documents.push((id, file, operations));
        }
    }
    assert!(documents.len() > 100);
    let check = world.hivemesh(&["check", "node", "--json"]).await;
    assert_eq!(check.code, Some(0), "{}", check.stdout);
    let problems = check.json()["problems"].as_array().unwrap().clone();
    let node = world.node("node", &[]);
    for (id, ..) in &documents {
        node.sees(id, "ready").await;
    }

    let tools = node.mcp().tools().await;
    for (id, file, operations) in &documents {
        let reasons = problems
            .iter()
            .filter(|problem| problem["addon"] == **id)
            .map(|problem| problem["message"].as_str().unwrap());
        let skipped = reasons
            .filter(|reason| reason.contains(" is skipped: ") && !reason.starts_with("the webhook"))
            .count();
        let listed = tools.iter().filter(|name| name.starts_with(&format!("{id}__"))).count();
        assert_eq!(listed + skipped, *operations, "{}", file.display());
    }
    let reasons = problems
        .iter()
        .filter_map(|problem| Some(problem["message"].as_str()?.split_once(" is skipped: ")?.1));
    assert_eq!(reasons.collect::<BTreeSet<_>>(), ["it is a request that the service sends"].into());

    // A schema is compiled by its tool's first call, and the node says so if it cannot be.
    let mcp = node.mcp();
    for name in &tools {
        mcp.call(name, json!({"no such argument": 1})).await.ok();
    }
    assert!(!node.log().contains("unchecked") && web.process.log() == "listening\n");
}
