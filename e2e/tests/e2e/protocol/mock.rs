//! Runs `e2e/mocks/server.py`.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

pub const NOTE: &str = "mock://note";

/// A bridge to it on standard input and output.
pub fn stdio(id: &str, flags: &[&str]) -> Manifest {
    let script = source("e2e/mocks/server.py");
    let command = ["python3", script.to_str().unwrap(), "{world}/journal", "stdio"];
    Manifest::new(id, "mcp-bridge").with("command", [&command, flags].concat())
}

/// The server on the transport `streamable` or `sse`, and a bridge to it.
pub async fn http(world: &World, transport: &str, flags: &[&str]) -> (Process, Manifest) {
    let script = source("e2e/mocks/server.py");
    let host = world.address();
    let mut command =
        world.command("python3", &[script.to_str().unwrap(), "journal", &format!("{transport}={host}")]);
    command.args(flags);
    let server = world.start("mock", command);
    server.logs("listening").await;
    (server, Manifest::new("mock", "mcp-bridge").with("url", format!("http://{host}:8000/mcp")))
}

/// The params of a call that reports progress, and then runs for `seconds`.
pub fn work(token: &str, seconds: f64) -> Value {
    json!({"name": "work", "arguments": {"token": token, "seconds": seconds}, "_meta": {"progressToken": 1}})
}

/// How often the journal has this line.
pub fn count(world: &World, line: &str) -> usize {
    world.journal().iter().filter(|entry| *entry == line).count()
}

pub async fn notes(world: &World, line: &str, times: usize) {
    eventually(&format!("the journal has {line:?} {times} times"), async || {
        such_that(count(world, line), |seen| *seen >= times)
    })
    .await;
}
