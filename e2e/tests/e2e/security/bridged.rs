//! Each caller has its own session with a bridged server, and the bridge has its own credentials.

use std::collections::BTreeSet;

use serde_json::json;

use super::tokens::Issuer;
use super::*;

/// A stdio server with the tool `id`, which says which process it is.
fn server(world: &World, id: &str) -> Manifest {
    let inner = world.give("inner", Probe::linked(id, &[id]));
    Manifest::new(id, "mcp-bridge")
        .with("command", json!([binary("fixture"), "serve", "--stdio", inner]))
        .with("health-interval", "100ms")
}

async fn pid_of(client: &Mcp, tool: &str) -> u64 {
    client.call(tool, json!({})).await.unwrap()["pid"].as_u64().unwrap()
}

#[tokio::test]
async fn each_caller_has_its_own_process_on_one_replica_unless_sharing_is_asked_for() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let keys = Keys::new(&world, "[[operator]]\ncaller = \"key:alice\"").await;
    world.give("a", server(&world, "private"));
    world.give("b", server(&world, "private"));
    world.give("a", server(&world, "common").with("sharing", "shared"));
    let nodes = ["a", "b"].map(|name| world.node(name, &[GUARDED, &[&etcd.flag()]].concat()));
    let mut private = BTreeSet::new();
    let mut common = BTreeSet::new();
    for node in &nodes {
        let status = async || {
            node.mcp()
                .with_token(&keys.alice)
                .http
                .get(format!("{}/api/status", node.url))
                .send()
                .await?
                .text()
                .await
        };
        let all_ready = |body: &reqwest::Result<String>| {
            body.as_ref().is_ok_and(|text| text.matches("\"state\":\"ready\"").count() == 5)
        };
        eventually("every instance is ready", async || such_that(status().await, all_ready)).await.ok();
    }
    for node in nodes.iter().cycle().take(12) {
        let (alice, bob) = keys.clients(node);
        for (name, client) in [("alice", alice), ("bob", bob)] {
            private.insert((pid_of(&client, "private").await, name));
            common.insert(pid_of(&client, "common").await);
        }
    }
    assert_eq!(
        (private.len(), private.iter().map(|(pid, _)| pid).collect::<BTreeSet<_>>().len(), common.len()),
        (2, 2, 1)
    );
}

#[tokio::test]
async fn sessions_are_capped_and_reaped_when_idle() {
    let world = World::default();
    let keys = Keys::new(&world, "").await;
    world.give("a", server(&world, "tool"));
    let node = world.node("a", &[GUARDED, &["--max-sessions=1", "--session-timeout=500ms"]].concat());
    let (alice, bob) = keys.clients(node.ready().await);
    let alice_pid = tokio::select! {
        outcome = alice.call("tool", json!({"act": "hang", "token": "busy"})) => panic!("{outcome:?}"),
        alice_pid = async {
            world.notes("call tool busy").await;
            assert!(bob.who("tool").await.unwrap_err()["message"].as_str().unwrap().contains("--max-sessions"));
            pid_of(&alice, "tool").await
        } => alice_pid,
    };
    eventually("there is room", async || bob.who("tool").await).await;
    eventually("her process is gone", async || {
        such_that(std::fs::exists(format!("/proc/{alice_pid}")).unwrap(), |exists| !exists)
    })
    .await;
}

#[tokio::test]
async fn a_bridge_logs_in_with_client_credentials_and_a_callers_token_stays_behind() {
    let upstream = World::default();
    let issuer = Issuer::start(&upstream).await;
    let server = issuer.guard(&upstream, "").await;
    let world = World::default();
    let keys = Keys::new(&world, "").await;
    let bridge = |id: &str| Manifest::new(id, "mcp-bridge").with("url", server.mcp_url()).with("prefix", id);
    let oauth = |secret: &str| json!({"token-url": format!("{}/token", issuer.url), "client-id": "robot", "client-secret": secret});
    world.give("a", bridge("right").with("oauth", oauth("correct-horse")));
    world.give("a", bridge("wrong").with("oauth", oauth("battery-staple")));
    let node = world.node("a", GUARDED);
    let alice = keys.clients(node.ready().await).0;
    assert_eq!(
        eventually("it has logged in", async || alice.call("right__whoami", json!({})).await).await["caller"],
        "jwt:robot"
    );
    node.logs("HTTP 401 Unauthorized, \"invalid_client\"").await;
}
