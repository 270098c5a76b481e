//! The faults that gateways are known for, each of which must be impossible here.

use futures_util::future::join_all;
use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::mock::{self, notes, work};
use super::wire::{Session, Stream, text_of};
use super::{LEGACY, serving, two_fronts};

#[tokio::test]
async fn dead_slow_and_silent_servers_leave_everyone_elses_list_alone() {
    let world = World::default();
    let node = serving(&world, Probe::linked("good", &["fine"])).await;
    let bridge = |id, command: &[&str]| Manifest::new(id, "mcp-bridge").with("command", command);
    world.give("node", bridge("dead", &["false"]));
    world.give("node", bridge("silent", &["sleep", "300"]));
    world.give("node", mock::stdio("slow", &["listless"]).with("start-timeout", "10m"));
    notes(&world, "list", 1).await;
    node.sees("dead", "down").await;
    assert_eq!(node.mcp().tools().await, ["mesh_health", "fine"]);
    assert_eq!(node.mcp().who("fine").await.unwrap(), "good");
}

#[tokio::test]
async fn an_invalid_definition_is_left_out_and_reported() {
    let world = World::default();
    let invalid = r#"{"name":"broken","inputSchema":{"type":"string"}},{"inputSchema":{}},7"#;
    let node = serving(&world, mock::stdio("mock", &[]).with("env", json!({"TOOLS": invalid}))).await;
    assert_eq!(node.mcp().tools().await.len(), 11);
    let status = node.report("status").await.to_string();
    assert!(status.contains("broken") && status.contains("inputSchema"), "{status}");
}

#[tokio::test]
async fn definitions_arguments_results_and_errors_cross_two_nodes_byte_for_byte() {
    const ODD: &str =
        r#"{"z":123456789012345678901234567890,"a":[1.0,1e400,-0,0.10000000000000000001,"\u00e9",null]}"#;
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let schema =
        r##"{"type":"object","$defs":{"n":{"maximum":18446744073709551617}},"if":{"$ref":"#/$defs/n"}}"##;
    let definition = format!(
        r#"{{"x-new":{ODD},"name":"odd","inputSchema":{schema},"annotations":{{"x":{ODD}}},"_meta":{ODD}}}"#
    );
    let bridge = mock::stdio("mock", &[]).with("env", json!({"TOOLS": definition}));
    let [front, _host] = two_fronts(&world, &etcd, bridge).await;
    let send = async |method: &str, params: String| {
        let message =
            format!(r#"{{"jsonrpc":"2.0","id":9007199254740993,"method":"{method}","params":{params}}}"#);
        let body = front.mcp().post(message).send().await.unwrap().text().await.unwrap();
        assert!(body.contains(r#""id":9007199254740993"#), "{body}");
        body
    };
    assert!(send("tools/list", "{}".into()).await.contains(&definition));

    let members = [format!(r#""arguments":{ODD}"#), format!(r#""x-new":{ODD}"#), format!(r#""_meta":{ODD}"#)];
    let body = send("tools/call", format!(r#"{{"name":"line",{}}}"#, members.join(","))).await;
    let received: Value = serde_json::from_str(&body).unwrap();
    assert!(members.iter().all(|member| text_of(&received["result"]).contains(member)), "{received}");

    for member in [
        format!(
            r#""result":{{"x-new":{ODD},"content":[],"isError":true,"structuredContent":{ODD},"_meta":{ODD}}}"#
        ),
        format!(r#""error":{{"code":-7,"message":"no","data":{ODD}}}"#),
    ] {
        let body =
            send("tools/call", json!({"name": "say", "arguments": {"member": member}}).to_string()).await;
        assert!(body.contains(&member), "{body}");
    }
}

#[tokio::test]
async fn callers_with_the_same_ids_get_only_their_own_replies_progress_and_questions() {
    let world = World::default();
    let (_server, bridge) = mock::http(&world, "streamable", &[]).await;
    let node = &serving(&world, bridge).await;
    join_all((0..12).map(async |caller| {
        let token = caller.to_string();
        let session = Session::open(node, LEGACY).await;
        let mut call = session.call(node, work(&token, 0.2)).await;
        assert_eq!(call.next().await["params"], json!({"progressToken": 1, "progress": 1, "message": token}));
        assert_eq!(text_of(&call.next().await["result"]), token);

        let mut call = session.call(node, json!({"name": "ask", "arguments": {"token": token}})).await;
        let question = call.next().await;
        let answer = json!({"action": "accept", "content": {"by": token}});
        assert_eq!(question["params"]["message"], token);
        session.answer(node, &question, &answer).await;
        assert_eq!(call.next().await["result"]["structuredContent"], answer);
    }))
    .await;
}

#[tokio::test]
async fn a_stdio_servers_question_is_refused_when_it_could_be_for_another_client() {
    let world = World::default();
    let node = serving(&world, mock::stdio("mock", &[])).await;
    let first = Session::open(&node, LEGACY).await;
    let second = Session::open(&node, LEGACY).await;
    let _busy = first.call(&node, work("first", 300.0)).await;
    let reply =
        second.call(&node, json!({"name": "ask", "arguments": {"token": "second"}})).await.next().await;
    assert!(reply["result"]["structuredContent"]["error"].to_string().contains("which client"), "{reply}");
}

#[tokio::test]
async fn logs_on_stdout_a_flood_on_stderr_and_an_endless_cursor_do_no_harm() {
    let world = World::default();
    let node = serving(&world, mock::stdio("mock", &["noisy", "endless"])).await;
    assert_eq!(node.mcp().tools().await.len(), 11);
    for _ in 0..10 {
        assert_eq!(text_of(&node.mcp().call("mirror", json!({"text": "hello"})).await.unwrap()), "hello");
    }
    assert_eq!(mock::count(&world, "initialize"), 1);
}

#[tokio::test]
async fn large_messages_cross_two_nodes_to_a_synchronous_server_and_larger_ones_are_refused() {
    const LIMIT: usize = 16 << 20;
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let [front, _host] = two_fronts(&world, &etcd, mock::stdio("mock", &["synchronous"])).await;
    let client = front.mcp();
    let mirror = async |text: String| {
        let result = client.call("mirror", json!({"text": text})).await.unwrap();
        assert!(text_of(&result) == text);
    };
    join_all((0..8).map(|digit| mirror(digit.to_string().repeat(256 << 10)))).await;
    mirror("x".repeat(LIMIT - 1024)).await;
    // The mock escapes each of these as six bytes.
    let error = client.call("mirror", json!({"text": "é".repeat(LIMIT / 6 + 1)})).await.unwrap_err();
    assert!(error.to_string().contains("--max-message"), "{error}");
    mirror("it still works".into()).await;
}

#[tokio::test]
async fn no_child_or_grandchild_outlives_a_restart_a_stop_or_a_kill() {
    let world = World::default();
    let bridge = mock::stdio("mock", &["parent"]);
    let mut node = serving(&world, bridge.clone()).await;
    let wait_for_exit = async |run: usize| {
        let journal = world.journal();
        let pids = journal.iter().filter_map(|line| line.strip_prefix("pids ")).nth(run).unwrap();
        for pid in pids.split(' ') {
            let stat = async || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            eventually("it ends", async || {
                such_that(stat().await, |stat| stat.is_empty() || stat.contains(") Z "))
            })
            .await;
        }
    };
    world.give("node", bridge.with("timeout", "1m"));
    notes(&world, "initialize", 2).await;
    wait_for_exit(0).await;
    node.restart().await;
    wait_for_exit(1).await;
    node.sees("mock", "ready").await;
    node.kill();
    wait_for_exit(2).await;
}

#[tokio::test]
async fn a_remote_clients_roots_reach_a_server_only_if_the_manifest_allows_it() {
    let world = World::default();
    let secret = world.write("private/secret.txt", "secret");
    world.write("public/note.txt", "note");
    world.give("node", Manifest::npm_server("files", "filesystem", &[&world.path("public")]));
    world.give("node", mock::stdio("open", &[]).with("prefix", "open").with("roots", true));
    let node = serving(&world, mock::stdio("mock", &[])).await;
    node.sees("files", "ready").await;
    node.sees("open", "ready").await;
    let roots = json!({"roots": [{"uri": format!("file://{}", world.path("private").display())}]});
    let session = Session::open(&node, LEGACY).await;

    let refused = session.call(&node, json!({"name": "roots"})).await.next().await;
    assert_eq!(refused["result"]["structuredContent"]["error"]["code"], -32601);
    let read = json!({
        "name": "read_text_file",
        "arguments": {"path": secret},
        "inputResponses": {"roots": roots},
        "_meta": {"io.modelcontextprotocol/clientCapabilities": {"roots": {}}},
    });
    assert!(text_of(&node.mcp().request("tools/call", read).await.unwrap()).contains("Access denied"));

    let mut call = session.call(&node, json!({"name": "open__roots"})).await;
    session.answer(&node, &call.next().await, &roots).await;
    assert_eq!(call.next().await["result"]["structuredContent"], roots);
}

#[tokio::test]
async fn a_timeout_or_a_client_that_hangs_up_cancels_the_work_on_another_node() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    world.give("b", mock::stdio("hasty", &[]).with("prefix", "hasty").with("timeout", "2s"));
    let [front, _host] = two_fronts(&world, &etcd, mock::stdio("mock", &[])).await;
    drop(Stream::open(front.mcp().prepare("tools/call", work("dropped", 300.0))).await);
    notes(&world, "cancelled dropped", 1).await;
    front.sees("hasty", "ready").await;
    let outcome = front.mcp().call("hasty__work", json!({"token": "late", "seconds": 300})).await;
    assert!(format!("{outcome:?}").contains("timed out"), "{outcome:?}");
    notes(&world, "cancelled late", 1).await;
}

/// The pause is longer than the keepalive, the lease, and the time that a server may fail its health check.
#[tokio::test]
async fn no_hidden_timeout_ends_a_slow_call_or_a_slow_answer_to_a_synchronous_server() {
    const PAUSE: f64 = 17.0;
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let bridge = |id| mock::stdio(id, &["synchronous"]).with("health-interval", "200ms");
    world.give("b", bridge("asking").with("prefix", "asking"));
    let [front, _host] = two_fronts(&world, &etcd, bridge("mock")).await;
    front.sees("asking", "ready").await;
    let session = Session::open(&front, LEGACY).await;
    let mut call = session.call(&front, json!({"name": "asking__ask", "arguments": {"token": "?"}})).await;
    let question = call.next().await;
    let answer = json!({"action": "decline"});
    let slow = front.mcp().call("work", json!({"token": "slow", "seconds": PAUSE})).await;
    assert_eq!(text_of(&slow.unwrap()), "slow");
    session.answer(&front, &question, &answer).await;
    let reply = call.next().await;
    assert_eq!(reply["result"]["structuredContent"], answer, "{reply}");
}

#[tokio::test]
async fn a_prefixed_name_is_one_that_clients_accept_and_no_other_addon_changes_it() {
    let world = World::default();
    let long = "n".repeat(64);
    let names = ["a.b", "a/b", "a_b", &long];
    let node = serving(&world, Probe::linked("first", &names).with("prefix", "acme")).await;
    let before = node.mcp().tools().await;
    assert_eq!(before.len(), 5);
    world.give("node", Probe::linked("second", &names).with("prefix", "abc"));
    node.sees("second", "ready").await;
    let after = node.mcp().tools().await;
    assert_eq!(
        after.iter().filter(|name| !name.starts_with("abc__")).collect::<Vec<_>>(),
        Vec::from_iter(&before)
    );
    for name in before.iter().filter(|name| *name != "mesh_health") {
        assert!(
            name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
            "{name}"
        );
        assert_eq!(node.mcp().who(name).await.unwrap(), "first");
    }
}
