//! List changes and subscriptions, from addons of either era to clients of either era.

use hivemesh_e2e::harness::*;
use serde_json::json;

use super::mock::{self, NOTE, notes};
use super::wire::{Session, Stream};
use super::{LEGACY, MODERN, bridged_fixture, linked_fixture, serving, two_fronts};

const UPDATED: &str = "notifications/resources/updated";

/// A stream of each era that is subscribed to the tool list and to `uri`.
async fn listeners(front: &Node, uri: &str) -> [Stream; 2] {
    let filter = json!({"notifications": {"toolsListChanged": true, "resourceSubscriptions": [uri]}});
    let mut modern = Stream::open(front.mcp().prepare("subscriptions/listen", filter)).await;
    assert_eq!(modern.next().await["method"], "notifications/subscriptions/acknowledged");
    let session = Session::open(front, LEGACY).await;
    let legacy = session.listen(front).await;
    session.request(front, "resources/subscribe", json!({"uri": uri})).await.unwrap();
    [modern, legacy]
}

async fn expect_list_change(stream: &mut Stream) {
    loop {
        let message = stream.next().await;
        if message["method"] != UPDATED {
            return assert_eq!(message["method"], "notifications/tools/list_changed");
        }
    }
}

#[tokio::test]
async fn clients_hear_of_a_legacy_servers_list_only_when_it_has_really_changed() {
    let world = World::default();
    let node = serving(&world, mock::stdio("mock", &[])).await;
    let client = node.mcp();
    let mut streams = listeners(&node, NOTE).await;
    notes(&world, "subscribe", 1).await;
    // Two rounds of two pages each, so that the first has been published before the update is sent.
    for pages in [4, 6] {
        client.call("change", json!({})).await.unwrap();
        notes(&world, "list", pages).await;
    }
    client.call("update", json!({})).await.unwrap();
    for stream in &mut streams {
        assert_eq!(stream.next().await["params"]["uri"], NOTE);
    }
    let before = client.tools().await;
    client.call("change", json!({"add": ["added"]})).await.unwrap();
    for stream in &mut streams {
        expect_list_change(stream).await;
    }
    assert_eq!(client.tools().await, [before, vec!["added".to_owned()]].concat());
    assert_eq!((mock::count(&world, "subscribe"), mock::count(&world, "unsubscribe")), (1, 0));
    drop(streams);
    notes(&world, "unsubscribe", 1).await;
}

#[tokio::test]
async fn a_modern_servers_updates_and_changes_reach_both_eras_on_another_node() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let [front, _host] = two_fronts(&world, &etcd, bridged_fixture(&world, MODERN)).await;
    assert_both_eras_are_notified(&front).await;
}

#[tokio::test]
async fn an_http_servers_updates_and_changes_reach_both_eras_whichever_it_speaks() {
    for revision in [MODERN, LEGACY] {
        let world = World::default();
        let elsewhere = World::default();
        let server = serving(&elsewhere, linked_fixture()).await;
        let bridge = Manifest::new("bridged", "mcp-bridge").with("url", server.mcp_url());
        assert_both_eras_are_notified(&serving(&world, bridge.with("protocol", revision)).await).await;
    }
}

async fn assert_both_eras_are_notified(front: &Node) {
    let mut streams = listeners(front, "test://watched-resource").await;
    let modern = streams[0].next().await;
    let legacy = streams[1].next().await;
    assert_eq!(modern["params"]["_meta"], json!({"io.modelcontextprotocol/subscriptionId": 1}));
    assert_eq!(legacy["params"], json!({"uri": "test://watched-resource"}));
    front.mcp().call("test_trigger_tool_change", json!({})).await.unwrap();
    for stream in &mut streams {
        expect_list_change(stream).await;
    }
}
