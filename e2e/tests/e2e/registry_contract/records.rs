//! A record follows the manifests that are live, and keeps its names where it is not understood.

use super::*;

on_both_stores!(
    a_record_goes_back_to_the_manifest_that_is_left_when_a_canary_goes,
    a_restarted_replica_of_the_old_manifest_does_not_undo_a_canary,
    a_record_that_someone_has_changed_is_corrected,
    values_of_a_later_version_keep_their_names_and_their_place,
    a_damaged_record_comes_last_until_a_node_offers_the_addon,
    a_promotion_keeps_the_members_of_a_later_version,
);

fn guard(overrides: &[&str]) -> Vec<Identity> {
    vec![Identity {
        overrides: overrides.iter().map(ToString::to_string).collect(),
        ..Identity::native("guard")
    }]
}

async fn wait_for_overrides(registry: &Registry, expected: &[&str]) {
    let overrides = || registry.snapshot().records["guard"].identity.overrides.clone();
    eventually("the record follows", async || such_that(overrides(), |seen| seen == expected)).await;
}

async fn put(store: &Arc<dyn Store>, key: &str, value: impl ToString) {
    store.commit(vec![], vec![Change::put(key, value.to_string(), None)]).await.unwrap().unwrap();
}

async fn stored(store: &Arc<dyn Store>, key: &str) -> serde_json::Value {
    let (listing, _) = store.follow().await.unwrap();
    let change = listing.changes.into_iter().find(|change| change.key == key).unwrap();
    serde_json::from_str(&change.entry.unwrap().value).unwrap()
}

async fn a_record_goes_back_to_the_manifest_that_is_left_when_a_canary_goes(store: Arc<dyn Store>) {
    let none = Definitions::default();
    let old = member_with(&store, "old", guard(&["write"]), &none).await;
    let canary = member_with(&store, "canary", guard(&[]), &none).await;
    wait_for_overrides(&old.registry, &[]).await;
    let registry = canary.registry.clone();
    drop(canary);
    registry.close().await;
    wait_for_overrides(&old.registry, &["write"]).await;
}

async fn a_restarted_replica_of_the_old_manifest_does_not_undo_a_canary(store: Arc<dyn Store>) {
    let none = Definitions::default();
    let _old = member_with(&store, "old", guard(&[]), &none).await;
    let _canary = member_with(&store, "canary", guard(&["write"]), &none).await;
    let restarted = member_with(&store, "restarted", guard(&[]), &none).await;
    assert_eq!(restarted.registry.snapshot().records["guard"].identity.overrides, ["write"]);
}

async fn a_record_that_someone_has_changed_is_corrected(store: Arc<dyn Store>) {
    let host = member_with(&store, "host", guard(&["write"]), &Definitions::default()).await;
    let mut record = stored(&store, "addons/guard").await;
    record["identity"]["overrides"] = json!([]);
    put(&store, "addons/guard", record).await;
    let overrides = async || stored(&store, "addons/guard").await["identity"]["overrides"].take();
    eventually("it is corrected", async || such_that(overrides().await, |seen| *seen == json!(["write"])))
        .await;
    drop(host);
}

async fn values_of_a_later_version_keep_their_names_and_their_place(store: Arc<dyn Store>) {
    let identity = json!({
        "id": "guard", "type": "wasm", "capabilities": {"new": "shape"},
        "dependencies": ["files", {"optional": "audit"}], "overrides": ["write"],
    });
    put(&store, "addons/guard", json!({"identity": identity, "registered": 7, "promoted": 9, "origins": []}))
        .await;
    let node =
        json!({"boot": 1, "roles": ["host", "cache"], "group": "g", "protected": [["write", "guard"]]});
    put(&store, "nodes/new", node).await;
    let instance =
        json!({"boot": 1, "generation": 2, "dependencies": [], "timeout_ms": 5, "state": "asleep"});
    put(&store, "instances/guard/new", instance).await;

    let registry = Registry::open(store.clone(), LEASE).await.unwrap();
    let snapshot = registry.snapshot();
    let record = &snapshot.records["guard"];
    assert!(!record.is_understood());
    assert_eq!((&record.identity.overrides[..], record.stamp()), (&["write".to_owned()][..], Stamp(9)));
    assert_eq!(record.identity.dependencies, [id("files")]);
    assert_eq!(snapshot.nodes["new"].roles, [Role::Host].into());
    assert_eq!(snapshot.nodes["new"].protected, [("write".to_owned(), id("guard"))].into());
    let states: Vec<_> = snapshot.instances_of(&id("guard")).map(|(_, instance)| &instance.state).collect();
    assert!(matches!(states[..], [InstanceState::Down(_)]), "{states:?}");

    assert!(!registry.promote(&id("guard")).await.unwrap());
    assert_eq!(stored(&store, "addons/guard").await["identity"], identity);
}

async fn a_damaged_record_comes_last_until_a_node_offers_the_addon(store: Arc<dyn Store>) {
    let none = Definitions::default();
    put(&store, "addons/a", "{not JSON").await;
    let other = member(&store, "other", &["b"], &none).await;
    assert_eq!(by_stamp(&other.registry), "ba");
    let host = member(&store, "host", &["a", "c"], &none).await;
    assert!(host.registry.snapshot().records["a"].is_understood());
    assert_eq!(by_stamp(&host.registry), "bac");
}

async fn a_promotion_keeps_the_members_of_a_later_version(store: Arc<dyn Store>) {
    drop(member(&store, "host", &["a"], &Definitions::default()).await);
    let mut record = stored(&store, "addons/a").await;
    record["held"] = json!({"since": 1});
    put(&store, "addons/a", record).await;
    assert!(Registry::open(store.clone(), LEASE).await.unwrap().promote(&id("a")).await.unwrap());
    assert_eq!(stored(&store, "addons/a").await["held"], json!({"since": 1}));
}
