//! What a node needs of etcd, and how it does without.

use rustix::process::Signal;

use super::*;

/// Shows that the node reads and writes the registry.
async fn add_addon_and_wait(world: &World, name: &str, node: &Node, id: &str) {
    world.give(name, Probe::linked(id, &[]));
    node.sees(id, "ready").await;
}

#[tokio::test]
async fn a_node_moves_on_from_a_member_that_is_dead_or_frozen() {
    let world = World::default();
    let mut etcd = Etcd::start(&world, 3).await;
    world.give("a", Probe::linked("web", &["get"]));
    etcd.members[0].kill();
    let node = world.node("a", &[&etcd.flag()]);
    node.sees("web", "ready").await;
    let before = instance_id(&node, "get").await;
    etcd.members[0].start_again();
    etcd.healthy().await;
    for member in 0..3 {
        etcd.members[member].signal(Signal::STOP);
        under_load(&node, "get", add_addon_and_wait(&world, "a", &node, &format!("new-{member}"))).await;
        etcd.members[member].signal(Signal::CONT);
        etcd.healthy().await;
    }
    assert_eq!(instance_id(&node, "get").await, before);
}

#[tokio::test]
async fn instances_run_on_through_a_lost_lease() {
    let world = World::default();
    world.give("a", Probe::linked("web", &["get"]));
    let (etcd, [front, _a]) = mesh(&world, ["front", "a"]).await;
    front.sees("web", "ready").await;
    let before = instance_id(&front, "get").await;
    for name in ["a", "front"] {
        under_load(&front, "get", async {
            etcd.revoke(&world, name).await;
            add_addon_and_wait(&world, "a", &front, &format!("after-{name}")).await;
        })
        .await;
    }
    assert_eq!(instance_id(&front, "get").await, before);
}

#[tokio::test]
async fn a_node_that_has_missed_compacted_history_catches_up() {
    let world = World::default();
    world.give("a", Probe::linked("web", &["get"]));
    let gone = world.give("b", Probe::linked("gone", &[]));
    let (mut etcd, [mut a, b]) = mesh(&world, ["a", "b"]).await;
    a.sees("gone", "ready").await;
    let before = instance_id(&a, "get").await;
    // The restart ends the watch, which would otherwise queue the changes for the frozen node.
    a.signal(Signal::STOP);
    etcd.members[0].start_again();
    std::fs::remove_file(gone).unwrap();
    add_addon_and_wait(&world, "b", &b, "new").await;
    b.forgets("gone").await;
    etcd.compact(&world).await;
    a.signal(Signal::CONT);
    a.sees("new", "ready").await;
    a.forgets("gone").await;
    assert_eq!(instance_id(&a, "get").await, before);
}

#[tokio::test]
async fn with_etcd_away_a_host_still_restarts_an_addon_that_exits() {
    let world = World::default();
    world.give("a", Probe::process("web", &["get"]));
    let (mut etcd, [front, _a]) = mesh(&world, ["front", "a"]).await;
    front.sees("web", "ready").await;
    let before = instance_id(&front, "get").await;
    etcd.members[0].kill();
    front.logs("the registry is away").await;
    front.mcp().call("get", json!({"act": "exit"})).await.unwrap_err();
    wait_for_answer_from(&front, "get", "web").await;
    assert_ne!(instance_id(&front, "get").await, before);
}

#[tokio::test]
async fn an_addon_with_5000_tools_is_listed_and_called_and_restored_to_an_emptied_etcd() {
    let world = World::default();
    world.give("a", Probe::process("big", &[]).config("filler", 5000));
    let (mut etcd, [front, mut a]) = mesh(&world, ["front", "a"]).await;
    front.sees("big", "ready").await;
    assert_eq!(front.mcp().tools().await.len(), 5001);
    assert_eq!(front.mcp().who("big_4999").await.unwrap(), "big");

    a.kill();
    etcd.wipe(&world).await;
    front.logs("restoring").await;
    let stored =
        async || etcd.control(&world, "get --prefix /hivemesh/default/definitions/").await.stdout.len();
    let one_value = 1536 << 10;
    eventually("they are stored again", async || such_that(stored().await, |bytes| *bytes > one_value)).await;
    let late = world.node("late", &[&etcd.flag()]);
    late.sees("big", "down").await;
    assert_eq!(late.report("tools").await["tools"].as_array().unwrap().len(), 5001);
}

async fn create_certificate(world: &World, name: &str, more: &str) {
    let words = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
    );
    run(world.command("openssl", &words.split_whitespace().collect::<Vec<_>>()), "").await.text();
}

#[tokio::test]
async fn tls_checks_both_ends() {
    let world = World::default();
    let address = world.address();
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false";
    create_certificate(&world, "ca", "").await;
    create_certificate(&world, "other", "").await;
    create_certificate(&world, "etcd", &format!("{signed} -addext subjectAltName=IP:{address}")).await;
    create_certificate(&world, "node", signed).await;
    let _etcd = Etcd::start_with(&world, 1, |plain| {
        format!(
            "--listen-client-urls http://{plain}:2379,https://{address}:2379 --cert-file etcd.pem --key-file etcd.key \
             --client-cert-auth --trusted-ca-file ca.pem"
        )
    })
    .await;
    let url = format!("--etcd=https://{address}:2379");
    let certificate = "--etcd-cert=node.pem";
    let key = "--etcd-key=node.key";

    world.give("a", Probe::linked("web", &["get"]));
    wait_for_answer_from(&world.node("a", &[&url, "--etcd-ca=ca.pem", certificate, key]), "get", "web").await;
    let distrustful = world.node("distrustful", &[&url, "--etcd-ca=other.pem", certificate, key]);
    distrustful.logs("UnknownIssuer").await;
    let nameless = world.node("nameless", &[&url, "--etcd-ca=ca.pem"]);
    nameless.logs("the registry is away").await;
    assert_eq!([distrustful.probe("readyz").await, nameless.probe("readyz").await], [Some(503); 2]);
}

#[tokio::test]
async fn a_password_opens_the_cluster_s_own_keys_and_a_wrong_one_stops_the_node() {
    let world = World::default();
    let mut etcd = Etcd::start_with(&world, 1, |_| "--bcrypt-cost 4".to_owned()).await;
    for words in [
        "user add root:root-secret",
        "user grant-role root root",
        "role add mesh",
        "role grant-permission mesh --prefix readwrite /hivemesh/default/",
        "user add mesh:mesh-secret",
        "user grant-role mesh mesh",
        "auth enable",
    ] {
        etcd.control(&world, words).await.text();
    }
    let url = etcd.flag();
    let user = "--etcd-user=mesh";
    let password = "--etcd-password=mesh-secret";
    let refusals = [
        (vec![&*url], "user name is empty"),
        (vec![&url, user, "--etcd-password=wrong"], "authentication failed"),
        (vec![&url, user, password, "--cluster=other"], "permission denied"),
    ];
    for (flags, cause) in refusals {
        let mut refused = world.node("refused", &flags);
        assert_eq!(refused.exited().await.code(), Some(1));
        refused.logs(cause).await;
    }

    world.give("a", Probe::linked("web", &["get"]));
    let node = world.node("a", &[&url, user, password]);
    wait_for_answer_from(&node, "get", "web").await;
    // Each of these makes the node's token worthless.
    etcd.members[0].start_again();
    add_addon_and_wait(&world, "a", &node, "after-restart").await;
    etcd.control(&world, "--user=root:root-secret role add another").await.text();
    add_addon_and_wait(&world, "a", &node, "after-change").await;
    assert!(!node.log().contains("mesh-secret"));
}
