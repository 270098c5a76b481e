//! The addons in `addons/`, in the real `hivemesh` binary.

mod emacs;
mod lsp;
mod reports;

use std::fs;
use std::os::unix::fs::symlink;

use hivemesh_e2e::harness::*;
use rustix::process::Signal;
use serde_json::{Value, json};

/// Paths that lead out of the project, or to nothing.
const OUTSIDE: [&str; 5] = ["../secret.py", "link.py", "up/secret.py", "--version", "/ssh:host:file"];

/// A world with a `project`, and links from it to a secret.
fn project(files: &[(&str, &str)]) -> World {
    let world = World::default();
    fs::create_dir(world.path("project")).unwrap();
    for (name, text) in files {
        world.write(format!("project/{name}"), text);
    }
    symlink(world.write("secret.py", "hidden = 1\n"), world.path("project/link.py")).unwrap();
    symlink(world.path(""), world.path("project/up")).unwrap();
    world
}

fn manifest(id: &str, command: Value) -> Manifest {
    let linked = Manifest::new(id, "native").with("init-ns", id).with("init-fn", "new");
    linked.config("root", "project").config("command", command)
}

async fn serve(world: &World, manifest: Manifest) -> Node {
    let id = manifest.id.clone();
    world.give("node", manifest);
    let node = world.node_from("node", world.command(binary("hivemesh"), &["serve"]));
    node.sees(&id, "ready").await;
    node
}

async fn analysis(node: &Node, command: &str, mut arguments: Value) -> Value {
    arguments["command"] = command.into();
    node.mcp().call("analysis", arguments).await.unwrap()
}

#[track_caller]
fn assert_fails(result: &Value, cause: &str) {
    let text = result["content"][0]["text"].as_str().unwrap_or_default();
    assert!(result["isError"] == true && text.contains(cause), "{result}");
}

#[tokio::test]
async fn without_its_program_each_is_down_and_says_what_to_install() {
    let world = World::default();
    let addons = source("addons");
    let mut serve = world.command(binary("hivemesh"), &["serve", addons.to_str().unwrap()]);
    serve.env("PATH", world.path("empty"));
    let node = world.node_from("node", serve);
    for (id, program) in
        [("scc", "scc"), ("lsp", "clojure-lsp"), ("clj-kondo", "clj-kondo"), ("emacs", "emacsclient")]
    {
        let reason = node.sees(id, "down").await["reason"].to_string();
        assert!(reason.contains(&format!("`{program}` cannot be found: install")), "{reason}");
    }
    node.sees("toolbox", "ready").await;
}

#[tokio::test]
async fn what_a_program_has_started_ends_with_a_cancelled_call_and_with_a_killed_node() {
    let world = project(&[]);
    let mut node =
        serve(&world, manifest("scc", json!(["sh", "-c", "sleep 600 & echo $! > ../pid; wait"]))).await;
    for kills_the_node in [false, true] {
        let mcp = node.mcp();
        let call =
            tokio::spawn(
                async move { mcp.call("analysis", json!({"command": "hotspots", "path": "."})).await },
            );
        let pid = eventually("it runs", async || {
            fs::read_to_string(world.path("pid")).unwrap_or_default().trim().parse::<u32>()
        })
        .await;
        if kills_the_node {
            node.signal(Signal::KILL)
        } else {
            call.abort()
        }
        eventually("it is gone", async || {
            such_that(fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default(), Vec::is_empty)
        })
        .await;
        fs::remove_file(world.path("pid")).unwrap();
    }
}
