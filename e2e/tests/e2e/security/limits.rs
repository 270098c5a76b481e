//! Clients that send too much, too slowly or read nothing are turned away, while an ordinary one carries on.

use std::sync::Arc;

use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

fn head(length: usize) -> String {
    format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    )
}

async fn open(node: &Node, sent: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(node.url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(sent).await.ok();
    stream
}

/// What the node sends before it closes the connection.
async fn read_until_closed(mut stream: TcpStream) -> String {
    let mut all = Vec::new();
    tokio::time::timeout(PATIENCE, stream.read_to_end(&mut all)).await.unwrap().ok();
    String::from_utf8_lossy(&all).into_owned()
}

fn descriptors(node: &Node) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", node.id())).unwrap().count()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn under_abuse_the_node_stays_within_512_mib_and_serves_an_ordinary_client() {
    let hard_limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit }).unwrap();
    let world = World::default();
    let node = world.node("a", &["--stall-timeout=3s", source("addons/toolbox").to_str().unwrap()]);
    let mcp = node.ready().await.mcp();
    let at_rest = descriptors(&node);
    let echo = |message: &str| {
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"message": message}}}).to_string()
    };

    let abuse = async {
        let mut idle = Vec::new();
        for _ in 0..5000 {
            idle.push(open(&node, b"").await);
        }
        assert!(
            read_until_closed(open(&node, head(1 << 30).as_bytes()).await).await.starts_with("HTTP/1.1 413")
        );
        let deep = Mcp::outcome(mcp.post(format!("{{\"id\":1,\"params\":{}", "[".repeat(1 << 20))))
            .await
            .unwrap_err();
        assert!(deep["message"].as_str().unwrap().contains("--max-depth"), "{deep}");
        assert!(
            read_until_closed(open(&node, format!("{}{{", head(100)).as_bytes()).await)
                .await
                .starts_with("HTTP/1.1 408")
        );

        // Unread, their answers alone would be 640 MiB.
        let big = echo(&"x".repeat(8 << 20));
        let request = Arc::new(format!("{}{big}", head(big.len())));
        let stalled = join_all((0..80).map(|_| open(&node, request.as_bytes()))).await;
        eventually("they are all dropped", async || {
            such_that(descriptors(&node), |count| *count < at_rest + 10)
        })
        .await;
        assert!(join_all(idle.into_iter().map(read_until_closed)).await.iter().all(String::is_empty));
        drop(stalled);
    };
    let ordinary = async {
        loop {
            assert_eq!(Mcp::outcome(mcp.post(echo("hello"))).await.unwrap()["content"][0]["text"], "hello");
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    tokio::select! { () = abuse => {}, () = ordinary => {} }
    let peak = node.memory("VmHWM");
    assert!(peak < 512.0, "{peak} MiB");
}

#[tokio::test]
async fn connections_and_streams_past_their_limits_are_refused() {
    let world = World::default();
    let node = world.node("a", &["--max-connections=4", "--max-streams=1", "--stall-timeout=10m"]);
    let mcp = node.ready().await.mcp();
    let listen = || mcp.prepare("subscriptions/listen", json!({"notifications": {}}));
    let _first = listen().send().await.unwrap();
    assert_eq!(Mcp::outcome(listen()).await.unwrap_err()["code"], -31001);

    let held = join_all((0..4).map(|_| open(&node, b""))).await;
    assert_eq!(read_until_closed(open(&node, b"").await).await, "");
    drop(held);
    node.ready().await;
}
