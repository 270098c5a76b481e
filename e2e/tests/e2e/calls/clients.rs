//! Clients work with the habits that real ones have, and in browsers.

use reqwest::{Method, Response};

use super::upstream::{INSTRUCTIONS, Server, Upstream};
use super::*;
use crate::protocol::LEGACY;
use crate::protocol::wire::{initialize, request};

/// A header's value, or the empty string.
fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

#[tokio::test]
async fn initialize_with_an_old_or_empty_session_id_opens_a_new_session() {
    let world = World::default();
    let node = serving(&world, probe()).await;
    let client = node.mcp();
    for old in ["from-before", ""] {
        let response = client.post(initialize(LEGACY)).header("mcp-session-id", old).send().await.unwrap();
        assert_eq!(response.status(), 200, "{old:?}");
        let new = header(&response, "mcp-session-id");
        assert!(!new.is_empty() && new != old);
        Mcp::outcome(client.post(request(1, "ping", json!({}))).header("mcp-session-id", new)).await.unwrap();
    }
}

#[tokio::test]
async fn only_a_page_from_an_allowed_host_gets_cors_headers() {
    const ALLOWED: &str = "https://chat.example";
    const ALLOW_ORIGIN: &str = "access-control-allow-origin";
    let world = World::default();
    let guarded = Guarded::start(&world, probe(), &["--allowed-hosts=chat.example"]).await;
    let anonymous = Mcp::new(guarded.alice.url.clone());
    let preflight = async |origin: &str| {
        let request = anonymous.http.request(Method::OPTIONS, &anonymous.url).header("origin", origin);
        let request = request.header("access-control-request-method", "POST");
        request.header("access-control-request-headers", "authorization,content-type").send().await.unwrap()
    };
    let post = async |client: &Mcp, origin: &str| {
        client.post(initialize(LEGACY)).header("origin", origin).send().await.unwrap()
    };

    let response = preflight(ALLOWED).await;
    assert!(response.status().is_success(), "{response:?}");
    assert_eq!(header(&response, ALLOW_ORIGIN), ALLOWED);
    // A wildcard does not cover this header.
    assert!(header(&response, "access-control-allow-headers").to_lowercase().contains("authorization"));

    let response = post(&guarded.alice, ALLOWED).await;
    assert_eq!((response.status().as_u16(), header(&response, ALLOW_ORIGIN)), (200, ALLOWED));
    let exposed = header(&response, "access-control-expose-headers").to_lowercase();
    assert!(exposed.contains("mcp-session-id") || exposed == "*", "{response:?}");

    let response = post(&anonymous, ALLOWED).await;
    assert_eq!((response.status().as_u16(), header(&response, ALLOW_ORIGIN)), (401, ALLOWED));

    for response in
        [preflight("https://other.example").await, post(&guarded.alice, "https://other.example").await]
    {
        assert_eq!((response.status().as_u16(), header(&response, ALLOW_ORIGIN)), (403, ""));
    }
}

#[tokio::test]
async fn instructions_name_their_addon_and_its_prefix() {
    let world = World::default();
    let upstream = Upstream::start(&world, Server::answer).await;
    let node = serving(&world, upstream.bridge().with("prefix", "acme")).await;
    let greeting = Mcp::outcome(node.mcp().post(initialize(LEGACY))).await.unwrap();
    let instructions = greeting["instructions"].as_str().unwrap();
    assert!(
        ["upstream", "acme", INSTRUCTIONS].iter().all(|part| instructions.contains(part)),
        "{instructions}"
    );
}
