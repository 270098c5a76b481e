//! What waits at a front is under a limit.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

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

/// With `--max-buffered=4MiB`, two of these are more than one addon's room for requests.
fn large_call(tool: &str, token: &str) -> Value {
    json!({"name": tool, "arguments": {"act": "hang", "token": token, "padding": "x".repeat(1200 << 10)}})
}

#[tokio::test]
async fn a_request_waits_for_room_only_as_long_as_its_addons_timeout() {
    let world = World::default();
    let node =
        serving_with(&world, probe().with("timeout", "1s"), &["--max-buffered=4MiB", "--stall-timeout=5m"])
            .await;
    // An upload that stops halfway keeps its room.
    let body = request(1, "tools/call", large_call("whoami", "")).to_string();
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\nmcp-name: whoami\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    let mut upload = TcpStream::connect(node.url.trim_start_matches("http://")).await.unwrap();
    upload.write_all((head + &body[..body.len() / 2]).as_bytes()).await.unwrap();
    eventually("a large request is refused", async || {
        let outcome = node.mcp().request("tools/call", large_call("whoami", "")).await;
        such_that(outcome, |outcome| outcome.as_ref().is_err_and(|error| error["code"] == OVERLOADED))
    })
    .await
    .unwrap_err();
}

#[tokio::test]
async fn a_large_request_on_stdio_does_not_wait_behind_another_of_its_addon() {
    let world = World::default();
    world.give("addons", probe());
    let serve = world.command(binary("fixture"), &["serve", "--stdio", "--max-buffered=4MiB", "addons"]);
    let mut serve = tokio::process::Command::from(serve);
    serve.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut node = serve.spawn().unwrap();
    let mut input = node.stdin.take().unwrap();
    for id in 1..=2 {
        let call = request(id, "tools/call", large_call("whoami", &id.to_string()));
        input.write_all(format!("{call}\n").as_bytes()).await.unwrap();
        world.notes(&format!("call probe {id}")).await;
    }
}
