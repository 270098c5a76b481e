//! A legacy server's question reaches the client that it is for, in a form that this client knows.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::upstream::{Server, Upstream};
use super::*;
use crate::protocol::LEGACY;
use crate::protocol::wire::{Session, Stream, initialize, request};

/// `params`, from a modern client that takes questions and has this name in its `clientInfo`.
fn from_client(name: &str, mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({"elicitation": {}});
    params["_meta"]["io.modelcontextprotocol/clientInfo"] = json!({"name": name, "version": "1"});
    params
}

fn ask(message: &str) -> Value {
    json!({"name": "ask", "arguments": {"token": message}})
}

/// A call that the server works on for as long as the stream is kept.
async fn keep_busy(client: &Mcp, name: &str) -> Stream {
    Stream::open(client.prepare("tools/call", from_client(name, mock::work("busy", 300.0)))).await
}

async fn assert_the_newest_call_is_asked(client: &Mcp) {
    let _busy = keep_busy(client, "editor").await;
    let ignored = client.request("tools/call", from_client("editor", ask("first"))).await.unwrap();
    assert_eq!(question_in(&ignored).1["params"]["message"], "first");

    let params = from_client("editor", ask("second"));
    let asked = client.request("tools/call", params.clone()).await.unwrap();
    assert_eq!(question_in(&asked).1["params"]["message"], "second");
    let answer = json!({"action": "decline"});
    let result = client.request("tools/call", answering(&params, &asked, answer.clone())).await.unwrap();
    assert_eq!(result["structuredContent"], answer);
}

#[tokio::test]
async fn a_question_goes_to_the_newest_call_when_all_calls_are_one_callers() {
    let world = World::default();
    let guarded = Guarded::start(&world, stdio_server(&[]), &[]).await;
    assert_the_newest_call_is_asked(&guarded.alice).await;
}

#[tokio::test]
async fn a_question_goes_to_the_newest_call_when_all_anonymous_calls_have_one_client_info() {
    let world = World::default();
    let node = serving(&world, stdio_server(&[])).await;
    assert_the_newest_call_is_asked(&node.mcp()).await;
}

#[tokio::test]
async fn a_question_is_refused_when_anonymous_calls_differ_in_their_client_info() {
    let world = World::default();
    let node = serving(&world, stdio_server(&[])).await;
    let _busy = keep_busy(&node.mcp(), "editor").await;
    let result = node.mcp().request("tools/call", from_client("chat", ask("Sure?"))).await.unwrap();
    assert!(result["structuredContent"]["error"].is_object(), "{result}");
}

#[tokio::test]
async fn with_a_concurrency_of_one_each_client_gets_its_own_question() {
    let world = World::default();
    let node = serving(&world, stdio_server(&[]).with("concurrency", 1)).await;
    let (first, second) = (Session::open(&node, LEGACY).await, Session::open(&node, LEGACY).await);
    let answer = async |session: &Session, mut call: Stream, message: &str| {
        let (question, answer) = (call.next().await, json!({"action": "accept", "content": {"by": message}}));
        assert_eq!(question["params"]["message"], message, "{question}");
        session.answer(&node, &question, &answer).await;
        assert_eq!(call.next().await["result"]["structuredContent"], answer);
    };
    let first_call = first.call(&node, ask("first")).await;
    let mut second_call = Box::pin(second.call(&node, ask("second")));
    let early = timeout(Duration::from_secs(1), &mut second_call).await;
    assert!(early.is_err(), "the second call ran while the first waited for its answer");
    answer(&first, first_call, "first").await;
    answer(&second, second_call.await, "second").await;
}

#[tokio::test]
async fn a_bridge_declares_sampling_with_tools_to_a_legacy_server() {
    let world = World::default();
    let upstream = Upstream::start(&world, Server::answer).await;
    let _node = serving(&world, upstream.bridge()).await;
    let params = upstream.server().requests_of("initialize").next().unwrap().message["params"].clone();
    assert!(params["capabilities"]["sampling"]["tools"].is_object(), "{params}");
}

#[tokio::test]
async fn sampling_with_tools_reaches_only_a_client_that_has_declared_it() {
    let world = World::default();
    let node = serving(&world, stdio_server(&[])).await;
    let tools = json!([{"name": "search", "inputSchema": {"type": "object"}}]);
    let sampling = json!({"messages": [], "maxTokens": 1, "tools": tools});
    let arguments = json!({"token": "", "method": "sampling/createMessage", "instead": sampling});
    let call = async |capability: Value| {
        let params = call_with(json!({"sampling": capability}), "ask", arguments.clone());
        node.mcp().request("tools/call", params).await.unwrap()
    };
    let refused = call(json!({})).await;
    assert!(refused["structuredContent"]["error"].to_string().contains("sampling.tools"), "{refused}");
    assert_eq!(question_in(&call(json!({"tools": {}})).await).1["params"], sampling);
}

const LOGIN: &str = "https://example.test/login";

fn login_required() -> Value {
    let elicitation = json!({"mode": "url", "elicitationId": "1", "url": LOGIN, "message": "Log in"});
    json!({"code": -32042, "message": "Log in first", "data": {"elicitations": [elicitation]}})
}

/// A node, and its server, which fails the first call with [`login_required`].
async fn requiring_a_login(world: &World) -> (Upstream, Node) {
    let upstream =
        Upstream::start(world, |server, request| match (request.method(), server.count("tools/call")) {
            ("tools/call", 1) => request.error(login_required()),
            _ => server.answer(request),
        })
        .await;
    let node = serving(world, upstream.bridge()).await;
    (upstream, node)
}

/// The result once a modern client has answered the login's elicitation, and how many calls the server got.
async fn after_the_login(action: &str) -> (Value, usize) {
    let world = World::default();
    let (upstream, node) = requiring_a_login(&world).await;
    let params = call_with(json!({"elicitation": {"url": {}}}), "write", json!({}));
    let asked = node.mcp().request("tools/call", params.clone()).await.unwrap();
    let (_, question) = question_in(&asked);
    assert_eq!(question["method"], "elicitation/create");
    assert!(question["params"]["mode"] == "url" && question["params"]["url"] == LOGIN, "{question}");
    let result =
        node.mcp().request("tools/call", answering(&params, &asked, json!({"action": action}))).await;
    (result.unwrap(), upstream.count("tools/call"))
}

#[tokio::test]
async fn an_error_that_requires_a_url_elicitation_reaches_a_legacy_client_unchanged() {
    let world = World::default();
    let (_upstream, node) = requiring_a_login(&world).await;
    let session = Session::open(&node, LEGACY).await;
    assert_eq!(session.request(&node, "tools/call", json!({"name": "write"})).await, Err(login_required()));
}

#[tokio::test]
async fn a_modern_client_that_accepts_a_required_url_elicitation_has_the_tool_called_again() {
    let (result, calls) = after_the_login("accept").await;
    assert_eq!((text_of(&result), calls), ("1", 2));
}

#[tokio::test]
async fn a_modern_client_that_declines_a_required_url_elicitation_gets_a_failed_result() {
    let (result, calls) = after_the_login("decline").await;
    assert_eq!((&result["isError"], calls), (&json!(true), 1), "{result}");
}

#[tokio::test]
async fn a_modern_client_without_url_elicitation_is_told_that_it_lacks_the_capability() {
    let world = World::default();
    let (_upstream, node) = requiring_a_login(&world).await;
    let params = call_with(json!({"elicitation": {}}), "write", json!({}));
    assert_eq!(node.mcp().request("tools/call", params).await.unwrap_err()["code"], -32021);
}

#[tokio::test]
async fn a_nested_call_that_requires_a_url_elicitation_asks_within_the_outer_call() {
    let world = World::default();
    let (_upstream, node) = requiring_a_login(&world).await;
    world.give("node", composer("upstream"));
    node.sees("composer", "ready").await;
    let arguments = json!({"addon": "upstream", "tool": "write", "arguments": {}});
    let params = call_with(json!({"elicitation": {"url": {}}}), "nest", arguments);
    let asked = node.mcp().request("tools/call", params.clone()).await.unwrap();
    assert_eq!(question_in(&asked).1["params"]["url"], LOGIN);
    assert!(asked["requestState"].is_string(), "the outer call's finished work is not carried: {asked}");
    let next_round = answering(&params, &asked, json!({"action": "accept"}));
    assert_eq!(text_of(&node.mcp().request("tools/call", next_round).await.unwrap()), "1");
}

#[tokio::test]
async fn cancelling_a_call_frees_the_nested_call_that_has_asked() {
    let world = World::default();
    world.give("node", stdio_server(&[]).with("concurrency", 1));
    let node = serving(&world, composer("mock")).await;
    let arguments = json!({"addon": "mock", "tool": "ask", "arguments": {"token": "Sure?"}});
    let session = Session::open(&node, LEGACY).await;
    let mut call = session.call(&node, json!({"name": "nest", "arguments": arguments})).await;
    assert_eq!(call.next().await["params"]["message"], "Sure?");
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    session.tell(&node, cancel).await;

    timeout(PATIENCE, node.mcp().call("pid", json!({}))).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_nested_calls_question_reaches_a_modern_client_with_nothing_added() {
    let world = World::default();
    world.give("node", stdio_server(&[]));
    let node = serving(&world, composer("mock")).await;
    let arguments = json!({"addon": "mock", "tool": "ask", "arguments": {"token": "Sure?"}});
    let params = call_with(json!({"elicitation": {}}), "nest", arguments);
    let asked = node.mcp().request("tools/call", params).await.unwrap();
    let members: Vec<_> = question_in(&asked).1.as_object().unwrap().keys().collect();
    assert_eq!(members, ["method", "params"]);
}

const SMALL_MESSAGES: &str = "--max-message=64KiB";

/// An answer that a node with [`SMALL_MESSAGES`] refuses.
#[derive(Clone, Copy)]
enum BadAnswer {
    TooLargeWithIdFirst,
    TooLargeWithIdLast,
    NotJson,
    NotJsonWithIdInTheMiddle,
    InABatch,
}

impl BadAnswer {
    const ALL: [Self; 5] = [
        Self::TooLargeWithIdFirst,
        Self::TooLargeWithIdLast,
        Self::NotJson,
        Self::NotJsonWithIdInTheMiddle,
        Self::InABatch,
    ];

    fn text(self, question: &Value) -> String {
        let id = &question["id"];
        let large = json!({"action": "accept", "content": {"text": "x".repeat(200_000)}});
        match self {
            Self::TooLargeWithIdFirst => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{large}}}"#),
            Self::TooLargeWithIdLast => format!(r#"{{"result":{large},"jsonrpc":"2.0","id":{id}}}"#),
            Self::NotJson => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"number":NaN}}}}"#),
            Self::NotJsonWithIdInTheMiddle => {
                format!(r#"{{"result":{{"number":NaN}},"id":{id},"more":{{}}}}"#)
            }
            Self::InABatch => format!(r#"[{{"jsonrpc":"2.0","id":{id},"result":{{"action":"decline"}}}}]"#),
        }
    }

    /// The mock's result is the error that its question got.
    fn assert_is_reported_in(self, response: &Value) {
        let reason = match self {
            Self::TooLargeWithIdFirst | Self::TooLargeWithIdLast => "--max-message",
            Self::NotJson | Self::NotJsonWithIdInTheMiddle => "Parse error",
            Self::InABatch => "has batches",
        };
        let error = response["result"]["structuredContent"]["error"].to_string();
        assert!(error.contains("answer cannot be read") && error.contains(reason), "{response}");
    }
}

#[tokio::test]
async fn an_answer_that_is_refused_over_http_fails_its_question() {
    let world = World::default();
    let node = serving_with(&world, stdio_server(&[]), &[SMALL_MESSAGES]).await;
    let session = Session::open(&node, LEGACY).await;
    for answer in BadAnswer::ALL {
        let mut call = session.call(&node, ask("Sure?")).await;
        let text = answer.text(&call.next().await);
        let refusal = session.post(&node, Value::Null).body(text).send().await.unwrap();
        assert!(refusal.status().is_client_error(), "{refusal:?}");
        answer.assert_is_reported_in(&timeout(PATIENCE, call.next()).await.unwrap());
    }
}

#[tokio::test]
async fn an_answer_that_is_refused_over_stdio_fails_its_question() {
    let world = World::default();
    world.give("addons", stdio_server(&[]));
    let command = world.command(binary("hivemesh"), &["serve", "--stdio", SMALL_MESSAGES, "addons"]);
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut node = command.spawn().unwrap();
    let mut input = node.stdin.take().unwrap();
    let mut output = BufReader::new(node.stdout.take().unwrap()).lines();
    let mut exchange = async |line: String, key: &str, expected: Value| {
        input.write_all(format!("{line}\n").as_bytes()).await.unwrap();
        loop {
            let line = timeout(PATIENCE, output.next_line()).await.unwrap().unwrap().unwrap();
            let message: Value = serde_json::from_str(&line).unwrap();
            if message[key] == expected {
                return message;
            }
        }
    };
    exchange(initialize(LEGACY).to_string(), "id", json!(0)).await;
    for (id, answer) in (1..).zip(BadAnswer::ALL) {
        let call = request(id, "tools/call", ask("Sure?"));
        let question = exchange(call.to_string(), "method", json!("elicitation/create")).await;
        answer.assert_is_reported_in(&exchange(answer.text(&question), "id", json!(id)).await);
    }
}
