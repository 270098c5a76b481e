//! The command line, on a terminal and in a pipe.

use hivemesh_e2e::harness::*;
use serde_json::json;

/// What the command writes to a terminal of 60 columns, up to its end or until it has written `until`.
async fn on_terminal(world: &World, until: &str, arguments: &[&str]) -> String {
    let (script, hivemesh) = (source("e2e/clients/terminal.py"), binary("hivemesh"));
    let all = [&[script.to_str().unwrap(), until, hivemesh.to_str().unwrap()], arguments].concat();
    run(world.command("python3", &all), "").await.text().to_owned()
}

#[tokio::test]
async fn a_terminal_gets_colour_and_progress_and_a_pipe_gets_neither() {
    let world = World::default();
    world.give("a", Probe::linked("probe", &["tool"]));
    let node = world.node("a", &[]);
    node.sees("probe", "ready").await;
    let url = format!("--url={}", node.url);
    assert!(on_terminal(&world, "", &["status", &url]).await.contains("\x1b[32mready"));
    assert!(!world.hivemesh(&["status", &url]).await.text().contains('\x1b'));
    let tools = on_terminal(&world, "", &["tools", &url]).await;
    assert!(
        tools.lines().skip(1).all(|line| line.trim_end().chars().count() <= 60 && line.contains('…')),
        "{tools}"
    );
    assert!(
        on_terminal(&world, "running for", &["call", "tool", "act=hang", &url])
            .await
            .contains("tool: running for")
    );
    assert_eq!(world.hivemesh(&["call", "tool", "ms=1500", &url]).await.stderr, "");
    assert_eq!(world.hivemesh(&["call", "tool", "neither", &url]).await.code, Some(2));
}

#[tokio::test]
async fn status_follows_changes_and_waits_until_every_addon_is_ready() {
    let world = World::default();
    world.give("a", Probe::linked("app", &[]).needs(&["base"]));
    let node = world.node("a", &[]);
    node.sees("app", "waiting").await;
    let url = format!("--url={}", node.url);
    let late = world.hivemesh(&["status", "--wait=1s", &url]).await;
    assert!(
        late.code == Some(4) && late.stderr.contains("0 of 1 addons are ready; waiting for app"),
        "{late:?}"
    );

    let watch =
        world.start("watch", world.command(binary("hivemesh"), &["status", "--watch", "--json", &url]));
    let mut wait = world.start("wait", world.command(binary("hivemesh"), &["status", "--wait", &url]));
    watch.logs("waiting").await;
    wait.logs("waiting for app").await;
    world.give("a", Probe::linked("base", &[]));
    assert!(wait.exited().await.success());
    watch.logs(&format!(r#""order":{}"#, json!(["base", "app"]))).await;
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let world = World::default();
    world.write("completions", world.hivemesh(&["completions", "bash"]).await.text());
    let script = ". ./completions; COMP_WORDS=(hivemesh status --wat); COMP_CWORD=2; _hivemesh hivemesh --wat status; echo ${COMPREPLY[*]}";
    assert_eq!(run(world.command("bash", &["-c", script]), "").await.text(), "--watch\n");
}
