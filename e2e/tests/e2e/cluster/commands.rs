//! The commands that explain and change a running mesh.

use super::*;

async fn cli(world: &World, node: &Node, words: &str) -> Output {
    world.hivemesh(&words.split(' ').chain(["--url", &node.url]).collect::<Vec<_>>()).await
}

#[tokio::test]
async fn why_and_a_failed_call_give_the_same_root_cause_but_only_why_shows_the_output() {
    let world = World::default();
    let failing = ["sh", "-c", "echo connection $0 >&2; exit 1", "lost"];
    world.give("b", Manifest::new("db", "native").with("command", failing));
    world.give("a", Probe::linked("index", &[]).needs(&["db"]));
    world.give("a", Probe::linked("report", &[]).needs(&["index"]).with("overrides", ["sum"]));
    let (_etcd, [a, _b]) = mesh(&world, ["a", "b"]).await;
    a.sees("db", "down").await;

    let cause = "on b, `sh` exited with status 1";
    let why = cli(&world, &a, "why sum").await;
    let chain =
        format!("report is waiting: it needs index\n  index is waiting: it needs db\n  db is down: {cause}");
    assert!(why.text().starts_with("The tool sum belongs to report."), "{why:#?}");
    assert!(why.text().contains(&chain) && why.text().contains("connection lost"), "{why:#?}");
    let error = a.mcp().who("sum").await.unwrap_err().to_string();
    assert!(
        error.contains(&format!("it needs index, which depends on db, which is down: {cause}")),
        "{error}"
    );
    assert!(!error.contains("connection lost"), "{error}");
    assert_eq!(cli(&world, &a, "why report --json").await.json()["chain"][2]["id"], "db");
    assert!(cli(&world, &a, "why reprot").await.stderr.contains("did you mean report?"));
}

#[tokio::test]
async fn graph_prints_a_tree_mermaid_or_dot() {
    let world = World::default();
    world.give("a", Probe::linked("base", &[]));
    world.give("a", Probe::linked("top", &[]).needs(&["base", "gap"]));
    let node = world.node("a", &[]);
    node.sees("base", "ready").await;
    assert_eq!(
        cli(&world, &node, "graph").await.text(),
        "top (waiting)\n├─ base (ready)\n└─ gap (missing)\n"
    );
    assert_eq!(
        cli(&world, &node, "graph --format mermaid").await.text(),
        "graph TD\n  n0[\"base (ready)\"]\n  n1[\"gap (missing)\"]\n  n2[\"top (waiting)\"]\n  n2 --> n0\n  n2 --> n1\n"
    );
    let dot = cli(&world, &node, "graph --format dot").await;
    assert!(dot.text().starts_with("digraph hivemesh {\n  \"base\" [label=\"base (ready)\"];\n"), "{dot:#?}");
    assert!(dot.text().ends_with("  \"top\" -> \"base\";\n  \"top\" -> \"gap\";\n}\n"), "{dot:#?}");
}

#[tokio::test]
async fn promote_and_remove_show_what_would_change_and_remove_refuses_to_strand_dependents() {
    let world = World::default();
    world.give("a", Probe::linked("first", &["get"]));
    let (etcd, [a]) = mesh(&world, ["a"]).await;
    world.give("b", Probe::linked("second", &["get"]));
    let mut b = world.node("b", &[&etcd.flag()]);
    wait_for_answer_from(&a, "get", "second").await;

    let change = json!([{"kind": "tool", "name": "get", "from": "second", "to": "first"}]);
    let preview = cli(&world, &a, "promote first --dry-run --json").await.json();
    assert_eq!((&preview["owners"], &preview["done"]), (&change, &json!(false)));
    assert_eq!(a.mcp().who("get").await.unwrap(), "second");
    let promoted = cli(&world, &a, "promote first").await;
    assert_eq!(promoted.text(), "KIND  NAME  FROM    TO\ntool  get   second  first\nfirst is promoted.\n");
    wait_for_answer_from(&b, "get", "first").await;
    cli(&world, &b, "promote second").await.text();
    wait_for_answer_from(&a, "get", "second").await;

    world.give("a", Probe::linked("user", &[]).needs(&["second"]));
    a.sees("user", "ready").await;
    let refuses = async |words: &str, cause: &str| {
        let output = cli(&world, &a, words).await;
        assert!(output.code == Some(1) && output.stderr.contains(cause), "{output:#?}");
    };
    refuses("remove second --force", "still offered by b").await;
    refuses("promote third", "there is no addon third").await;
    b.stop().await;
    eventually("b has left", async || {
        such_that(a.addon("second").await, |addon| addon["instances"] == json!([]))
    })
    .await;
    refuses("remove second", "would strand user").await;
    let preview = cli(&world, &a, "remove second --dry-run --force --json").await.json();
    assert_eq!((&preview["owners"], &preview["dependents"]), (&change, &json!(["user"])));
    assert!(a.mcp().who("get").await.unwrap_err().to_string().contains("second is down"));
    assert!(cli(&world, &a, "remove second --force").await.text().ends_with("user.\nsecond is removed.\n"));
    wait_for_answer_from(&a, "get", "first").await;
    a.sees("user", "degraded").await;
}

#[tokio::test]
async fn check_with_a_url_shows_what_the_files_would_change_and_changes_nothing() {
    let world = World::default();
    world.give("a", Probe::linked("base", &["get"]));
    world.give("a", Probe::linked("web", &[]).with("version", "1"));
    let node = world.node("a", &[]);
    node.sees("base", "ready").await;
    world.give("next", Probe::process("web", &[]).with("version", "2"));
    world.give("next", Probe::process("guard", &[]).needs(&["base"]).with("overrides", ["get"]));

    assert_eq!(world.hivemesh(&["check", "next"]).await.code, Some(1));
    let output = cli(&world, &node, "check next --json").await;
    let changes = json!({
        "added": ["guard"],
        "changed": [["web", ["version"]]],
        "elsewhere": ["base"],
        "owners": [{"kind": "tool", "name": "get", "from": "base", "to": "guard"}],
    });
    assert_eq!((output.code, &output.json()["changes"]), (Some(0), &changes));
    assert!(
        cli(&world, &node, "check next")
            .await
            .text()
            .contains("guard would be added.\nweb would change its version.")
    );
    assert_eq!(node.report("status").await["order"], json!(["base", "web"]));
}
