//! TLS on the front, and mutual TLS on the mesh.

use hivemesh_addon_sdk::grpc::{Certificates, Holder, endpoint};
use hivemesh_proto::addon_client::AddonClient;
use hivemesh_proto::peer_client::PeerClient;
use hivemesh_proto::{DescribeRequest, PingRequest};
use serde_json::json;

use super::*;

fn certificates(world: &World, folder: &str) -> Certificates {
    Certificates::load(&world.path(folder)).unwrap()
}

async fn ping(node: &Node, with: Certificates) -> Result<(), tonic::Code> {
    let mut peer = PeerClient::new(with.connect(&endpoint(&node.mesh).unwrap(), Holder::Node));
    peer.ping(PingRequest {}).await.map(drop).map_err(|status| status.code())
}

#[tokio::test]
async fn only_a_nodes_certificate_has_a_nodes_powers_and_certificates_reload() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let keys = Keys::new(&world, "").await;
    world.hivemesh(&["certs", "certs", "--addon=probe"]).await.text();
    world.hivemesh(&["certs", "other"]).await.text();
    world.give("host", Probe::process("probe", &["tool"]));
    let [front, host] = ["front", "host"].map(|name| world.node(name, &[GUARDED, &[&etcd.flag()]].concat()));
    let alice = keys.clients(front.ready().await).0;
    assert_eq!(
        eventually("a call crosses the mesh", async || alice.call("tool", json!({})).await).await["caller"],
        "key:alice"
    );

    assert_eq!(ping(&host, certificates(&world, "certs/node")).await, Ok(()));
    assert_eq!(
        ping(&host, certificates(&world, "certs/addons/probe")).await,
        Err(tonic::Code::PermissionDenied)
    );
    assert!(ping(&host, Certificates::default()).await.is_err());
    world.write("forged/ca.crt", std::fs::read(world.path("certs/ca.crt")).unwrap());
    for file in ["tls.crt", "tls.key"] {
        world.write(
            format!("forged/{file}"),
            std::fs::read(world.path(format!("other/node/{file}"))).unwrap(),
        );
    }
    assert!(ping(&host, certificates(&world, "forged")).await.is_err());

    for file in ["tls.crt", "tls.key", "ca.crt"] {
        world.write(
            format!("certs/node/{file}"),
            std::fs::read(world.path(format!("other/node/{file}"))).unwrap(),
        );
    }
    eventually("the new authority is trusted", async || {
        ping(&host, certificates(&world, "other/node")).await
    })
    .await;
}

#[tokio::test]
async fn an_addon_joins_only_under_the_id_in_its_certificate_and_takes_calls_only_from_nodes() {
    let world = World::default();
    world.hivemesh(&["certs", "certs", "--addon=Honest.one", "--addon=liar"]).await.text();
    let node = world.node("a", &["--mesh-certs=certs/node"]);
    let join = |log: &str, id: &str, holder: &str| {
        let address = format!("{}:50051", world.address());
        let mut command = world.command(binary("fixture"), &["addon", "probe"]);
        command.envs([("PROBE_ID", id), ("HIVEMESH_JOIN", &node.mesh), ("HIVEMESH_ADDON_LISTEN", &address)]);
        command
            .env("HIVEMESH_CERTS", format!("certs/addons/{holder}"))
            .env("PROBE_CONFIG", json!({"label": log, "tools": ["tool"]}).to_string());
        (world.start(log, command), address)
    };
    let (liar, _) = join("liar", "Honest.one", "liar");
    liar.logs("this takes the certificate of").await;
    assert_eq!(node.report("status").await["order"], json!([]));

    let (_honest, address) = join("honest", "Honest.one", "Honest.one");
    node.sees("Honest.one", "ready").await;
    assert_eq!(node.mcp().who("tool").await.unwrap(), "honest");
    for (with, is_served) in [
        (certificates(&world, "certs/node"), true),
        (certificates(&world, "certs/addons/liar"), false),
        (Certificates::default(), false),
    ] {
        let channel =
            with.connect(&endpoint(&address).unwrap(), Holder::Addon(&"Honest.one".parse().unwrap()));
        assert_eq!(AddonClient::new(channel).describe(DescribeRequest {}).await.is_ok(), is_served);
    }
}

#[tokio::test]
async fn the_front_serves_https() {
    let world = World::default();
    world.hivemesh(&["certs", "certs"]).await.text();
    let node = world.node(
        "a",
        &["--tls-cert=certs/node/tls.crt", "--tls-key=certs/node/tls.key", "--allowed-hosts=node.hivemesh"],
    );
    node.logs("connect an MCP client to https://").await;
    let authority =
        reqwest::Certificate::from_pem(&std::fs::read(world.path("certs/ca.crt")).unwrap()).unwrap();
    let address = node.url.trim_start_matches("http://").parse().unwrap();
    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([authority])
        .resolve("node.hivemesh", address)
        .build()
        .unwrap();
    assert_eq!(Mcp { http, url: "https://node.hivemesh:7700/mcp".to_owned() }.tools().await, ["mesh_health"]);
    assert_eq!(node.probe("healthz").await, None);
}
