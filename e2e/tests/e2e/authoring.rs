//! `hivemesh new`, `dev` and `verify`, as an addon's author uses them.

use std::fs;
use std::process::Command;

use hivemesh_e2e::harness::*;
use serde_json::json;

use crate::traces::Collector;

/// A command that finds this machine's Rust, and a Python with grpcio.
fn with_toolchains(world: &World, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Command {
    let mut command = world.command(program, arguments);
    for (variable, folder) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        command.env(
            variable,
            std::env::var_os(variable).unwrap_or_else(|| std::env::home_dir().unwrap().join(folder).into()),
        );
    }
    command.env("PATH", format!("{}:{}", tool("python/bin").display(), std::env::var("PATH").unwrap()));
    command
}

fn edit(world: &World, file: &str, from: &str, to: &str) {
    let text = fs::read_to_string(world.path(file)).unwrap();
    assert!(text.contains(from), "{from} in {text}");
    world.write(file, text.replace(from, to));
}

#[tokio::test]
async fn a_new_python_addon_overrides_a_new_rust_addon_on_another_node_in_one_trace() {
    let world = World::default();
    // Only so that the next run need not compile the dependencies again.
    world.write(".cargo/config.toml", format!("build.target-dir = {:?}\n", source("target/scaffold")));
    for (name, language, tests, passed) in [
        ("acme.base", "rust", &["cargo", "test", "--lib"][..], "12 passed"),
        ("acme.loud", "python", &["python3", "-m", "unittest"], "Ran 12 tests"),
    ] {
        world.hivemesh(&["new", name, "--lang", language]).await.text();
        let mut command = with_toolchains(&world, tests[0], &tests[1..]);
        command.current_dir(world.path(name));
        let output = run(command, "").await;
        assert!(format!("{}{}", output.text(), output.stderr).contains(passed), "{output:#?}");
        let verified = run(
            with_toolchains(
                &world,
                binary("hivemesh"),
                &["verify", name, "--call", "hello", r#"{"name": "Ada"}"#],
            ),
            "",
        )
        .await;
        assert_eq!(
            verified.text().lines().filter(|line| line.starts_with("ok")).count(),
            11,
            "{verified:#?}"
        );
    }

    edit(&world, "acme.loud/addon.toml", "dependencies = []", "dependencies = [\"acme.base\"]");
    edit(
        &world,
        "acme.loud/addon.py",
        "    return f",
        "    return (await call.shadowed(name=name)).text.upper()\n    return f",
    );
    let etcd = Etcd::start(&world, 1).await;
    let collector = Collector::start(&world);
    let mut nodes = ["acme.loud", "acme.base"].map(|name| {
        world.node_from(
            name,
            collector.export(with_toolchains(&world, binary("hivemesh"), &["serve", &etcd.flag()])),
        )
    });
    nodes[0].sees("acme.loud", "ready").await;
    let result = nodes[0].mcp().call("hello", json!({"name": "Ada"})).await.unwrap();
    assert_eq!(result["content"][0]["text"], "HELLO, ADA!");
    for node in &mut nodes {
        node.stop().await;
    }
    let expected = [
        "acme.loud: tools/call hello",
        "  acme.loud: tools/call hello by acme.loud",
        "    acme.loud: hivemesh.v1.Peer/Call",
        "      acme.base: tools/call hello by acme.base",
    ];
    assert_eq!(collector.tree("tools/call hello"), expected);
}

#[tokio::test]
async fn new_refuses_a_folder_in_use_or_a_name_that_cannot_work_and_changes_nothing() {
    let world = World::default();
    world.write("used/notes.txt", "mine");
    for (name, cause) in [
        ("used", "is in use"),
        ("used/notes.txt", "is in use"),
        ("a b", "not a valid id"),
        ("fn", "cannot be named"),
        ("9lives", "cannot be named"),
        ("no/such/place", "cannot write in"),
    ] {
        let output = world.hivemesh(&["new", name]).await;
        assert!(output.code == Some(1) && output.stderr.contains(cause), "{output:#?}");
    }
    assert_eq!(
        [world.path(""), world.path("used")].map(|folder| fs::read_dir(folder).unwrap().count()),
        [1, 1]
    );
}

#[tokio::test]
async fn dev_swaps_the_addon_on_each_save_and_keeps_the_last_one_that_worked() {
    let world = World::default();
    world.hivemesh(&["new", "live", "--lang=python"]).await.text();
    let dev = |more: &[&str]| with_toolchains(&world, binary("hivemesh"), &[&["dev"], more].concat());
    let input = "tools\n# a comment\nhello name='Ada L'\nhello {\"name\": \"Bo\"}\nnothing\nquit\n";
    let prompt = run(dev(&["live", "--listen=127.0.0.1:0", "--mesh-listen=127.0.0.1:0"]), input).await;
    assert!(
        prompt.text().ends_with("Greet someone by name.\nHello, Ada L!\nHello, Bo!\nUnknown tool: nothing\n"),
        "{prompt:#?}"
    );
    assert!(!prompt.stderr.contains("Traceback"), "{prompt:#?}");

    let node = world.node_from("live", dev(&[]));
    let mcp = node.ready().await.mcp();
    let hello =
        async || mcp.call("hello", json!({"name": "Ada"})).await.unwrap()["content"][0]["text"].clone();
    edit(&world, "live/addon.py", "{name}!", "{name}?");
    eventually("the save is served", async || such_that(hello().await, |greeting| greeting == "Hello, Ada?"))
        .await;
    edit(&world, "live/addon.py", "async def", "asink def");
    node.logs("SyntaxError").await;
    assert_eq!(hello().await, "Hello, Ada?");
}

#[tokio::test]
async fn verify_explains_each_breach_of_the_contract_and_calls_no_tool() {
    let world = World::default();
    world.hivemesh(&["new", "sloppy", "--lang=python"]).await.text();
    edit(&world, "sloppy/hivemesh.py", "\"type\": \"object\",", "\"type\": \"array\",");
    edit(&world, "sloppy/hivemesh.py", "self._stopping.set)", "lambda: None)");
    let output = run(with_toolchains(&world, binary("hivemesh"), &["verify", "sloppy", "--json"]), "").await;
    let checks = output.json()["checks"].take();
    let failed: Vec<_> = checks.as_array().unwrap().iter().filter(|check| check["passed"] == false).collect();
    assert_eq!(
        failed.iter().map(|check| &check["check"]).collect::<Vec<_>>(),
        ["its definitions are valid", "it exits on SIGTERM"]
    );
    assert!(
        output.code == Some(1) && failed[0]["explanation"][0].as_str().unwrap().contains("inputSchema/type"),
        "{output:#?}"
    );

    world.give("quiet", Probe::process("probe", &["tool"]));
    world.hivemesh(&["verify", "quiet"]).await.text();
    assert!(world.journal().iter().all(|line| !line.starts_with("call")));
}

#[tokio::test]
async fn a_python_tool_can_take_any_parameters_and_cannot_answer_with_what_is_not_json() {
    let world = World::default();
    world.hivemesh(&["new", "open", "--lang=python"]).await.text();
    let tool =
        "@addon.tool()\nasync def parse(call, **rest):\n    return {k: float(v) for k, v in rest.items()}\n";
    edit(&world, "open/addon.py", "if __name__", &format!("{tool}if __name__"));
    let node = world.node_from("open", with_toolchains(&world, binary("hivemesh"), &["serve"]));
    node.sees("open", "ready").await;
    assert_eq!(node.mcp().call("parse", json!({"a": "1.5"})).await.unwrap(), json!({"a": 1.5}));
    assert_eq!(node.mcp().call("parse", json!({"a": "nan"})).await.unwrap()["isError"], true);
}

#[test]
fn the_readme_shows_a_whole_addon_in_twenty_lines() {
    let [example, readme] =
        ["addon-sdk/examples/words.rs", "README.md"].map(|path| fs::read_to_string(source(path)).unwrap());
    assert!(example.lines().count() <= 20 && readme.contains(&example));
}
