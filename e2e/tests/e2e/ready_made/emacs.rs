//! `emacs`, against Debian's emacs-nox.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use super::*;

/// The first thing in `folder` whose name passes `test`. Debian's paths hold a version and an architecture.
fn find_entry(folder: PathBuf, test: fn(&str) -> bool) -> PathBuf {
    let mut entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.find(|entry| test(&entry.file_name().to_string_lossy())).unwrap().path()
}

/// A daemon that has the secret open, and a manifest that reaches it. It is unpacked, so it is told where its parts are.
async fn emacs(world: &World) -> (Process, Manifest) {
    let is_version = |name: &str| name.starts_with(char::is_numeric);
    let share = find_entry(tool("emacs/usr/share/emacs"), is_version);
    let programs = find_entry(find_entry(tool("emacs/usr/libexec/emacs"), is_version), |_| true);
    let libraries = tool("emacs/usr/lib").join(programs.file_name().unwrap());
    fs::DirBuilder::new().mode(0o700).create(world.path("sockets")).unwrap();
    let socket = world.path("sockets/emacs");

    let mut daemon = world.command(tool("emacs/usr/bin/emacs-nox"), &["-Q", "secret.py"]);
    daemon.arg("--dump-file").arg(find_entry(programs, |name| name.ends_with(".pdmp")));
    daemon.arg(format!("--fg-daemon={}", socket.display()));
    daemon.args(["--eval", "(setq native-comp-deferred-compilation nil native-comp-jit-compilation nil)"]);
    daemon.env("EMACSLOADPATH", share.join("lisp")).env("EMACSDATA", share.join("etc"));
    daemon.env("LD_LIBRARY_PATH", libraries).env("LC_ALL", "C.UTF-8");
    let daemon = world.start("emacs", daemon);
    eventually("Emacs listens", async || socket.metadata()).await;
    (daemon, manifest("emacs", json!([tool("emacs/usr/bin/emacsclient.emacs"), "--socket-name", socket])))
}

#[tokio::test]
async fn a_real_emacs_edits_files_and_takes_no_value_for_code() {
    let name = "a\") (kill-emacs) (\"ü\\.txt";
    let before = "-*- eval: (kill-emacs); coding: utf-8 -*-\ntwo\n";
    let world = project(&[(name, before)]);
    let (_emacs, manifest) = emacs(&world).await;
    let node = serve(&world, manifest).await;
    let call = async |tool: &str, arguments: Value| node.mcp().call(tool, arguments).await.unwrap();
    let file = json!({"path": name});
    let on_disk = format!("project/{name}");

    let opened = call("emacs_open", file.clone()).await;
    assert_eq!(
        opened,
        json!({"name": name, "path": name, "mode": "text-mode", "line": 1, "modified": false})
    );
    assert_eq!(call("emacs_buffers", json!({})).await["buffers"], json!([opened]));
    assert_eq!(call("emacs_go_to_line", json!({"path": name, "line": 2})).await["line"], 2);
    assert_fails(&call("emacs_go_to_line", json!({"path": name, "line": 9})).await, "only 2 lines");
    let text = "\\\") (kill-emacs) ; é🐝 &n\n".repeat(10_000);
    assert_eq!(call("emacs_insert", json!({"path": name, "text": text})).await["modified"], true);
    assert_eq!(call("emacs_save", file.clone()).await["modified"], false);
    assert!(
        fs::read_to_string(world.path(&on_disk)).unwrap() == before.replace("two", &format!("{text}two"))
    );

    world.write(&on_disk, "changed\n");
    call("emacs_insert", json!({"path": name, "text": "first ", "line": 1})).await;
    call("emacs_save", file.clone()).await;
    assert_eq!(fs::read_to_string(world.path(&on_disk)).unwrap(), "first changed\n");
    call("emacs_insert", json!({"path": name, "text": "mine"})).await;
    world.write(&on_disk, "theirs\n");
    assert_fails(&call("emacs_save", file).await, "both on disk and in Emacs");

    for path in OUTSIDE {
        assert_fails(&call("emacs_open", json!({"path": path})).await, "inside the root");
    }
    let refusal = node.mcp().call("emacs_eval", json!({"code": "1"})).await.unwrap_err();
    assert_eq!(refusal["message"], "Unknown tool: emacs_eval");
}

#[tokio::test]
async fn code_is_evaluated_once_that_is_allowed_and_never_waits_on_a_question() {
    let world = project(&[]);
    let (mut emacs, manifest) = emacs(&world).await;
    let node = serve(&world, manifest.config("allow-eval", true)).await;
    let eval = async |code: &str| node.mcp().call("emacs_eval", json!({"code": code})).await.unwrap();
    assert_eq!(eval("(setq n 2) (list (* n 21)) ; done").await["content"][0]["text"], "(42)");
    assert_fails(&eval("(read-string \"Name? \")").await, "inhibited");
    emacs.kill();
    assert_fails(&eval("1").await, "M-x server-start");
}
