//! The call paths, each beside the fastest other program for it. `mcp-proxy` takes only legacy clients.

use std::time::Instant;

use hivemesh_e2e::harness::*;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::load::Era::{Legacy, Modern};
use crate::load::Work;
use crate::meter;
use crate::report::{self, at_most, less, show, under};
use crate::stage::{Server, Stage, Upstream, linked};

const ERAS: [(&str, crate::load::Era); 2] = [("legacy", Legacy), ("modern", Modern)];
const PROXY: &str = "mcp-proxy";

pub async fn run(stage: &Stage) {
    report::goals("Calls");
    let upstream = stage.upstream(1).await;
    let small = Work::echo("echo", 64);
    let nginx = ("nginx", stage.nginx(&upstream).await.cost(stage, &small).await);
    over_http(stage, &upstream, nginx).await;

    let theirs =
        stage.mcp_proxy(Upstream::Stdio).await.cost(stage, &Work::echo("up/echo", 64).of(Legacy)).await;
    let (bridge, inside, rmcp) = (
        stage.node(Upstream::Stdio.bridge()).await,
        stage.node(linked("toolbox", "toolbox")).await,
        stage.rmcp().await,
    );
    for (client, era) in ERAS {
        let work = small.clone().of(era);
        less(
            &format!("Stdio server, {client} client"),
            stage.cost(&bridge, &work).await,
            "µs",
            (PROXY, theirs),
            2.5,
        );
        let bare = ("rmcp", rmcp.cost(stage, &work).await);
        less(&format!("Linked addon, {client} client"), stage.cost(&inside, &work).await, "µs", bare, 1.5);
    }
    show(
        "256 KiB call, stdio server",
        format!("{:.0} µs", stage.cost(&bridge, &Work::echo("echo", 256 << 10).over(8)).await),
    );
    across_nodes(stage, nginx).await;

    let upstream = stage.upstream(1000).await;
    let theirs =
        (PROXY, stage.mcp_proxy(Upstream::Http(&upstream)).await.cost(stage, &Work::list().of(Legacy)).await);
    less(
        "List of 1,000 tools",
        stage.cost(&stage.node(Upstream::Http(&upstream).bridge()).await, &Work::list()).await,
        "µs",
        theirs,
        20.0,
    );
    listeners(&inside).await;
    first_answer(stage).await;
    with_rules(stage, &bridge).await;
    on_two_cores(stage).await;
}

async fn over_http(stage: &Stage, upstream: &Server, nginx: (&str, f64)) {
    let (proxy, node) = (
        stage.mcp_proxy(Upstream::Http(upstream)).await,
        stage.node(Upstream::Http(upstream).bridge()).await,
    );
    let (ours, theirs) = (|bytes| Work::echo("echo", bytes), |bytes| Work::echo("up/echo", bytes).of(Legacy));
    let proxied = (PROXY, proxy.cost(stage, &theirs(64)).await);
    for (client, era) in ERAS {
        let (work, cost) =
            (format!("HTTP server, {client} client"), stage.cost(&node, &ours(64).of(era)).await);
        less(&work, cost, "µs", proxied, 4.0);
        at_most(&work, cost, "µs", nginx, 1.6);
    }
    at_most(
        "Peak memory under small calls",
        node.memory("VmHWM"),
        "MiB",
        (PROXY, proxy.process.memory("VmHWM")),
        1.0,
    );

    let direct = upstream.figures(stage, &ours(64).over(1)).await.latency;
    let added = (PROXY, proxy.figures(stage, &theirs(64).over(1)).await.latency - direct);
    at_most(
        "Latency added, one call at a time",
        stage.figures(&node, &ours(64).over(1)).await.latency - direct,
        "µs",
        added,
        0.6,
    );

    let large = stage.cost(&node, &ours(256 << 10).over(8)).await;
    less(
        "256 KiB call, HTTP server",
        large,
        "µs",
        (PROXY, proxy.cost(stage, &theirs(256 << 10).over(8)).await),
        2.0,
    );
    let largest = stage.cost(&node, &ours(15 << 20).over(1)).await;
    at_most("15 MiB call, for each 256 KiB", largest / 60.0, "µs", ("256 KiB call", large), 2.0);
}

async fn across_nodes(stage: &Stage, nginx: (&str, f64)) {
    let etcd = Etcd::start(&stage.world, 1).await;
    let serve = |core| stage.pinned(core, binary("hivemesh"), &["serve", &etcd.flag()]);
    let (host, front) = (
        stage.node_from(serve("1"), [linked("toolbox", "toolbox")]).await,
        stage.node_from(serve("0"), []).await,
    );
    front.sees("toolbox", "ready").await;
    let cpu =
        Work::echo("echo", 64).measure(&front.mcp_url(), &[front.id(), host.id()], stage.length).await.cpu;
    at_most("Addon on another node: the front", cpu[0], "µs", nginx, 1.5);
    at_most("Addon on another node: the host", cpu[1], "µs", nginx, 1.0);
}

async fn listeners(node: &Node) {
    const COUNT: u32 = 10_000;
    let body = format!(
        "{}1}}",
        Work::new("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}), "").opening()
    );
    let headers = "host: localhost\r\ncontent-type: application/json\r\nmcp-protocol-version: 2026-07-28\r\nmcp-method: subscriptions/listen";
    let request = format!("POST /mcp HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let (before, mut held) = (node.memory("VmRSS"), Vec::new());
    for _ in 0..COUNT {
        let (mut stream, mut answer) =
            (tokio::net::TcpStream::connect(&node.url["http://".len()..]).await.unwrap(), [0; 1024]);
        stream.write_all(request.as_bytes()).await.unwrap();
        let length = stream.read(&mut answer).await.unwrap();
        assert!(String::from_utf8_lossy(&answer[..length]).contains("text/event-stream"));
        held.push(stream);
    }
    under(
        "Each idle listening client, at 10,000",
        (node.memory("VmRSS") - before) * 1024.0 / f64::from(COUNT),
        "KiB",
        20.0,
    );
}

async fn first_answer(stage: &Stage) {
    let (work, mut times) = (Work::echo("echo", 64), Vec::new());
    for _ in 0..9 {
        let serve = stage.pinned(
            "0",
            binary("hivemesh"),
            &["serve", "--stdio", "--state-dir", &stage.name(), source("addons/toolbox").to_str().unwrap()],
        );
        let (began, pipe) = (Instant::now(), std::process::Stdio::piped);
        let mut node =
            tokio::process::Command::from(serve).stdin(pipe()).stdout(pipe()).stderr(pipe()).spawn().unwrap();
        node.stdin.as_mut().unwrap().write_all(format!("{}1}}\n", work.opening()).as_bytes()).await.unwrap();
        work.check(
            BufReader::new(node.stdout.take().unwrap())
                .lines()
                .next_line()
                .await
                .unwrap()
                .unwrap()
                .as_bytes(),
        );
        times.push(began.elapsed().as_secs_f64() * 1000.0);
        node.wait().await.unwrap();
    }
    under("Start to first answer, with no state yet", meter::quantile(times, 0.5), "ms", 50.0);
}

async fn with_rules(stage: &Stage, open: &Node) {
    let world = &stage.world;
    let issuer = world.start(
        "issuer",
        world.command("node", &[source("e2e/mocks/authorization_server.mjs").to_str().unwrap()]),
    );
    issuer.logs("\n").await;
    let url = issuer.log().trim().to_owned();
    // Every rule is about this caller, and only the last lets the call through.
    let rule = |n| {
        format!(
            "[[{}]]\nscope = 'use'\naddon = 'up'\nname = '{}*'\n",
            if n < 50 { "deny" } else { "allow" },
            if n < 99 { format!("tool_{n}") } else { "echo".to_owned() }
        )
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
    let work = Work { token: minted.json().await.ok(), ..Work::echo("echo", 64) };
    let serve =
        stage.pinned("0", binary("hivemesh"), &["serve", "--access=access.toml", "--allow-unauthenticated"]);
    let guarded = stage.node_from(serve, [Upstream::Stdio.bridge()]).await;
    let plain = stage.cost(open, &Work::echo("echo", 64)).await;
    at_most(
        "Stdio server, with a JWT and 100 rules",
        stage.cost(&guarded, &work).await,
        "µs",
        ("without", plain),
        1.15,
    );

    let (sink, mut serve) = (stage.upstream(1).await, stage.pinned("0", binary("hivemesh"), &["serve"]));
    serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", &sink.url);
    let traced = stage.node_from(serve, [Upstream::Stdio.bridge()]).await;
    under(
        "Exporting every trace adds",
        stage.cost(&traced, &Work::echo("echo", 64)).await - plain,
        "µs",
        12.0,
    );
}

async fn on_two_cores(stage: &Stage) {
    let node = stage
        .node_from(stage.pinned("0,1", binary("hivemesh"), &["serve"]), [linked("toolbox", "toolbox")])
        .await;
    let cost = stage.cost(&node, &Work::echo("echo", 64)).await;
    let (threads, all) = (meter::threads(node.id()), meter::cpu(node.id()));
    let busy = threads
        .iter()
        .filter(|(_, used)| *used > all / 20.0)
        .map(|(name, used)| format!("{name} {:.0}%", used / all * 100.0));
    show("Linked addon, node on two cores", format!("{cost:.1} µs: {}", busy.collect::<Vec<_>>().join(", ")));
}
