//! The other features, each at its usual size and at ten times that, to show that no cost grows faster than the size.

use std::time::Instant;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use crate::load::{END_MARKER, Workload, text};
use crate::report::{self, pair};
use crate::testbed::{Testbed, Upstream, linked};

const SCALES: [usize; 2] = [1, 10];

async fn row(
    testbed: &Testbed,
    title: &str,
    addons: impl Fn(usize) -> Vec<Manifest>,
    work: impl Fn(usize) -> Workload,
) {
    let mut costs = Vec::new();
    for scale in SCALES {
        let node = testbed.node_from(testbed.pinned("0", binary("fixture"), &["serve"]), addons(scale)).await;
        costs.push(
            work(scale)
                .with_connections(8)
                .measure(&node.mcp_url(), &[node.id()], testbed.run_length / 3)
                .await
                .cpu[0],
        );
    }
    pair(title, &costs, "µs");
}

pub async fn run(testbed: &Testbed) {
    report::sizes("Other features", ["Usual", "Ten times"]);
    payloads(testbed).await;
    let composer = |id: &str| linked(id, "composer").config("label", id);
    let name = |scale: usize| text(100 * scale).replace(' ', "-");
    row(
        testbed,
        "Prompt of 100 bytes",
        |_| vec![composer("c")],
        |scale| {
            Workload::new(
                "prompts/get",
                json!({"name": "greeting", "arguments": {"name": name(scale)}}),
                END_MARKER,
            )
        },
    )
    .await;
    row(
        testbed,
        "Resource by template, 100 bytes",
        |_| vec![composer("c")],
        |scale| {
            Workload::new(
                "resources/read",
                json!({"uri": format!("people://{}/page", name(scale))}),
                END_MARKER,
            )
        },
    )
    .await;
    let probe = || linked("0", "probe").config("tools", ["tool"]);
    let with_progress = |scale: usize| {
        Workload::new(
            "tools/call",
            json!({"name": "tool", "arguments": {"steps": 10 * scale}, "_meta": {"progressToken": 1}}),
            "notifications/progress",
        )
    };
    row(testbed, "10 progress notifications", |_| vec![probe()], with_progress).await;
    let chain = |scale: usize| {
        (1..=scale)
            .map(|link| {
                composer(&link.to_string()).needs(&[&(link - 1).to_string()]).config("wraps", ["tool"])
            })
            .chain([probe()])
            .collect()
    };
    row(testbed, "1 override that calls what it shadows", chain, |_| {
        Workload::call("tool", json!({}), "life")
    })
    .await;
    let commands = |scale: usize| {
        vec![
            composer("c")
                .config("commands", (0..10 * scale).map(|number| format!("c{number}")).collect::<Vec<_>>()),
        ]
    };
    row(testbed, "Composite tool of 10 commands", commands, |_| {
        Workload::call("analysis", json!({"command": "c7", "c7": 1}), "label")
    })
    .await;
    let process = |_| {
        vec![
            Manifest::new("p", "native")
                .config("tools", ["tool"])
                .with("command", json!(["taskset", "-c", "1", binary("fixture"), "addon", "probe"])),
        ]
    };
    row(testbed, "gRPC addon, 1 KiB", process, |scale| {
        Workload::call("tool", json!({"token": text(1024 * scale)}), "life")
    })
    .await;
    external(testbed).await;
    filtered_list(testbed).await;
    over_stdio(testbed).await;
}

async fn payloads(testbed: &Testbed) {
    let rows = |count: usize| {
        (0..count)
            .map(|id| json!({"id": id, "at": [1.5, -2e9], "tags": {"a": [true, null]}}))
            .collect::<Value>()
    };
    let kinds: [(&str, &dyn Fn(usize) -> Value); 4] = [
        ("nested JSON", &|bytes| rows(bytes / 60)),
        ("escapes", &|bytes| json!("\"a\\b\"\n\t".repeat(bytes / 12))),
        ("non-ASCII text", &|bytes| json!("größe 尺寸 📏 ".repeat(bytes / 20))),
        ("base64", &|bytes| json!("q83vEjRWeJA+/w9z".repeat(bytes / 16))),
    ];
    for (kind, make) in kinds {
        let work = |scale: usize| {
            Workload::call(
                "echo",
                json!({"message": END_MARKER, "data": make((16 << 10) * scale)}),
                END_MARKER,
            )
        };
        row(testbed, &format!("16 KiB of {kind}, stdio server"), |_| vec![Upstream::Stdio.bridge()], work)
            .await;
    }
}

async fn external(testbed: &Testbed) {
    let upstream = testbed.upstream(1).await;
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
        row(testbed, &format!("{title}, 1 KiB"), addon, |scale| Workload::echo("echo", 1024 * scale)).await;
    }
}

async fn filtered_list(testbed: &Testbed) {
    testbed.world.write("rules.toml", "[[deny]]\nname = '*7'\n");
    let mut costs = Vec::new();
    for scale in SCALES {
        let serve = testbed.pinned("0", binary("fixture"), &["serve", "--access=rules.toml"]);
        let node = testbed.node_from(serve, [linked("p", "probe").config("filler", 100 * scale)]).await;
        costs.push(testbed.cpu_per_call(&node, &Workload::list()).await);
    }
    pair("Filtered list of 100 tools", &costs, "µs");
}

async fn over_stdio(testbed: &Testbed) {
    const CALLS: usize = 50_000;
    let mut times = Vec::new();
    for scale in SCALES {
        let work = Workload::echo("echo", 64 * scale);
        let toolbox = source("addons/toolbox");
        let message_prefix = work.message_prefix();
        let input: String = (0..CALLS).map(|id| format!("{message_prefix}{id}}}\n")).collect();
        let began = Instant::now();
        let output = hivemesh_e2e::harness::run(
            testbed.pinned("0", binary("hivemesh"), &["serve", "--stdio", toolbox.to_str().unwrap()]),
            &input,
        )
        .await;
        times.push(began.elapsed().as_secs_f64() * 1e6 / CALLS as f64);
        assert_eq!(output.text().lines().inspect(|line| work.check(line.as_bytes())).count(), CALLS);
    }
    pair("Stdio front, 64 bytes, in elapsed time", &times, "µs");
}
