//! The rules that every call keeps, whatever its client and its addon do. Each file has one rule.

mod access;
mod answers;
mod arguments;
mod clients;
mod health;
mod limits;
mod lists;
mod once;
mod questions;
mod secrets;
mod servers;
mod upstream;

use hivemesh_e2e::harness::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::protocol::wire::text_of;
use crate::protocol::{mock, serving};
use crate::security::{GUARDED, Keys};

const OVERLOADED: i64 = -31001;

type Outcome = Result<Value, Value>;

/// One node, named `node`, that has these flags and has started an addon.
async fn serving_with(world: &World, addon: Manifest, flags: &[&str]) -> Node {
    world.give("node", addon);
    let node = world.node("node", flags);
    node.ready().await;
    node
}

/// A node whose callers authenticate, and a modern client for each of two callers.
struct Guarded {
    _node: Node,
    alice: Mcp,
    bob: Mcp,
}

impl Guarded {
    async fn start(world: &World, addon: Manifest, flags: &[&str]) -> Self {
        let keys = Keys::new(world, "").await;
        let node = serving_with(world, addon, &[GUARDED, flags].concat()).await;
        let (alice, bob) = keys.clients(&node);
        Self { _node: node, alice, bob }
    }
}

/// The fixture `faulty`, as a process and linked in. It needs the addon that [`probe`] gives.
fn faulty_addons() -> [Manifest; 2] {
    let addon = Manifest::new("faulty", "native").needs(&["probe"]);
    let linked = addon.clone().with("init-ns", "faulty").with("init-fn", "new");
    [addon.with("command", json!([binary("fixture"), "addon", "faulty"])), linked]
}

/// A linked addon whose tool `nest` calls a tool of `dependency`.
pub fn composer(dependency: &str) -> Manifest {
    Manifest::new("composer", "native")
        .with("init-ns", "composer")
        .with("init-fn", "new")
        .needs(&[dependency])
}

fn probe() -> Manifest {
    Probe::linked("probe", &["whoami"])
}

/// A bridge to the stdio mock, with its extra tools and these habits.
fn stdio_server(habits: &[&str]) -> Manifest {
    mock::stdio("mock", &[&["extras"], habits].concat())
}

/// Lets every call of the stdio mock's tool `hold` finish.
fn release(world: &World) {
    world.write("journal.release", "");
}

/// The id of the stdio mock's process that serves this client, once there is one.
async fn process_of(client: &Mcp) -> String {
    let result = eventually("a process answers", async || client.call("pid", json!({})).await).await;
    text_of(&result).to_owned()
}

/// Kills a process that the test's node has started, by its id.
fn kill(process: &str) {
    kill_process(Pid::from_raw(process.parse().unwrap()).unwrap(), Signal::KILL).ok();
}

/// Sends a request in the background. Aborting the task hangs up.
fn send(request: reqwest::RequestBuilder) -> JoinHandle<Outcome> {
    tokio::spawn(Mcp::outcome(request))
}

/// The whole body of the response to a request, with any notifications in it.
async fn body_of(request: reqwest::RequestBuilder) -> String {
    request.send().await.unwrap().text().await.unwrap()
}

/// All that a modern client is sent for a call, if it wants every log message.
async fn transcript(client: &Mcp, tool: &str, arguments: Value) -> String {
    let meta = json!({"io.modelcontextprotocol/logLevel": "debug"});
    body_of(client.prepare("tools/call", json!({"name": tool, "arguments": arguments, "_meta": meta}))).await
}

/// A call whose arguments are this very text, which a `Value` may be unable to hold.
fn raw_call(node: &Node, tool: &str, arguments: &str) -> reqwest::RequestBuilder {
    let params = format!(r#"{{"name":"{tool}","arguments":{arguments}}}"#);
    node.mcp().post(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#))
}

/// The params of a modern call by a client that has these capabilities.
fn call_with(capabilities: Value, tool: &str, arguments: Value) -> Value {
    let meta = json!({"io.modelcontextprotocol/clientCapabilities": capabilities});
    json!({"name": tool, "arguments": arguments, "_meta": meta})
}

/// The key and the content of the one question in an `input_required` result.
#[track_caller]
fn question_in(result: &Value) -> (&str, &Value) {
    let question = result["inputRequests"].as_object().and_then(|all| all.iter().next());
    let (key, question) = question.unwrap_or_else(|| panic!("no question in {result}"));
    (key, question)
}

/// The params of the round that answers the question in `result`.
fn answering(params: &Value, result: &Value, answer: Value) -> Value {
    let (key, _) = question_in(result);
    let mut params = params.clone();
    params["inputResponses"] = json!({key: answer});
    if let Some(state) = result.get("requestState") {
        params["requestState"] = state.clone();
    }
    params
}
