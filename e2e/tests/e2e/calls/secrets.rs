//! Secrets and other callers' data do not get out, and what is no secret is left whole.

use super::upstream::{Answer, Request, Server, Upstream};
use super::*;
use crate::registry_contract::text_of_files;

const SECRET: &str = "hush7f3a9cQ2xw81Lk";

#[track_caller]
fn assert_hidden(text: &str, secret: &str) {
    assert!(text.contains("[hidden]") && !text.contains(secret), "{text}");
}

/// Has the stdio mock quote [`SECRET`] in an error, in a failed result and in a log notification.
async fn assert_a_bridge_hides_the_secret(bridge: Manifest) {
    let world = World::default();
    let node = serving(&world, bridge).await;
    let complaint = format!("rejected {SECRET}");
    let error = json!({"code": -7, "message": complaint, "data": {"sent": [SECRET]}});
    let failure = json!({"isError": true, "content": [{"type": "text", "text": complaint}]});
    for (tool, arguments) in [
        ("say", json!({"member": format!(r#""error":{error}"#)})),
        ("say", json!({"member": format!(r#""result":{failure}"#)})),
        ("log", json!({"data": complaint})),
    ] {
        assert_hidden(&transcript(&node.mcp(), tool, arguments).await, SECRET);
    }
}

#[tokio::test]
async fn a_bridges_secret_is_hidden_in_errors_failed_results_and_log_notifications() {
    assert_a_bridge_hides_the_secret(stdio_server(&[]).with("env", json!({"API_KEY": SECRET}))).await;
}

#[tokio::test]
async fn a_token_inside_a_longer_argument_is_hidden() {
    let header = format!("Authorization: Bearer {SECRET}");
    assert_a_bridge_hides_the_secret(stdio_server(&["--header", &header])).await;
}

#[tokio::test]
async fn the_password_in_a_dsn_is_hidden() {
    for dsn in
        [format!("postgres://app:{SECRET}@db.example/shop"), format!("host=db.example password={SECRET}")]
    {
        assert_a_bridge_hides_the_secret(stdio_server(&[]).with("env", json!({"DATABASE": dsn}))).await;
    }
}

async fn holding_the_secret(world: &World, addon: Manifest) -> Node {
    world.give("node", probe());
    serving(world, addon.config("secret", SECRET)).await
}

#[tokio::test]
async fn a_native_addons_secret_is_hidden_in_errors_failed_results_and_log_notifications() {
    for addon in faulty_addons() {
        let world = World::default();
        let node = holding_the_secret(&world, addon).await;
        for tool in ["leak_in_error", "leak_in_result", "leak_in_log"] {
            assert_hidden(&transcript(&node.mcp(), tool, json!({})).await, SECRET);
        }
    }
}

#[tokio::test]
async fn a_secret_in_a_panic_reaches_neither_the_caller_nor_the_log() {
    for addon in faulty_addons() {
        let world = World::default();
        let mut node = holding_the_secret(&world, addon).await;
        let error = node.mcp().call("leak_in_panic", json!({})).await.unwrap_err();
        assert!(!error.to_string().contains(SECRET), "{error}");
        node.logs("rejected").await;
        node.stop().await;
        assert_hidden(&node.log(), SECRET);
    }
}

/// Fails each call with an error that quotes its URL and its credentials. Its `/token` grants [`SECRET`].
fn quote_the_request(server: &mut Server, request: &Request) -> Answer {
    if request.head.uri.path() == "/token" {
        return Answer::json(&json!({"access_token": SECRET, "token_type": "Bearer"}));
    }
    if request.method() != "tools/call" {
        return server.answer(request);
    }
    let credentials = request.header("authorization").unwrap_or_default();
    request.error(json!({"code": -7, "message": format!("rejected {} {credentials}", request.head.uri)}))
}

fn with_oauth(upstream: &Upstream) -> Manifest {
    let token_url = format!("{}/token", upstream.origin);
    let oauth = json!({"token-url": token_url, "client-id": "robot", "client-secret": "correct-horse"});
    upstream.bridge().with("oauth", oauth)
}

#[tokio::test]
async fn an_access_token_that_a_bridge_has_fetched_is_hidden() {
    let world = World::default();
    let upstream = Upstream::start(&world, quote_the_request).await;
    let node = serving(&world, with_oauth(&upstream)).await;
    assert_hidden(&transcript(&node.mcp(), "write", json!({})).await, SECRET);
}

#[tokio::test]
async fn a_secret_is_hidden_where_a_server_quotes_it_percent_encoded() {
    let world = World::default();
    let upstream = Upstream::start(&world, quote_the_request).await;
    let url = format!("{}/mcp?key={SECRET}%2F%2B%3D", upstream.origin);
    let node = serving(&world, upstream.bridge().with("url", url)).await;
    assert_hidden(&transcript(&node.mcp(), "write", json!({})).await, SECRET);
}

#[tokio::test]
async fn the_resource_in_a_token_request_has_no_query_and_no_user_info() {
    let world = World::default();
    let upstream = Upstream::start(&world, quote_the_request).await;
    let resource = format!("{}/mcp", upstream.origin);
    let url = format!("{}?key=in-the-query", resource.replace("://", "://user:in-the-user-info@"));
    let _node = serving(&world, with_oauth(&upstream).with("url", url)).await;
    let form = upstream.server().requests.iter().find(|it| it.head.uri == "/token").unwrap().body.clone();
    let form = reqwest::Url::parse(&format!("form:?{}", String::from_utf8_lossy(&form))).unwrap();
    assert_eq!(form.query_pairs().find(|(name, _)| name == "resource").unwrap().1, resource);
}

#[tokio::test]
async fn the_reason_why_a_manifest_is_invalid_quotes_none_of_its_private_text() {
    let world = World::default();
    let remote =
        |id: &str| Manifest::new(id, "mcp-bridge").with("url", format!("http://{}:9", world.address()));
    let invalid = [
        remote("bad-header").with("headers", json!({format!("Authorization: Bearer {SECRET}"): ""})),
        remote("bad-oauth").with("oauth", json!({SECRET: "misplaced"})),
        mock::stdio("bad-variable", &[]).with("env", json!({"PASSWORD": format!("pa${{{SECRET}}}ss")})),
    ];
    for manifest in &invalid {
        world.give("node", manifest.clone());
    }
    let mut node = world.node("node", &["--state-dir=state"]);
    node.ready().await;
    let stored = || text_of_files(&world.path("state"));
    let has_all = |text: &String| invalid.iter().all(|manifest| text.contains(&manifest.id));
    let status = eventually("the status has them all", async || {
        such_that(node.report("status").await.to_string(), has_all)
    })
    .await;
    let while_running = eventually("the registry has them all", async || such_that(stored(), has_all)).await;
    node.stop().await;
    for text in [while_running, stored(), status] {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[tokio::test]
async fn a_link_that_a_child_prints_stays_whole_though_its_host_is_an_argument() {
    let world = World::default();
    world.write("node/login.sh", "echo \"Log in at http://$2:22300/login\" >&2; exec sleep 300");
    let command = ["sh", "login.sh", "--host", "localhost"];
    world.give("node", Manifest::new("login", "mcp-bridge").with("command", command));
    let node = world.node("node", &[]);
    node.logs("Log in at").await;
    assert!(node.log().contains("http://localhost:22300/login"));
}

#[tokio::test]
async fn a_late_log_message_on_a_shared_session_never_reaches_another_caller() {
    let world = World::default();
    let guarded = Guarded::start(&world, stdio_server(&[]).with("sharing", "shared"), &[]).await;
    // The server sends this message during the next call.
    assert!(
        transcript(&guarded.alice, "log_late", json!({"data": "wrote salary.csv"})).await.contains("done")
    );
    let seen = transcript(&guarded.bob, "mirror", json!({"text": "hello"})).await;
    assert!(seen.contains("hello") && !seen.contains("salary"), "{seen}");
}

#[tokio::test]
async fn a_public_resource_is_private_to_caches_when_callers_authenticate() {
    let world = World::default();
    let upstream = Upstream::start(&world, |server, request| match request.method() {
        "resources/read" => request.result(json!({"contents": [], "ttlMs": 60_000, "cacheScope": "public"})),
        _ => server.answer(request),
    })
    .await;
    let guarded = Guarded::start(&world, upstream.bridge(), &[]).await;
    let result = guarded.alice.request("resources/read", json!({"uri": mock::NOTE})).await.unwrap();
    assert_eq!(result["cacheScope"], "private");
}
