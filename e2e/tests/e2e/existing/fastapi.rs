//! A FastAPI service, with the document that it generates.

use std::collections::BTreeSet;

use base64::prelude::*;
use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::clients::{make_certificate, serving, traced};

/// Checks a tool's result against the response to a direct request. Returns the texts that follow its body.
fn compare(result: &Value, direct: &Value) -> Vec<String> {
    let body = BASE64_STANDARD.decode(direct["body"].as_str().unwrap()).unwrap();
    let text = String::from_utf8_lossy(&body);
    let first = &result["content"][0];
    assert_eq!(result["isError"] == true, direct["status"].as_u64() >= Some(400), "{result}");
    if result["isError"] == true {
        return vec![first["text"].as_str().unwrap().strip_suffix(&*text).unwrap().to_owned()];
    }
    if let Some(structured) = result.get("structuredContent") {
        assert_eq!(
            *structured.get("result").unwrap_or(structured),
            serde_json::from_slice::<Value>(&body).unwrap()
        );
    } else if let Some(bytes) = first.get("data").or(first["resource"].get("blob")) {
        assert_eq!(*bytes, direct["body"]);
    } else {
        assert_eq!(first["text"], if body.is_empty() { "HTTP 204 No Content" } else { &text });
    }
    result["content"].as_array().unwrap()[1..]
        .iter()
        .map(|block| block["text"].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test]
async fn every_operation_gives_what_a_direct_call_gives_with_and_without_tls() {
    for scheme in ["http", "https"] {
        let world = World::default();
        let host = world.address().to_string();
        make_certificate(&world, &host);
        let url = format!("{scheme}://{host}:8080");
        let marina = |words: &[&str]| {
            let script = source("e2e/servers/marina.py");
            world.command(tool("python/bin/python"), &[&[script.to_str().unwrap(), &url], words].concat())
        };
        let server = world.start("marina", marina(&[]));
        server.logs("running on").await;
        let node = serving(&world, &format!("openapi = '{url}/openapi.json'")).await;

        let mut uncalled: BTreeSet<_> = node.mcp().tools().await.into_iter().collect();
        let mut notes = Vec::new();
        for direct in run(marina(&["direct"]), "").await.json().as_array().unwrap() {
            let tool = direct["tool"].as_str().unwrap();
            uncalled.remove(tool);
            notes.extend(compare(&traced(&node, tool, direct["arguments"].clone()).await, direct));
        }
        assert_eq!(json!(uncalled), json!(["mesh_health"]));
        assert_eq!(
            notes,
            [
                "Link: </boats?tag=a+b&tag=%26&page=3>; rel=\"next\"\nFor the next page, call again with page = 3",
                "Location: /boats/7",
                "HTTP 429 Too Many Requests (Retry-After: 30): ",
            ]
        );
    }
}
