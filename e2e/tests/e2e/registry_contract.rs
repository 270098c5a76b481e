//! One set of tests for the registry, run on etcd and on the embedded store.

mod embedded;
mod keyed;
mod records;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use hivemesh_addon_sdk::{AddonId, Definitions, Identity};
use hivemesh_e2e::harness::{self, World, eventually, such_that};
use hivemesh_registry::store::{Change, Embedded, Etcd, EtcdSettings, Guard, Store};
use hivemesh_registry::*;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

const LEASE: Duration = Duration::from_secs(5);

macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn embedded() {
                let world = World::default();
                super::$test(open_embedded(&world)).await;
            }

            #[tokio::test]
            async fn etcd() {
                let world = World::default();
                let etcd = harness::Etcd::start(&world, 1).await;
                super::$test(Arc::new(Etcd::new(etcd_settings(&etcd, "test")))).await;
            }
        }
    )*};
}
use on_both_stores;

/// Each call stands for another process on the same state folder.
fn open_embedded(world: &World) -> Arc<dyn Store> {
    Arc::new(Embedded::open(&world.path("")).unwrap())
}

fn etcd_settings(etcd: &harness::Etcd, cluster: &str) -> EtcdSettings {
    EtcdSettings { endpoints: etcd.endpoints.clone(), cluster: cluster.into(), ..Default::default() }
}

/// The text in every file under `folder`, which includes a database's write-ahead log and its free pages.
pub fn text_of_files(folder: &Path) -> String {
    let mut text = String::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            text += &text_of_files(&path);
            continue;
        }
        match std::fs::read(&path) {
            Ok(bytes) => text += &String::from_utf8_lossy(&bytes),
            // A database deletes its log when it closes.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }
    text
}

on_both_stores!(
    a_commit_is_all_or_nothing_and_followers_see_it_in_order,
    leased_entries_go_when_the_lease_runs_out_or_is_revoked,
    only_a_first_registration_or_a_promotion_moves_a_stamp,
    definitions_larger_than_one_value_arrive_whole,
    a_deposed_coordinator_cannot_write,
    records_are_restored_with_their_stamps_when_the_store_is_emptied,
);

async fn a_commit_is_all_or_nothing_and_followers_see_it_in_order(store: Arc<dyn Store>) {
    let first = Change::put("a", "1", None);
    let second = vec![Change::put("b", "2", None), Change::delete("a")];
    store.commit(vec![Guard::new("a", None)], vec![first.clone()]).await.unwrap().unwrap();
    let (listing, mut changes) = store.follow().await.unwrap();
    assert_eq!(listing.changes, [first]);
    for wrong in [None, Some("0".into())] {
        assert_eq!(store.commit(vec![Guard::new("a", wrong)], second.clone()).await.unwrap(), None);
    }
    let revision =
        store.commit(vec![Guard::new("a", Some("1".into()))], second.clone()).await.unwrap().unwrap();
    let batch = changes.next().await.unwrap().unwrap();
    assert_eq!((batch.revision, batch.changes), (revision, second));
}

async fn leased_entries_go_when_the_lease_runs_out_or_is_revoked(store: Arc<dyn Store>) {
    let short = store.grant(Duration::from_secs(2)).await.unwrap();
    let long = store.grant(LEASE * 100).await.unwrap();
    let (_, changes) = store.follow().await.unwrap();
    let mut changes = changes.skip(1).map(|batch| batch.unwrap().changes);
    store
        .commit(vec![], vec![Change::put("short", "", Some(short)), Change::put("long", "", Some(long))])
        .await
        .unwrap();
    assert_eq!(changes.next().await.unwrap(), [Change::delete("short")]);
    assert_eq!((store.renew(short).await.unwrap(), store.renew(long).await.unwrap()), (false, true));
    store.revoke(long).await.unwrap();
    assert_eq!(changes.next().await.unwrap(), [Change::delete("long")]);
    assert!(store.commit(vec![], vec![Change::put("late", "", Some(short))]).await.is_err());
}

/// A node that offers addons, for as long as this lives.
struct Member {
    registry: Arc<Registry>,
    _announcer: AbortOnDropHandle<()>,
}

async fn member(store: &Arc<dyn Store>, name: &str, addons: &[&str], definitions: &Definitions) -> Member {
    member_with(store, name, addons.iter().map(|addon| Identity::native(addon)).collect(), definitions).await
}

async fn member_with(
    store: &Arc<dyn Store>,
    name: &str,
    addons: Vec<Identity>,
    definitions: &Definitions,
) -> Member {
    let boot = Stamp::now();
    let blob = Arc::new(Blob::new(definitions));
    let node = Node { boot, version: Some("test".into()), group: "g".into(), ..Node::default() };
    let presence = Presence::new(name.into(), node);
    for identity in addons {
        let published = Some(Published { appeared: boot, digest: blob.digest.clone() });
        let instance = Instance { published, ..Instance::new(boot, Stamp::now(), InstanceState::Ready) };
        presence.offer(Offer {
            identity: Arc::new(identity),
            file: None,
            instance,
            definitions: Some(blob.clone()),
        });
    }
    let registry = Arc::new(Registry::open(store.clone(), LEASE).await.unwrap());
    let announcer = tokio::spawn({
        let registry = registry.clone();
        async move { drop(registry.announce(&presence, registry.snapshots()).await) }
    });
    registry
        .snapshots()
        .wait_for(|snapshot| snapshot.nodes.get(name).is_some_and(|node| node.boot == boot))
        .await
        .unwrap();
    Member { registry, _announcer: AbortOnDropHandle::new(announcer) }
}

fn by_stamp(registry: &Registry) -> String {
    let mut records: Vec<_> =
        registry.snapshot().records.iter().map(|(id, record)| (record.stamp(), id.to_string())).collect();
    records.sort();
    records.into_iter().map(|(_, id)| id).collect()
}

fn id(name: &str) -> AddonId {
    name.parse().unwrap()
}

async fn only_a_first_registration_or_a_promotion_moves_a_stamp(store: Arc<dyn Store>) {
    let none = Definitions::default();
    drop(member(&store, "one", &["c", "a"], &none).await);
    let _replica = member(&store, "two", &["b", "a"], &none).await;
    let Member { registry, .. } = &member(&store, "one", &["a", "c"], &none).await;
    assert_eq!(by_stamp(registry), "cab");
    assert!(registry.promote(&id("c")).await.unwrap());
    assert_eq!(by_stamp(registry), "abc");
    assert!(!registry.remove(&id("c")).await.unwrap(), "a live node offers it");
}

async fn definitions_larger_than_one_value_arrive_whole(store: Arc<dyn Store>) {
    let definitions =
        Definitions::tools((0..5000).map(|n| json!({"name": n.to_string(), "description": "é".repeat(500)})));
    let _writer = member(&store, "writer", &["big"], &definitions).await;
    let snapshot = Registry::open(store, LEASE).await.unwrap().snapshot();
    let digest = snapshot.records["big"].definitions.as_ref().unwrap();
    assert!(snapshot.definitions[digest].read() == Some(definitions));
}

async fn a_deposed_coordinator_cannot_write(store: Arc<dyn Store>) {
    let none = Definitions::default();
    let old = member(&store, "old", &["a"], &none).await;
    let new = member(&store, "new", &[], &none).await;
    let first = old.registry.campaign(&"old".into(), Stamp(1)).await;
    let stale = old.registry.snapshot();
    store.commit(vec![], vec![Change::delete("coordinator")]).await.unwrap();
    let second = new.registry.campaign(&"new".into(), Stamp(1)).await;

    let addon = id("a");
    let grant = Grant::default();
    let decision = Decision { grants: vec![(&addon, Some(&grant))], ..Decision::default() };
    assert!(!old.registry.decide(&first, &stale, &decision).await.unwrap());
    assert!(Registry::open(store, LEASE).await.unwrap().snapshot().grants.is_empty());
    assert!(new.registry.decide(&second, &new.registry.snapshot(), &decision).await.unwrap());
}

async fn records_are_restored_with_their_stamps_when_the_store_is_emptied(store: Arc<dyn Store>) {
    let definitions = Definitions::tools([json!({"name": "t"})]);
    drop(member(&store, "gone", &["b", "a"], &definitions).await);
    let witness = member(&store, "witness", &[], &definitions).await;
    let records = |snapshot: &Snapshot| {
        snapshot
            .records
            .iter()
            .map(|(id, record)| (id.clone(), Record::clone(record)))
            .collect::<BTreeMap<_, _>>()
    };
    let before = witness.registry.snapshot();

    let everything =
        store.follow().await.unwrap().0.changes.into_iter().map(|change| Change::delete(change.key));
    store.commit(vec![], everything.collect()).await.unwrap();
    let newcomer = Registry::open(store, LEASE).await.unwrap();
    eventually("they are back", async || {
        such_that(records(&newcomer.snapshot()), |restored| *restored == records(&before))
    })
    .await;
    assert!(newcomer.snapshot().definitions == before.definitions);
}
