use hivemesh_addon_sdk::testing::{Bench, Running};
use hivemesh_addon_sdk::{Addon, Event, Health, Result, Value, json};

use super::Greeter;

async fn start(config: Value) -> Result<Running<Greeter>> {
    Bench::default().config(config).start(Greeter::default()).await
}

async fn greeter() -> Running<Greeter> {
    start(json!({})).await.expect("it starts")
}

async fn hello(greeter: &Running<Greeter>, name: &str) -> Result<String> {
    greeter.call("hello", json!({"name": name})).await
}

#[test]
fn it_knows_its_id_before_it_starts() {
    assert_eq!(Greeter::default().identity().id.as_str(), "my-addon");
}

#[tokio::test]
async fn it_is_healthy_once_started() {
    assert_eq!(greeter().await.addon.health().await, Health::Ok);
}

#[tokio::test]
async fn it_does_not_start_with_a_misspelt_config() {
    let error = start(json!({"greting": "Hi"})).await.err().unwrap();
    assert!(error.message.contains("greting"));
}

#[tokio::test]
async fn it_publishes_hello_with_a_description_and_a_schema() {
    let tool = greeter().await.tool("hello").await.unwrap();
    assert_eq!(tool["description"], "Greet someone by name.");
    assert_eq!(tool["inputSchema"]["required"], json!(["name"]));
}

#[tokio::test]
async fn hello_is_safe_to_retry() {
    let tool = greeter().await.tool("hello").await.unwrap();
    assert_eq!(tool["annotations"]["readOnlyHint"], true);
}

#[tokio::test]
async fn hello_greets() {
    assert_eq!(hello(&greeter().await, "Ada").await.unwrap(), "Hello, Ada!");
}

#[tokio::test]
async fn hello_uses_the_configured_greeting() {
    let greeter = start(json!({"greeting": "Hi"})).await.unwrap();
    assert_eq!(hello(&greeter, "Ada").await.unwrap(), "Hi, Ada!");
}

#[tokio::test]
async fn hello_logs() {
    let greeter = greeter().await;
    hello(&greeter, "Ada").await.unwrap();
    assert!(matches!(greeter.events()[..], [Event::Log(_)]));
}

#[tokio::test]
async fn hello_refuses_an_empty_name() {
    let error = hello(&greeter().await, " ").await.unwrap_err();
    assert_eq!(error.message, "`name` is empty");
}

#[tokio::test]
async fn hello_refuses_a_missing_name() {
    let outcome = greeter().await.call::<String>("hello", json!({})).await;
    assert!(outcome.unwrap_err().message.contains("missing field `name`"));
}

#[tokio::test]
async fn an_unknown_tool_is_an_error() {
    let outcome = greeter().await.call::<String>("nope", json!({})).await;
    assert_eq!(outcome.unwrap_err().message, "Unknown tool: nope");
}

#[tokio::test]
async fn a_fresh_one_works_after_a_shutdown() {
    greeter().await.addon.shutdown().await;
    assert!(hello(&greeter().await, "Ada").await.is_ok());
}
