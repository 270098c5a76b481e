//! The other features, each at its usual size and at ten times that, to show that nothing grows out of line.

use std::time::Instant;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use crate::load::{MARK, Work, text};
use crate::report::{self, pair};
use crate::stage::{Stage, Upstream, linked};

const SCALES: [usize; 2] = [1, 10];

async fn row(
    stage: &Stage,
    title: &str,
    addons: impl Fn(usize) -> Vec<Manifest>,
    work: impl Fn(usize) -> Work,
) {
    let mut costs = Vec::new();
    for scale in SCALES {
        let node = stage.node_from(stage.pinned("0", binary("fixture"), &["serve"]), addons(scale)).await;
        costs.push(work(scale).over(8).measure(&node.mcp_url(), &[node.id()], stage.length / 3).await.cpu[0]);
    }
    pair(title, &costs, "µs");
}

pub async fn run(stage: &Stage) {
    report::sizes("Other features", ["Usual", "Ten times"]);
    payloads(stage).await;
    let composer = |id: &str| linked(id, "composer").config("label", id);
    let name = |scale: usize| text(100 * scale).replace(' ', "-");
    row(
        stage,
        "Prompt of 100 bytes",
        |_| vec![composer("c")],
        |n| Work::new("prompts/get", json!({"name": "greeting", "arguments": {"name": name(n)}}), MARK),
    )
    .await;
    row(
        stage,
        "Resource by template, 100 bytes",
        |_| vec![composer("c")],
        |n| Work::new("resources/read", json!({"uri": format!("people://{}/page", name(n))}), MARK),
    )
    .await;
    let probe = || linked("0", "probe").config("tools", ["tool"]);
    let with_progress = |n: usize| {
        Work::new(
            "tools/call",
            json!({"name": "tool", "arguments": {"steps": 10 * n}, "_meta": {"progressToken": 1}}),
            "notifications/progress",
        )
    };
    row(stage, "10 progress notifications", |_| vec![probe()], with_progress).await;
    let chain = |n: usize| {
        (1..=n)
            .map(|link| {
                composer(&link.to_string()).needs(&[&(link - 1).to_string()]).config("wraps", ["tool"])
            })
            .chain([probe()])
            .collect()
    };
    row(stage, "1 override that calls what it shadows", chain, |_| Work::call("tool", json!({}), "life"))
        .await;
    let commands = |n: usize| {
        vec![composer("c").config("commands", (0..10 * n).map(|it| format!("c{it}")).collect::<Vec<_>>())]
    };
    row(stage, "Composite tool of 10 commands", commands, |_| {
        Work::call("analysis", json!({"command": "c7", "c7": 1}), "label")
    })
    .await;
    let process = |_| {
        vec![
            Manifest::new("p", "native")
                .config("tools", ["tool"])
                .with("command", json!(["taskset", "-c", "1", binary("fixture"), "addon", "probe"])),
        ]
    };
    row(stage, "gRPC addon, 1 KiB", process, |n| {
        Work::call("tool", json!({"token": text(1024 * n)}), "life")
    })
    .await;
    external(stage).await;
    filtered_list(stage).await;
    over_stdio(stage).await;
}

async fn payloads(stage: &Stage) {
    let rows = |count: usize| {
        (0..count)
            .map(|n| json!({"id": n, "at": [1.5, -2e9], "tags": {"a": [true, null]}}))
            .collect::<Value>()
    };
    let kinds: [(&str, &dyn Fn(usize) -> Value); 4] = [
        ("nested JSON", &|bytes| rows(bytes / 60)),
        ("escapes", &|bytes| json!("\"a\\b\"\n\t".repeat(bytes / 12))),
        ("non-ASCII text", &|bytes| json!("größe 尺寸 📏 ".repeat(bytes / 20))),
        ("base64", &|bytes| json!("q83vEjRWeJA+/w9z".repeat(bytes / 16))),
    ];
    for (kind, make) in kinds {
        let work =
            |n: usize| Work::call("echo", json!({"message": MARK, "data": make((16 << 10) * n)}), MARK);
        row(stage, &format!("16 KiB of {kind}, stdio server"), |_| vec![Upstream::Stdio.bridge()], work)
            .await;
    }
}

async fn external(stage: &Stage) {
    let upstream = stage.upstream(1).await;
    let schema = json!({"properties": {"message": {"type": "string"}}});
    for (title, key, value) in [
        ("Command", "run", json!(["printf", "%s", "{message}"])),
        ("REST call", "http", json!({"url": upstream.url, "body": {"text": "{message}"}})),
    ] {
        let addon = |_| {
            vec![
                Manifest::new("x", "external")
                    .with("tools", json!([{"name": "echo", "input-schema": schema, key: value}])),
            ]
        };
        row(stage, &format!("{title}, 1 KiB"), addon, |n| Work::echo("echo", 1024 * n)).await;
    }
}

async fn filtered_list(stage: &Stage) {
    stage.world.write("rules.toml", "[[deny]]\nname = '*7'\n");
    let mut costs = Vec::new();
    for scale in SCALES {
        let serve = stage.pinned("0", binary("fixture"), &["serve", "--access=rules.toml"]);
        costs.push(
            stage
                .cost(
                    &stage.node_from(serve, [linked("p", "probe").config("filler", 100 * scale)]).await,
                    &Work::list(),
                )
                .await,
        );
    }
    pair("Filtered list of 100 tools", &costs, "µs");
}

async fn over_stdio(stage: &Stage) {
    const CALLS: usize = 50_000;
    let mut times = Vec::new();
    for scale in SCALES {
        let (work, toolbox) = (Work::echo("echo", 64 * scale), source("addons/toolbox"));
        let opening = work.opening();
        let (input, began): (String, _) =
            ((0..CALLS).map(|id| format!("{opening}{id}}}\n")).collect(), Instant::now());
        let output = hivemesh_e2e::harness::run(
            stage.pinned("0", binary("hivemesh"), &["serve", "--stdio", toolbox.to_str().unwrap()]),
            &input,
        )
        .await;
        times.push(began.elapsed().as_secs_f64() * 1e6 / CALLS as f64);
        assert_eq!(output.text().lines().inspect(|line| work.check(line.as_bytes())).count(), CALLS);
    }
    pair("Stdio front, 64 bytes, in elapsed time", &times, "µs");
}
