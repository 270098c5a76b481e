//! Callers prove who they are with API keys and JWTs.

use serde_json::json;

use super::*;

pub struct Issuer {
    pub url: String,
    _process: Process,
}

impl Issuer {
    pub async fn start(world: &World) -> Self {
        let script = source("e2e/mocks/authorization_server.mjs");
        let process = world.start("issuer", world.command("node", &[script.to_str().unwrap()]));
        process.logs("\n").await;
        Self { url: process.log().trim().to_owned(), _process: process }
    }

    pub async fn post(&self, path: &str, body: Value) -> String {
        Mcp::new(format!("{}/{path}", self.url)).post(body).send().await.unwrap().json().await.unwrap()
    }

    /// A node with the tool `whoami`, which takes this issuer's tokens.
    pub async fn guard(&self, world: &World, rules: &str) -> Node {
        let address = world.address();
        let url = &self.url;
        let jwt = format!(
            "[jwt]\nissuer = \"{url}\"\njwks = \"{url}/keys\"\nresource = \"http://{address}:7700/mcp\"\n"
        );
        Keys::new(world, &format!("{jwt}{rules}")).await;
        world.give("guarded", Probe::linked("probe", &["whoami"]));
        let node = world.node_at(
            address,
            "guarded",
            world.command(binary("fixture"), &[&["serve"], GUARDED].concat()),
        );
        node.ready().await;
        node
    }
}

#[tokio::test]
async fn only_a_sound_token_for_this_endpoint_is_accepted_and_keys_rotate() {
    let world = World::default();
    let issuer = Issuer::start(&world).await;
    let node = issuer
        .guard(&world, "[[allow]]\naddon = \"probe\"\nscope = \"use\"\nclaims = { \"org.groups\" = \"eng\" }")
        .await;
    let mint = async |changes: Value| {
        let mut claims =
            json!({"sub": "ada", "aud": node.mcp_url(), "scope": "other use", "org": {"groups": ["eng"]}});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        issuer.post("mint", claims).await
    };
    let whoami = async |token: &str| {
        node.mcp().with_token(token).call("whoami", json!({})).await.map(|answer| answer["caller"].clone())
    };
    let valid = mint(json!({})).await;
    assert_eq!(whoami(&valid).await.unwrap(), "jwt:ada");

    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let forged = format!(
        "{}.{}",
        mint(json!({"sub": "eve"})).await.rsplit_once('.').unwrap().0,
        valid.rsplit_once('.').unwrap().1
    );
    let mut invalid = vec![forged, "hm_guess".to_owned()];
    for change in [
        json!({"exp": now - 1}),
        json!({"exp": null}),
        json!({"nbf": now + 600}),
        json!({"alg": "none"}),
        json!({"alg": "HS256"}),
        json!({"aud": "http://other/mcp"}),
        json!({"aud": null}),
        json!({"iss": "http://other"}),
    ] {
        invalid.push(mint(change).await);
    }
    for token in invalid {
        let response = node.mcp().with_token(&token).prepare("tools/list", json!({})).send().await.unwrap();
        assert_eq!(response.status(), 401, "{token}");
        assert!(
            response.headers()["www-authenticate"].to_str().unwrap().ends_with("error=\"invalid_token\"")
        );
    }
    for lacking in [json!({"scope": "other"}), json!({"org": {"groups": ["sales"]}})] {
        assert_eq!(whoami(&mint(lacking).await).await.unwrap_err()["message"], "Unknown tool: whoami");
    }

    let before = mint(json!({"sub": "unused"})).await;
    issuer.post("rotate", json!({})).await;
    let after = mint(json!({})).await;
    eventually("the new key is trusted", async || whoami(&after).await).await;
    assert!(whoami(&before).await.is_err());
    audited(&world, json!({"event": "refusal", "status": 401})).await;
}

#[tokio::test]
async fn a_stream_ends_when_its_token_does() {
    let world = World::default();
    let issuer = Issuer::start(&world).await;
    let node = issuer.guard(&world, "").await;
    let stream = eventually("a short-lived token opens a stream", async || {
        let exp = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 3;
        let mcp = node
            .mcp()
            .with_token(&issuer.post("mint", json!({"sub": "ada", "aud": node.mcp_url(), "exp": exp})).await);
        mcp.prepare("subscriptions/listen", json!({"notifications": {}}))
            .send()
            .await
            .unwrap()
            .error_for_status()
    });
    assert!(stream.await.text().await.unwrap().contains("\"result\""));
}

#[tokio::test]
async fn the_official_client_gets_from_a_401_to_a_call() {
    let world = World::default();
    let issuer = Issuer::start(&world).await;
    let node = issuer.guard(&world, "").await;
    let script = source("e2e/clients/log_in_and_call.mjs");
    let modules = tool("npm/node_modules");
    let client = world
        .command("node", &[script.to_str().unwrap(), modules.to_str().unwrap(), &node.mcp_url(), "whoami"]);
    assert_eq!(run(client, "").await.json()["structuredContent"]["caller"], "jwt:robot");
}

#[tokio::test]
async fn another_callers_session_stream_and_request_state_are_refused() {
    let world = World::default();
    let keys = Keys::new(&world, "").await;
    world.give(
        "a",
        Manifest::new("asker", "native")
            .with("init-ns", "composer")
            .with("init-fn", "new")
            .config("asks", ["ask"]),
    );
    let node = world.node("a", GUARDED);
    let (alice, bob) = keys.clients(node.ready().await);
    let request = |method: &str| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"protocolVersion": "2025-11-25"}});

    let session = alice.post(request("initialize")).send().await.unwrap().headers()["mcp-session-id"].clone();
    let mut stream = alice.http.get(&alice.url).header("accept", "text/event-stream").send().await.unwrap();
    let first = String::from_utf8(stream.chunk().await.unwrap().unwrap().to_vec()).unwrap();
    let endpoint =
        format!("{}{}", node.url, first.lines().find_map(|line| line.strip_prefix("data: ")).unwrap());
    for (client, statuses) in [(&alice, [200, 202]), (&bob, [404, 404])] {
        let in_session =
            client.post(request("ping")).header("mcp-session-id", &session).send().await.unwrap();
        let on_stream =
            Mcp { url: endpoint.clone(), ..client.clone() }.post(request("ping")).send().await.unwrap();
        assert_eq!([in_session.status(), on_stream.status()], statuses);
    }

    let mut params =
        json!({"name": "ask", "_meta": {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}});
    params["requestState"] =
        alice.request("tools/call", params.clone()).await.unwrap()["requestState"].take();
    assert!(alice.request("tools/call", params.clone()).await.is_ok());
    assert_eq!(bob.request("tools/call", params).await.unwrap_err()["code"], -32602);
    audited(&world, json!({"caller": "key:bob", "outcome": "refused", "reason": "invalid requestState"}))
        .await;
}

#[tokio::test]
async fn a_listener_without_credentials_refuses_to_start_and_gives_the_fix() {
    let world = World::default();
    Keys::new(&world, "").await;
    for (flags, fix) in [
        (&["--listen=0.0.0.0:0"][..], "hivemesh key NAME > access.toml"),
        (&["--mesh-listen=0.0.0.0:0"], "hivemesh certs certs"),
        (&["--access=access.toml", "--mesh-listen=127.0.0.1:0"], "--mesh-certs certs/node"),
    ] {
        let output = world.hivemesh(&[&["serve", "--stdio"], flags].concat()).await;
        assert!(output.code == Some(1) && output.stderr.contains(fix), "{output:#?}");
    }
}
