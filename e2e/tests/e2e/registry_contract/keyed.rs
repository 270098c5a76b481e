//! The keyed store.

use futures_util::future::join_all;
use hivemesh_registry::store::{Error, Versioned};

use super::*;

const HOUR: Option<Duration> = Some(Duration::from_secs(3600));
const SHORT_TTL: Duration = Duration::from_millis(20);

on_both_stores!(
    a_write_succeeds_only_on_the_version_that_was_read,
    of_racing_writes_exactly_one_wins,
    racing_increments_lose_no_update,
    an_expired_value_is_absent,
    keyed_values_are_neither_listed_nor_watched,
    keys_and_values_are_taken_up_to_their_limits_and_refused_beyond,
);

async fn value(keyed: &KeyedStore, key: &str) -> Option<String> {
    let found = keyed.get(key).await.unwrap()?;
    Some(String::from_utf8(found.value).unwrap())
}

/// Waits until values that were written with a `ttl` of [`SHORT_TTL`] have expired.
async fn wait_for_short_ttl() {
    let deadline = std::time::SystemTime::now() + SHORT_TTL;
    eventually("the clock has moved on", async || {
        such_that(std::time::SystemTime::now(), |now| *now > deadline)
    })
    .await;
}

async fn a_write_succeeds_only_on_the_version_that_was_read(store: Arc<dyn Store>) {
    let keyed = Registry::open(store, LEASE).await.unwrap().keyed();
    assert_eq!(keyed.get("k").await.unwrap(), None);
    let bytes = [0, 0xff, 1];
    let first = keyed.create("k", &bytes, None).await.unwrap().unwrap();
    assert_eq!(keyed.create("k", b"other", None).await.unwrap(), None);
    assert_eq!(keyed.get("k").await.unwrap(), Some(Versioned { value: bytes.to_vec(), version: first }));

    let second = keyed.replace("k", first, b"", None).await.unwrap().unwrap();
    assert_eq!(keyed.replace("k", first, b"stale", None).await.unwrap(), None);
    assert!(!keyed.delete("k", first).await.unwrap());
    assert_eq!(keyed.get("k").await.unwrap(), Some(Versioned { value: vec![], version: second }));

    assert!(keyed.delete("k", second).await.unwrap());
    assert_eq!(keyed.get("k").await.unwrap(), None);
    assert_eq!(keyed.replace("k", second, b"stale", None).await.unwrap(), None);

    keyed.create("k", &bytes, None).await.unwrap().unwrap();
    for old in [first, second] {
        assert!(!keyed.delete("k", old).await.unwrap(), "a key that is created again has a new version");
    }
}

async fn of_racing_writes_exactly_one_wins(store: Arc<dyn Store>) {
    let keyed = &KeyedStore::new(store);
    keyed.create("expired", b"old", Some(SHORT_TTL)).await.unwrap().unwrap();
    let version = keyed.create("present", b"old", HOUR).await.unwrap().unwrap();
    wait_for_short_ttl().await;

    for key in ["absent", "expired", "present"] {
        let write = async |racer: u8| match key {
            "present" => keyed.replace(key, version, &[racer], HOUR).await.unwrap(),
            _ => keyed.create(key, &[racer], HOUR).await.unwrap(),
        };
        let mut winners = Vec::new();
        for (racer, outcome) in (0..).zip(join_all((0..16).map(write)).await) {
            if let Some(version) = outcome {
                winners.push(Versioned { value: vec![racer], version });
            }
        }
        assert_eq!(winners, [keyed.get(key).await.unwrap().unwrap()], "{key}");
    }
}

/// Counts to 40, with 10 increments from each of the stores at once.
async fn assert_no_increment_is_lost(stores: [Arc<dyn Store>; 4]) {
    let handles = stores.map(KeyedStore::new);
    handles[0].create("count", &[0], None).await.unwrap().unwrap();
    let add_ten = async |keyed: &KeyedStore| {
        let mut added = 0;
        while added < 10 {
            let Versioned { value, version } = keyed.get("count").await.unwrap().unwrap();
            if keyed.replace("count", version, &[value[0] + 1], None).await.unwrap().is_some() {
                added += 1;
            }
        }
    };
    join_all(handles.iter().map(add_ten)).await;
    assert_eq!(handles[0].get("count").await.unwrap().unwrap().value, [40]);
}

async fn racing_increments_lose_no_update(store: Arc<dyn Store>) {
    assert_no_increment_is_lost(std::array::from_fn(|_| store.clone())).await;
}

async fn an_expired_value_is_absent(store: Arc<dyn Store>) {
    let keyed = KeyedStore::new(store);
    keyed.create("long", b"stays", HOUR).await.unwrap().unwrap();
    let shortened = keyed.create("shortened", b"stays", HOUR).await.unwrap().unwrap();
    keyed.replace("shortened", shortened, b"goes", Some(SHORT_TTL)).await.unwrap().unwrap();
    let short = keyed.create("short", b"goes", Some(SHORT_TTL)).await.unwrap().unwrap();
    wait_for_short_ttl().await;

    assert_eq!(value(&keyed, "short").await, None);
    assert_eq!(value(&keyed, "shortened").await, None);
    assert_eq!(keyed.replace("short", short, b"late", None).await.unwrap(), None);
    assert!(!keyed.delete("short", short).await.unwrap());
    keyed.create("short", b"again", None).await.unwrap().unwrap();
    assert_eq!(value(&keyed, "short").await.unwrap(), "again");
    assert_eq!(value(&keyed, "long").await.unwrap(), "stays");
}

async fn keyed_values_are_neither_listed_nor_watched(store: Arc<dyn Store>) {
    let keyed = KeyedStore::new(store.clone());
    let version = keyed.create("mesh", b"before", None).await.unwrap().unwrap();
    let (listing, mut changes) = store.follow().await.unwrap();
    assert_eq!(listing.changes, []);

    keyed.create("other", b"after", HOUR).await.unwrap().unwrap();
    assert!(keyed.delete("mesh", version).await.unwrap());
    let entry = Change::put("other", "mirrored", None);
    store.commit(vec![Guard::new("other", None)], vec![entry.clone()]).await.unwrap().unwrap();
    assert_eq!(changes.next().await.unwrap().unwrap().changes, [entry]);
    assert_eq!(value(&keyed, "other").await.unwrap(), "after");
}

async fn keys_and_values_are_taken_up_to_their_limits_and_refused_beyond(store: Arc<dyn Store>) {
    let keyed = KeyedStore::new(store);
    let key = "k".repeat(KeyedStore::MAX_KEY_BYTES);
    let largest = vec![7; KeyedStore::MAX_VALUE_BYTES];
    let version = keyed.create(&key, &largest, Some(KeyedStore::MAX_TTL)).await.unwrap().unwrap();
    let version = keyed.replace(&key, version, &largest, None).await.unwrap().unwrap();

    let too_large = keyed.replace(&key, version, &vec![7; largest.len() + 1], None).await.unwrap_err();
    assert_eq!(
        too_large.to_string(),
        "a value of the keyed store has at most 1048576 bytes, and this one has 1048577"
    );
    let too_long = keyed.replace(&key, version, b"", Some(Duration::MAX)).await;
    assert!(matches!(too_long, Err(KeyedError::TtlTooLong(_))), "{too_long:?}");
    assert!(matches!(keyed.create(&format!("{key}k"), b"", None).await, Err(KeyedError::KeyLength(1025))));
    assert!(matches!(keyed.get("").await, Err(KeyedError::KeyLength(0))));
    assert!(keyed.get(&key).await.unwrap() == Some(Versioned { value: largest, version }));
}

#[tokio::test]
async fn processes_that_share_a_state_folder_lose_no_update_and_the_values_outlast_them() {
    let world = World::default();
    assert_no_increment_is_lost(std::array::from_fn(|_| open_embedded(&world))).await;
    let restarted = KeyedStore::new(open_embedded(&world));
    assert_eq!(restarted.get("count").await.unwrap().unwrap().value, [40]);
}

#[tokio::test]
async fn an_expired_value_is_removed_from_the_state_folder() {
    let world = World::default();
    let keyed = KeyedStore::new(open_embedded(&world));
    keyed.create("long", b"lasting-value", HOUR).await.unwrap().unwrap();
    keyed.create("short", b"expired-value", Some(SHORT_TTL)).await.unwrap().unwrap();
    drop(keyed);
    wait_for_short_ttl().await;

    eventually("a restart removes it", async || {
        let restarted = KeyedStore::new(open_embedded(&world));
        assert_eq!(value(&restarted, "short").await, None);
        tokio::task::yield_now().await;
        assert_eq!(value(&restarted, "long").await.unwrap(), "lasting-value");
        drop(restarted);
        let text = text_of_files(&world.path(""));
        such_that((), |()| text.contains("lasting-value") && !text.contains("expired-value"))
    })
    .await;
}

#[tokio::test]
async fn etcd_removes_an_expired_value_and_keeps_no_unused_lease() {
    let world = World::default();
    let etcd = harness::Etcd::start(&world, 1).await;
    let keyed = KeyedStore::new(Arc::new(Etcd::new(etcd_settings(&etcd, "test"))));
    keyed.create("expired", b"", Some(SHORT_TTL)).await.unwrap().unwrap();
    let deleted = keyed.create("deleted", b"", HOUR).await.unwrap().unwrap();
    assert!(keyed.delete("deleted", deleted).await.unwrap());
    let replaced = keyed.create("replaced", b"", HOUR).await.unwrap().unwrap();
    join_all((0..8).map(async |_| keyed.replace("replaced", replaced, b"", HOUR).await.unwrap())).await;

    eventually("one key and its lease are left", async || {
        let keys = etcd.control(&world, "get --prefix --keys-only /").await.stdout;
        such_that(keys, |keys| keys.trim() == "/hivemesh-keyed/test/replaced")?;
        such_that(etcd.control(&world, "lease list").await.stdout, |leases| leases.contains("found 1 leases"))
    })
    .await;
}

#[tokio::test]
async fn clusters_in_one_etcd_share_no_keyed_value() {
    let world = World::default();
    let etcd = harness::Etcd::start(&world, 1).await;
    let open = |cluster| KeyedStore::new(Arc::new(Etcd::new(etcd_settings(&etcd, cluster))));
    let pairs = [("a", "bk"), ("ab", "k"), ("a", "k"), ("keyed", "k"), ("a-keyed", "k")];
    for (cluster, key) in pairs {
        open(cluster).create(key, cluster.as_bytes(), None).await.unwrap().unwrap();
    }
    for (cluster, key) in pairs {
        assert_eq!(value(&open(cluster), key).await.unwrap(), cluster);
    }
    // A node of any version and any cluster mirrors only keys under this prefix.
    assert_eq!(etcd.control(&world, "get --prefix /hivemesh/").await.text(), "");
}

#[tokio::test]
async fn an_etcd_user_without_the_keyed_prefix_is_told_which_permission_it_needs() {
    let world = World::default();
    let etcd = harness::Etcd::start_with(&world, 1, |_| "--bcrypt-cost 4".to_owned()).await;
    for words in [
        "user add root:root-secret",
        "user grant-role root root",
        "role add mesh",
        "role grant-permission mesh --prefix readwrite /hivemesh/test/",
        "user add mesh:mesh-secret",
        "user grant-role mesh mesh",
        "auth enable",
    ] {
        etcd.control(&world, words).await.text();
    }
    let user = Some(("mesh".to_owned(), "mesh-secret".to_owned()));
    let store = Arc::new(Etcd::new(EtcdSettings { user, ..etcd_settings(&etcd, "test") }));
    let (_, mut changes) = store.follow().await.unwrap();
    let keyed = KeyedStore::new(store.clone());

    let refusal = keyed.create("k", b"", HOUR).await.unwrap_err();
    assert!(matches!(refusal, KeyedError::Store(Error::Unusable(_))), "{refusal}");
    assert!(
        refusal.to_string().ends_with("needs `readwrite` on the prefix /hivemesh-keyed/test/"),
        "{refusal}"
    );
    let entry = Change::put("a", "1", None);
    store.commit(vec![], vec![entry.clone()]).await.unwrap();
    assert_eq!(changes.next().await.expect("the watch goes on").unwrap().changes, [entry]);

    let grant = "--user=root:root-secret role grant-permission mesh --prefix readwrite /hivemesh-keyed/test/";
    etcd.control(&world, grant).await.text();
    eventually("the permission applies", async || keyed.get("k").await).await;
    keyed.create("k", b"", HOUR).await.unwrap().unwrap();
}
