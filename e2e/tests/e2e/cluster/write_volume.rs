//! The bytes that a start and a stop write grow with the number of addons, and not with its square.

use std::process::Stdio;

use super::*;

const FEW: usize = 20;
const MANY: usize = 10 * FEW;
/// Between the 10 of linear growth and the 100 of quadratic growth.
const MAX_RATIO: f64 = 25.0;

/// Runs a node until `count` addons serve, and stops it. Returns the bytes that it has written to files.
async fn start_and_stop(world: &World, count: usize, flags: &[&str]) -> f64 {
    // In a chain no two addons start together, so timing does not decide how many writes share a transaction.
    let id = |number: usize| format!("addon-{number:03}");
    world.give("addons", Probe::linked(&id(0), &[&id(0)]));
    for number in 1..count {
        world.give("addons", Probe::linked(&id(number), &[&id(number)]).needs(&[&id(number - 1)]));
    }
    let listen = format!("{}:7700", world.address());
    // A shell's counters include those of the children that have ended.
    let mut command = world.command("sh", &["-c", r#""$0" "$@" && grep wchar /proc/$$/io"#]);
    command.arg(binary("fixture")).args(["serve", "addons", "--stdio", "--listen", &listen]).args(flags);
    let mut command = tokio::process::Command::from(command);
    let node = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();

    let mcp = Mcp::new(format!("http://{listen}/mcp"));
    eventually("the last addon answers", async || mcp.who(&id(count - 1)).await).await;
    // This closes the node's input, which stops it.
    let output = tokio::time::timeout(PATIENCE, node.wait_with_output()).await.unwrap().unwrap();
    assert_eq!(world.journal().iter().filter(|line| line.starts_with("stop ")).count(), count);
    last_number(&String::from_utf8_lossy(&output.stdout))
}

fn last_number(text: &str) -> f64 {
    text.split_whitespace().last().unwrap().parse().unwrap()
}

async fn bytes_sent_to_etcd(count: usize) -> f64 {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    // A lost lease would have everything written again.
    start_and_stop(&world, count, &[&etcd.flag(), "--lease=60s"]).await;
    let client = Mcp::new(format!("{}/metrics", etcd.endpoints[0]));
    let metrics = client.http.get(&client.url).send().await.unwrap().text().await.unwrap();
    let is_received_bytes = |line: &&str| line.starts_with("etcd_network_client_grpc_received_bytes_total");
    last_number(metrics.lines().find(is_received_bytes).unwrap())
}

fn assert_linear(few: f64, many: f64) {
    assert!(many / few < MAX_RATIO, "{FEW} addons wrote {few} bytes, and {MANY} wrote {many}");
}

#[tokio::test]
async fn ten_times_the_addons_write_about_ten_times_the_bytes_to_the_embedded_registry() {
    let few = start_and_stop(&World::default(), FEW, &[]).await;
    let many = start_and_stop(&World::default(), MANY, &[]).await;
    assert_linear(few, many);
}

#[tokio::test]
async fn ten_times_the_addons_send_about_ten_times_the_bytes_to_etcd() {
    assert_linear(bytes_sent_to_etcd(FEW).await, bytes_sent_to_etcd(MANY).await);
}
