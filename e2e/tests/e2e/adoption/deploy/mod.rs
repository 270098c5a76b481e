//! Real processes, run with the arguments, environment and files that the deployments give their containers.
//! Only hosts, ports and paths are rewritten. `cargo xtask deploy-check` runs these.

mod chart;
mod compose;

use std::path::PathBuf;
use std::process::Command;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

/// A program of conda-forge's.
fn program(name: &str) -> PathBuf {
    let path = source("target/tools/conda/bin").join(name);
    assert!(path.exists(), "{name} is missing: run this test with `cargo xtask deploy-check`");
    path
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Replacements of a container's hosts, ports and paths with local ones. They apply in order.
#[derive(Clone, Default)]
struct Rewrites(Vec<(String, String)>);

impl Rewrites {
    fn add(&mut self, from: impl ToString, to: impl ToString) {
        self.0.push((from.to_string(), to.to_string()));
    }

    fn apply(&self, given: &Value) -> String {
        self.0.iter().fold(text(given).to_owned(), |text, (from, to)| text.replace(from, to))
    }

    /// A container's command, with the tests' own copy of the program that its first word names.
    fn command<'a>(&self, world: &World, mut words: impl Iterator<Item = &'a Value>) -> Command {
        let mut command = match text(words.next().unwrap()) {
            "etcd" => world.command(tool("debian/usr/bin/etcd"), &[]),
            "words" => world.command(binary("examples/words"), &[]),
            "sh" => world.command("sh", &[]),
            name => world.command(binary(name), &[]),
        };
        let path = format!("{}:{}", binary("").display(), std::env::var("PATH").unwrap());
        command.args(words.map(|word| self.apply(word))).env("PATH", path);
        command
    }
}

/// What `hivemesh status` tells the holder of a key, once it has `count` ready instances of the addon.
async fn wait_for_ready_instances(world: &World, url: &str, key: &str, id: &str, count: usize) -> Value {
    eventually(&format!("{count} of {id} are ready"), async || {
        let mut status = world.command(binary("hivemesh"), &["status", "--json", "--url", url]);
        status.env("HIVEMESH_TOKEN", key);
        such_that(run(status, "").await, |output| {
            let status: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
            let instances = elements(&status["addons"])
                .filter(|addon| addon["id"] == id)
                .flat_map(|addon| elements(&addon["instances"]));
            instances.filter(|instance| instance["state"] == "ready").count() == count
        })
    })
    .await
    .json()
}

/// The front calls a tool for the holder of the key, and for no one else.
async fn assert_serves_only_the_key(url: &str, key: &str, tool: &str) {
    let mcp = Mcp::new(format!("{url}/mcp"));
    let result = mcp.with_token(key).call(tool, json!({"text": "one two"})).await.unwrap();
    assert_ne!(result["isError"], true, "{result}");
    assert_eq!(mcp.prepare("tools/list", json!({})).send().await.unwrap().status(), 401);
}
