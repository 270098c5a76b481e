//! The call paths, each beside the fastest other program for it. `mcp-proxy` takes only legacy clients.

use std::time::Instant;

use hivemesh_e2e::harness::*;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::load::Era::{Legacy, Modern};
use crate::load::Workload;
use crate::meter;
use crate::report::{self, Baseline, at_most, less_by, show, under};
use crate::testbed::{Server, Testbed, Upstream, linked};

const ERAS: [(&str, crate::load::Era); 2] = [("legacy", Legacy), ("modern", Modern)];
const PROXY: &str = "mcp-proxy";

pub async fn run(testbed: &Testbed) {
    report::goals("Calls");
    let upstream = testbed.upstream(1).await;
    let small = Workload::echo("echo", 64);
    let nginx = Baseline::new("nginx", testbed.nginx(&upstream).await.cpu_per_call(testbed, &small).await);
    over_http(testbed, &upstream, nginx).await;

    let proxy = testbed.mcp_proxy(Upstream::Stdio).await;
    let theirs = proxy.cpu_per_call(testbed, &Workload::echo("up/echo", 64).with_era(Legacy)).await;
    drop(proxy);
    let bridge = testbed.node(Upstream::Stdio.bridge()).await;
    let linked_node = testbed.node(linked("toolbox", "toolbox")).await;
    let rmcp = testbed.rmcp().await;
    for (client, era) in ERAS {
        let work = small.clone().with_era(era);
        less_by(
            &format!("Stdio server, {client} client"),
            testbed.cpu_per_call(&bridge, &work).await,
            "µs",
            Baseline::new(PROXY, theirs),
            2.5,
        );
        let baseline = Baseline::new("rmcp", rmcp.cpu_per_call(testbed, &work).await);
        less_by(
            &format!("Linked addon, {client} client"),
            testbed.cpu_per_call(&linked_node, &work).await,
            "µs",
            baseline,
            1.5,
        );
    }
    show(
        "256 KiB call, stdio server",
        format!(
            "{:.0} µs",
            testbed.cpu_per_call(&bridge, &Workload::echo("echo", 256 << 10).with_connections(8)).await
        ),
    );
    across_nodes(testbed, nginx).await;

    let upstream = testbed.upstream(1000).await;
    let proxy = testbed.mcp_proxy(Upstream::Http(&upstream)).await;
    let theirs = proxy.cpu_per_call(testbed, &Workload::list().with_era(Legacy)).await;
    drop(proxy);
    let node = testbed.node(Upstream::Http(&upstream).bridge()).await;
    let ours = testbed.cpu_per_call(&node, &Workload::list()).await;
    less_by("List of 1,000 tools", ours, "µs", Baseline::new(PROXY, theirs), 20.0);
    drop(node);
    listeners(&linked_node).await;
    first_answer(testbed).await;
    with_rules(testbed, &bridge).await;
    on_two_cores(testbed).await;
}

async fn over_http(testbed: &Testbed, upstream: &Server, nginx: Baseline) {
    let proxy = testbed.mcp_proxy(Upstream::Http(upstream)).await;
    let node = testbed.node(Upstream::Http(upstream).bridge()).await;
    let ours = |bytes| Workload::echo("echo", bytes);
    let theirs = |bytes| Workload::echo("up/echo", bytes).with_era(Legacy);
    let proxied = Baseline::new(PROXY, proxy.cpu_per_call(testbed, &theirs(64)).await);
    for (client, era) in ERAS {
        let title = format!("HTTP server, {client} client");
        let cost = testbed.cpu_per_call(&node, &ours(64).with_era(era)).await;
        less_by(&title, cost, "µs", proxied, 4.0);
        at_most(&title, cost, "µs", nginx, 1.6);
    }
    at_most(
        "Peak memory under small calls",
        node.memory("VmHWM"),
        "MiB",
        Baseline::new(PROXY, proxy.process.memory("VmHWM")),
        1.0,
    );

    let direct = upstream.measure(testbed, &ours(64).with_connections(1)).await.latency;
    let added =
        Baseline::new(PROXY, proxy.measure(testbed, &theirs(64).with_connections(1)).await.latency - direct);
    at_most(
        "Latency added, one call at a time",
        testbed.measure(&node, &ours(64).with_connections(1)).await.latency - direct,
        "µs",
        added,
        0.6,
    );

    let large = testbed.cpu_per_call(&node, &ours(256 << 10).with_connections(8)).await;
    less_by(
        "256 KiB call, HTTP server",
        large,
        "µs",
        Baseline::new(PROXY, proxy.cpu_per_call(testbed, &theirs(256 << 10).with_connections(8)).await),
        2.0,
    );
    let largest = testbed.cpu_per_call(&node, &ours(15 << 20).with_connections(1)).await;
    at_most("15 MiB call, for each 256 KiB", largest / 60.0, "µs", Baseline::new("256 KiB call", large), 2.0);
}

async fn across_nodes(testbed: &Testbed, nginx: Baseline) {
    let etcd = Etcd::start(&testbed.world, 1).await;
    let serve = |core| testbed.pinned(core, binary("hivemesh"), &["serve", &etcd.flag()]);
    let host = testbed.node_from(serve("1"), [linked("toolbox", "toolbox")]).await;
    let front = testbed.node_from(serve("0"), []).await;
    front.sees("toolbox", "ready").await;
    let cpu = Workload::echo("echo", 64)
        .measure(&front.mcp_url(), &[front.id(), host.id()], testbed.run_length)
        .await
        .cpu;
    at_most("Addon on another node: the front", cpu[0], "µs", nginx, 1.5);
    at_most("Addon on another node: the host", cpu[1], "µs", nginx, 1.0);
}

async fn listeners(node: &Node) {
    const COUNT: u32 = 10_000;
    let body = format!(
        "{}1}}",
        Workload::new("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}), "")
            .message_prefix()
    );
    let headers = "host: localhost\r\ncontent-type: application/json\r\nmcp-protocol-version: 2026-07-28\r\nmcp-method: subscriptions/listen";
    let request = format!("POST /mcp HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let before = node.memory("VmRSS");
    let mut streams = Vec::new();
    for _ in 0..COUNT {
        let mut stream = tokio::net::TcpStream::connect(&node.url["http://".len()..]).await.unwrap();
        let mut answer = [0; 1024];
        stream.write_all(request.as_bytes()).await.unwrap();
        let length = stream.read(&mut answer).await.unwrap();
        assert!(String::from_utf8_lossy(&answer[..length]).contains("text/event-stream"));
        streams.push(stream);
    }
    under(
        "Each idle listening client, at 10,000",
        (node.memory("VmRSS") - before) * 1024.0 / f64::from(COUNT),
        "KiB",
        20.0,
    );
}

async fn first_answer(testbed: &Testbed) {
    let work = Workload::echo("echo", 64);
    let mut times = Vec::new();
    for _ in 0..9 {
        let serve = testbed.pinned(
            "0",
            binary("hivemesh"),
            &[
                "serve",
                "--stdio",
                "--state-dir",
                &testbed.next_name(),
                source("addons/toolbox").to_str().unwrap(),
            ],
        );
        let began = Instant::now();
        let pipe = std::process::Stdio::piped;
        let mut node =
            tokio::process::Command::from(serve).stdin(pipe()).stdout(pipe()).stderr(pipe()).spawn().unwrap();
        node.stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{}1}}\n", work.message_prefix()).as_bytes())
            .await
            .unwrap();
        let mut lines = BufReader::new(node.stdout.take().unwrap()).lines();
        work.check(lines.next_line().await.unwrap().unwrap().as_bytes());
        drop(lines);
        times.push(began.elapsed().as_secs_f64() * 1000.0);
        node.wait().await.unwrap();
    }
    under("Start to first answer, with no state yet", meter::quantile(times, 0.5), "ms", 50.0);
}

async fn with_rules(testbed: &Testbed, without_rules: &Node) {
    let world = &testbed.world;
    let issuer = world.start(
        "issuer",
        world.command("node", &[source("e2e/mocks/authorization_server.mjs").to_str().unwrap()]),
    );
    issuer.logs("\n").await;
    let url = issuer.log().trim().to_owned();
    // Every rule is about this caller, and only the last lets the call through.
    let rule = |number| {
        let effect = if number < 50 { "deny" } else { "allow" };
        let name = if number < 99 { format!("tool_{number}") } else { "echo".to_owned() };
        format!("[[{effect}]]\nscope = 'use'\naddon = 'up'\nname = '{name}*'\n")
    };
    world.write(
        "access.toml",
        format!(
            "[jwt]\nissuer = '{url}'\njwks = '{url}/keys'\nresource = 'http://mesh/mcp'\n{}",
            (0..100).map(rule).collect::<String>()
        ),
    );
    let minted = Mcp::new(format!("{url}/mint"))
        .post(json!({"sub": "ada", "aud": "http://mesh/mcp", "scope": "use"}))
        .send()
        .await
        .unwrap();
    let work = Workload { token: minted.json().await.ok(), ..Workload::echo("echo", 64) };
    let serve = testbed.pinned(
        "0",
        binary("hivemesh"),
        &["serve", "--access=access.toml", "--allow-unauthenticated"],
    );
    let node_with_rules = testbed.node_from(serve, [Upstream::Stdio.bridge()]).await;
    let plain = testbed.cpu_per_call(without_rules, &Workload::echo("echo", 64)).await;
    at_most(
        "Stdio server, with a JWT and 100 rules",
        testbed.cpu_per_call(&node_with_rules, &work).await,
        "µs",
        Baseline::new("without", plain),
        1.15,
    );

    let collector = testbed.upstream(1).await;
    let mut serve = testbed.pinned("0", binary("hivemesh"), &["serve"]);
    serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let traced = testbed.node_from(serve, [Upstream::Stdio.bridge()]).await;
    under(
        "Exporting every trace adds",
        testbed.cpu_per_call(&traced, &Workload::echo("echo", 64)).await - plain,
        "µs",
        12.0,
    );
}

async fn on_two_cores(testbed: &Testbed) {
    let node = testbed
        .node_from(testbed.pinned("0,1", binary("hivemesh"), &["serve"]), [linked("toolbox", "toolbox")])
        .await;
    let cost = testbed.cpu_per_call(&node, &Workload::echo("echo", 64)).await;
    let threads = meter::threads(node.id());
    let all = meter::cpu(node.id());
    let busy = threads
        .iter()
        .filter(|(_, used)| *used > all / 20.0)
        .map(|(name, used)| format!("{name} {:.0}%", used / all * 100.0));
    show("Linked addon, node on two cores", format!("{cost:.1} µs: {}", busy.collect::<Vec<_>>().join(", ")));
}
