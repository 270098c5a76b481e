//! What a node needs of etcd, and how it does without.

use std::net::Ipv4Addr;
use std::time::Duration;

use rustix::process::Signal;

use super::*;
use crate::protocol::mock;

const USER: &str = "--etcd-user=mesh";
const PASSWORD: &str = "--etcd-password=mesh-secret";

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

/// Writes a new authority, and certificates from it for a node and for etcd at `address`.
async fn issue_certificates(world: &World, address: Ipv4Addr) {
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false";
    create_certificate(world, "ca", "").await;
    create_certificate(world, "etcd", &format!("{signed} -addext subjectAltName=IP:{address}")).await;
    create_certificate(world, "node", signed).await;
}

/// An etcd that asks for client certificates at `address`.
async fn etcd_with_tls(world: &World, address: Ipv4Addr) -> Etcd {
    issue_certificates(world, address).await;
    Etcd::start_with(world, 1, |plain| {
        format!(
            "--listen-client-urls http://{plain}:2379,https://{address}:2379 --cert-file etcd.pem --key-file etcd.key \
             --client-cert-auth --trusted-ca-file ca.pem"
        )
    })
    .await
}

#[tokio::test]
async fn tls_checks_both_ends() {
    let world = World::default();
    let address = world.address();
    let _etcd = etcd_with_tls(&world, address).await;
    create_certificate(&world, "other", "").await;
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
async fn renewed_certificates_are_used_with_no_restart() {
    let world = World::default();
    let address = world.address();
    let mut etcd = etcd_with_tls(&world, address).await;
    world.give("a", Probe::linked("web", &["get"]));
    let url = format!("--etcd=https://{address}:2379");
    let node = world.node("a", &[&url, "--etcd-ca=ca.pem", "--etcd-cert=node.pem", "--etcd-key=node.key"]);
    node.sees("web", "ready").await;

    // After its restart, etcd accepts only certificates from the new authority.
    issue_certificates(&world, address).await;
    etcd.members[0].start_again();
    add_addon_and_wait(&world, "a", &node, "after-renewal").await;
}

async fn etcd_with_quick_logins(world: &World) -> Etcd {
    Etcd::start_with(world, 1, |_| "--bcrypt-cost 4".to_owned()).await
}

/// Lets in only root, and [`USER`] to the keys of the default cluster.
async fn enable_authentication(world: &World, etcd: &Etcd) {
    for words in [
        "user add root:root-secret",
        "user grant-role root root",
        "role add mesh",
        "role grant-permission mesh --prefix readwrite /hivemesh/default/",
        "user add mesh:mesh-secret",
        "user grant-role mesh mesh",
        "auth enable",
    ] {
        etcd.control(world, words).await.text();
    }
}

#[tokio::test]
async fn a_password_opens_the_cluster_s_own_keys_and_a_wrong_one_stops_the_node() {
    let world = World::default();
    let mut etcd = etcd_with_quick_logins(&world).await;
    enable_authentication(&world, &etcd).await;
    let url = etcd.flag();
    let refusals = [
        (vec![&*url], "user name is empty"),
        (vec![&url, USER, "--etcd-password=wrong"], "authentication failed"),
        (vec![&url, USER, PASSWORD, "--cluster=other"], "permission denied"),
    ];
    for (flags, cause) in refusals {
        let mut refused = world.node("refused", &flags);
        assert_eq!(refused.exited().await.code(), Some(1));
        refused.logs(cause).await;
    }

    world.give("a", Probe::linked("web", &["get"]));
    let node = world.node("a", &[&url, USER, PASSWORD]);
    wait_for_answer_from(&node, "get", "web").await;
    // Each of these makes the node's token worthless.
    etcd.members[0].start_again();
    add_addon_and_wait(&world, "a", &node, "after-restart").await;
    etcd.control(&world, "--user=root:root-secret role add another").await.text();
    add_addon_and_wait(&world, "a", &node, "after-change").await;
    assert!(!node.log().contains("mesh-secret"));
}

#[tokio::test]
async fn a_node_with_a_password_works_before_and_after_authentication_is_turned_on() {
    let world = World::default();
    let etcd = etcd_with_quick_logins(&world).await;
    world.give("a", Probe::linked("web", &["get"]));
    let node = world.node("a", &[&etcd.flag(), USER, PASSWORD]);
    node.sees("web", "ready").await;

    enable_authentication(&world, &etcd).await;
    under_load(&node, "get", add_addon_and_wait(&world, "a", &node, "after")).await;
}

#[tokio::test]
async fn a_login_may_take_longer_than_the_timeout_of_a_lease_renewal() {
    let world = World::default();
    let etcd = etcd_with_quick_logins(&world).await;
    enable_authentication(&world, &etcd).await;
    let delay = Some(("mesh-secret", Duration::from_millis(1300)));
    let link = Link::to(&world, &etcd, LinkSettings { delay, ..LinkSettings::default() }).await;
    world.give("a", Probe::linked("web", &["get"]));
    let node = world.node("a", &[&link.flag(), USER, PASSWORD]);
    node.sees("web", "ready").await;

    link.disconnect();
    let renewals = etcd.requests("LeaseKeepAlive").await;
    add_addon_and_wait(&world, "a", &node, "after").await;
    eventually("the lease is renewed", async || {
        such_that(etcd.requests("LeaseKeepAlive").await, |count| *count > renewals + 1)
    })
    .await;
}

#[tokio::test]
async fn a_node_on_a_slow_link_reads_and_writes_large_definitions_and_gets_back_after_a_cut() {
    let world = World::default();
    world.give("a", Probe::large("near", 6_000_000));
    let (etcd, [a]) = mesh(&world, ["a"]).await;
    a.sees("near", "ready").await;
    let settings = LinkSettings { bytes_per_second: Some(1_000_000), ..LinkSettings::default() };
    let link = Link::to(&world, &etcd, settings).await;
    world.give("b", Probe::large("far", 2_000_000));
    let b = world.node("b", &[&link.flag()]);
    b.sees("near", "ready").await;
    a.sees("far", "ready").await;

    link.cut();
    etcd.revoke(&world, "b").await;
    b.logs("the registry is away").await;
    link.heal();
    add_addon_and_wait(&world, "b", &a, "after").await;
}

#[tokio::test]
async fn definitions_are_not_downloaded_again_after_a_broken_watch() {
    const BYTES: usize = 2_000_000;
    let world = World::default();
    world.give("a", Probe::large("large", BYTES));
    let (etcd, [a]) = mesh(&world, ["a"]).await;
    a.sees("large", "ready").await;
    let link = Link::to(&world, &etcd, LinkSettings::default()).await;
    let front = world.node("front", &[&link.flag()]);
    front.ready().await.sees("large", "ready").await;
    let before = link.downloaded();
    assert!(before > BYTES, "{before}");

    link.disconnect();
    add_addon_and_wait(&world, "a", &front, "after").await;
    let again = link.downloaded() - before;
    assert!(again < BYTES / 10, "{again}");
}

#[tokio::test]
async fn a_list_that_changes_often_is_stored_less_often_and_ends_up_current() {
    const CHANGES: u64 = 100;
    let world = World::default();
    let large =
        json!({"name": "large", "description": "x".repeat(95_000), "inputSchema": {"type": "object"}});
    world.give("a", mock::stdio("mock", &[]).with("env", json!({"TOOLS": large.to_string()})));
    let (etcd, [a]) = mesh(&world, ["a"]).await;
    a.sees("mock", "ready").await;
    let mcp = a.mcp();
    for number in 1..=CHANGES {
        mcp.call("change", json!({"add": [format!("added_{number}")]})).await.unwrap();
        // Changes that come at once would be merged even with no limit.
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    let last = format!("added_{CHANGES}");
    eventually("the last change is listed", async || such_that(mcp.tools().await, |all| all.contains(&last)))
        .await;
    let record = etcd.control(&world, "get /hivemesh/default/addons/mock -w json").await.json();
    let writes = record["kvs"][0]["version"].as_u64().unwrap();
    assert!(writes < CHANGES / 2, "{writes}");
}
