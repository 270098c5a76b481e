//! Tokens and rules fail closed, and a refusal says whose fault it is.

use super::*;
use crate::protocol::wire::{Stream, request};
use crate::security::tokens::Issuer;

/// A client whose token is for this node and has these claims too.
async fn client_with(issuer: &Issuer, node: &Node, mut claims: Value) -> Mcp {
    claims["sub"] = json!("ada");
    claims["aud"] = json!(node.mcp_url());
    node.mcp().with_token(&issuer.post("mint", claims).await)
}

#[tokio::test]
async fn an_outage_of_the_key_set_is_a_503_that_does_not_blame_the_token() {
    let world = World::default();
    let issuer = Issuer::start(&world).await;
    let mut node = issuer.guard(&world, "").await;
    let client = client_with(&issuer, &node, json!({})).await;
    drop(issuer);
    // It forgets any keys that it has fetched.
    node.restart().await;
    let response = client.prepare("tools/list", json!({})).send().await.unwrap();
    assert_eq!(response.status(), 503);
    assert!(!format!("{:?}", response.headers()).contains("invalid_token"), "{response:?}");
}

#[tokio::test]
async fn a_token_that_is_bound_to_a_key_is_not_a_bearer_token() {
    let world = World::default();
    let issuer = Issuer::start(&world).await;
    let node = issuer.guard(&world, "").await;
    for (claims, status) in [(json!({}), 200), (json!({"cnf": {"jkt": "thumbprint"}}), 401)] {
        let client = client_with(&issuer, &node, claims).await;
        assert_eq!(client.prepare("tools/list", json!({})).send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn an_event_streams_address_is_no_good_with_the_same_subjects_other_scopes() {
    let world = World::default();
    let issuer = Issuer::start(&world).await;
    let node = issuer.guard(&world, "").await;
    let wide = client_with(&issuer, &node, json!({"scope": "read write"})).await;
    let narrow = client_with(&issuer, &node, json!({"scope": "read"})).await;
    let mut stream = Stream::open(wide.http.get(&wide.url).header("accept", "text/event-stream")).await;
    let url = format!("{}{}", node.url, stream.data().await.unwrap());
    for (client, status) in [(wide, 202), (narrow, 404)] {
        let post = Mcp { url: url.clone(), ..client }.post(request(1, "ping", json!({})));
        assert_eq!(post.send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn an_access_file_that_is_emptied_keeps_its_last_rules() {
    for emptied in ["", "# [[deny]]\n# name = \"whoami\"\n"] {
        let world = World::default();
        world.write("access.toml", "[[deny]]\nname = \"whoami\"\n");
        let node = serving_with(&world, probe(), &["--access=access.toml"]).await;
        let refusal = node.mcp().who("whoami").await.unwrap_err();
        let mentions = || node.log().matches("access.toml").count();
        let before = mentions();
        world.write("access.toml", emptied);
        eventually("the node has read the file", async || such_that(mentions(), |now| *now > before)).await;
        assert_eq!(node.mcp().who("whoami").await, Err(refusal));
    }
}
