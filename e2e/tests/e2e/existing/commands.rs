//! Programs as tools.

use std::path::Path;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::clients::{SECRET, TRACE, failure, serving, traced};

const TOOLS: &str = r#"
max-output = "300KiB"
env = { KEY = "${TOKEN}" }

[[tools]]
name = "argv"
input-schema.properties = { word = {}, n = { default = 7 }, all = {}, tags = {}, paths = {} }
run = [
    "python3", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))",
    "{word}", "--n={n}", { when = "all", add = ["-a"] }, ["-t", "{tags}"], "--", "{paths}",
]
output = "json"

[[tools]]
name = "cat"
input-schema.properties.text = {}
run = ["cat"]
stdin = "{text}"

[[tools]]
name = "exit"
input-schema.properties.code = {}
run = ["sh", "-c", "sleep 600 & echo out; echo bad key $KEY >&2; exit $1", "--", "{code}"]
exit-codes = [0, 1]

[[tools]]
name = "env"
run = ["env"]

[[tools]]
name = "flood"
run = ["yes"]

[[tools]]
name = "not_json"
run = ["echo", "{"]
output = "json"
"#;

async fn text(node: &Node, tool: &str, arguments: Value) -> String {
    let result = traced(node, tool, arguments).await;
    assert_ne!(result["isError"], true, "{result}");
    result["content"][0]["text"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn arguments_fill_a_command_line_and_stay_values() {
    let world = World::default();
    let node = serving(&world, TOOLS).await;
    let argv = async |arguments| node.mcp().call("argv", arguments).await.unwrap()["result"].take();
    assert_eq!(argv(json!({"all": false, "tags": [], "word": null})).await, json!(["--n=7", "--"]));
    let word = "a b; $(touch x) '{n}'\n";
    assert_eq!(
        argv(json!({"word": word, "n": -1, "all": true, "tags": ["x", "y z"], "paths": ["-rf", "é"]})).await,
        json!([word, "--n=-1", "-a", "-t", "x", "-t", "y z", "--", "-rf", "é"])
    );
    assert!(
        failure(&node, "argv", json!({"word": "--help"})).await.contains("`word` must not begin with `-`")
    );
    assert!(failure(&node, "argv", json!({"word": "a\0"})).await.contains("NUL"));
}

#[tokio::test]
async fn input_output_and_exit_codes_make_the_result() {
    let world = World::default();
    let node = serving(&world, TOOLS).await;
    let more_than_a_pipe_holds = "é\n".repeat(90_000);
    assert!(text(&node, "cat", json!({"text": more_than_a_pipe_holds})).await == more_than_a_pipe_holds);
    assert_eq!(text(&node, "cat", json!({})).await, "");
    assert_eq!(text(&node, "exit", json!({"code": 1})).await, "out\n");
    assert_eq!(
        failure(&node, "exit", json!({"code": 10})).await,
        "`sh` exited with status 10\nbad key [hidden]\nout"
    );
    assert!(
        failure(&node, "flood", json!({})).await.ends_with("`max-output` of 300.0 KiB, so it was stopped]")
    );
    assert!(failure(&node, "not_json", json!({})).await.contains("printed no valid JSON"));

    let env = text(&node, "env", json!({})).await;
    for line in [&format!("TRACEPARENT=00-{TRACE}-"), "TRACESTATE=acme=1", &format!("KEY={SECRET}")] {
        assert!(env.contains(line) && !env.contains("TOKEN="), "{env}");
    }
}

#[tokio::test]
async fn a_timeout_or_a_cancellation_kills_the_whole_tree() {
    for timeout in ["2s", "10m"] {
        let world = World::default();
        let tool = "[[tools]]\nname = 'hang'\nrun = ['sh', '-c', 'trap \"\" TERM; sleep 600 & echo $! > ../pid; wait']";
        let node = serving(&world, &format!("timeout = '{timeout}'\n{tool}")).await;
        let mcp = node.mcp();
        let call = tokio::spawn(async move { mcp.call("hang", json!({})).await });
        let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
        let pid = eventually("it starts", async || read(&world.path("pid")).trim().parse::<u32>()).await;
        if timeout == "10m" {
            call.abort();
        }
        let command_line = || read(Path::new(&format!("/proc/{pid}/cmdline")));
        eventually("its child is gone", async || such_that(command_line(), String::is_empty)).await;
    }
}
