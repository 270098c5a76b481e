//! What waits at a front is under a limit.

use super::*;
use crate::protocol::wire::{Stream, request};

#[tokio::test]
async fn calls_past_the_limit_do_not_wait_for_a_starting_addon() {
    const MAX_WAITING: usize = 1024;
    const CALLS: usize = 1100;
    let world = World::default();
    let node = serving_with(&world, Probe::linked("ready", &[]), &["--max-batch=2000"]).await;
    let slow = probe().config("start-ms", 600_000).with("overrides", ["whoami"]).with("timeout", "5s");
    world.give("node", slow);
    node.sees("probe", "starting").await;
    let batch: Value =
        (0..CALLS).map(|id| request(id as u64, "tools/call", json!({"name": "whoami"}))).collect();
    let answers = Stream::open(node.mcp().post(batch)).await.next().await;
    let errors = || answers.as_array().unwrap().iter().map(|answer| &answer["error"]);
    let refused = errors().filter(|error| error["code"] == OVERLOADED).count();
    let waited = errors().filter(|error| error.to_string().contains("timed out")).count();
    assert_eq!((waited, refused), (MAX_WAITING, CALLS - MAX_WAITING));
}

/// A stream that listens to these resources, or the error that refuses it.
async fn listen(client: &Mcp, uris: Vec<String>) -> Result<Stream, Value> {
    let params = json!({"notifications": {"resourceSubscriptions": uris}});
    let mut stream = Stream::of(client.prepare("subscriptions/listen", params).send().await.unwrap());
    match stream.next().await.get("error") {
        Some(error) => Err(error.clone()),
        None => Ok(stream),
    }
}

#[tokio::test]
async fn a_subscription_to_an_overlong_uri_is_refused() {
    let world = World::default();
    let node = serving(&world, probe()).await;
    let uri = |length: usize| vec![format!("mock://{}", "x".repeat(length))];
    assert!(listen(&node.mcp(), uri(4 << 10)).await.is_ok());
    assert!(listen(&node.mcp(), uri(9 << 10)).await.is_err());
}

#[tokio::test]
async fn the_subscriptions_of_all_streams_together_are_limited() {
    let world = World::default();
    let node = serving(&world, probe()).await;
    let (client, mut streams) = (node.mcp(), Vec::new());
    let error = loop {
        assert!(streams.len() < 39, "none of {} streams was refused", streams.len());
        let uris = (0..1000).map(|number| format!("mock://{}/{number}", streams.len())).collect();
        match listen(&client, uris).await {
            Ok(stream) => streams.push(stream),
            Err(error) => break error,
        }
    };
    assert!(!streams.is_empty() && error["code"] == OVERLOADED, "{error}");
}
