//! The embedded store's files: sharing them, importing `state.json`, and refusing what cannot be read.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use hivemesh_e2e::harness::Probe;

use super::*;

const STATE: &str = r#"{"format": 1, "entries": {"a": "1", "unknown/é": "{\"n\": 1e400}"}}"#;

/// Where SQLite's file header has `user_version`, in four big-endian bytes.
const FORMAT_OFFSET: usize = 60;
const PAGE_BYTES: usize = 4096;

fn entries_of_state() -> [Change; 2] {
    [Change::put("a", "1", None), Change::put("unknown/é", r#"{"n": 1e400}"#, None)]
}

async fn listing(store: &Arc<dyn Store>) -> Vec<Change> {
    store.follow().await.unwrap().0.changes
}

async fn commit(store: &Arc<dyn Store>, change: Change) {
    store.commit(vec![], vec![change]).await.unwrap().unwrap();
}

fn read(world: &World, file: &str) -> Option<String> {
    fs::read_to_string(world.path(file)).ok()
}

fn refusal(world: &World) -> String {
    Embedded::open(&world.path("")).err().expect("it is refused").to_string()
}

#[tokio::test]
async fn processes_that_share_a_state_folder_lose_none_of_each_others_records() {
    let world = World::default();
    let none = Definitions::default();
    let first = open_embedded(&world);
    let second = open_embedded(&world);
    let _members =
        (member(&first, "one", &["b", "c"], &none).await, member(&second, "two", &["a", "b"], &none).await);
    assert_eq!(by_stamp(&Registry::open(open_embedded(&world), LEASE).await.unwrap()), "bca");
}

#[tokio::test]
async fn guards_hold_between_processes_that_write_at_once() {
    let world = World::default();
    let stores: [_; 4] = std::array::from_fn(|_| open_embedded(&world));
    let claim_all = async |store: &Arc<dyn Store>| {
        let mut claimed = 0;
        for key in 0..20 {
            let outcome = store.commit(vec![Guard::new(key, None)], vec![Change::put(key, "", None)]).await;
            claimed += usize::from(outcome.unwrap().is_some());
        }
        claimed
    };
    assert_eq!(join_all(stores.iter().map(claim_all)).await.iter().sum::<usize>(), 20);
    assert_eq!(listing(&open_embedded(&world)).await.len(), 20);
}

#[tokio::test]
async fn a_write_takes_in_the_durable_changes_of_other_processes_but_not_their_leased_entries() {
    let world = World::default();
    let other = open_embedded(&world);
    for key in ["deleted", "replaced", "unchanged"] {
        commit(&other, Change::put(key, "old", None)).await;
    }
    let store = open_embedded(&world);
    let (_, mut changes) = store.follow().await.unwrap();
    commit(&other, Change::delete("deleted")).await;
    commit(&other, Change::put("replaced", "new", None)).await;
    commit(&other, Change::put("leased", "", Some(other.grant(LEASE * 100).await.unwrap()))).await;

    commit(&store, Change::put("own", "", None)).await;
    let theirs = [Change::delete("deleted"), Change::put("replaced", "new", None)];
    assert_eq!(changes.next().await.unwrap().unwrap().changes, theirs);
    assert_eq!(changes.next().await.unwrap().unwrap().changes, [Change::put("own", "", None)]);
}

#[tokio::test]
async fn a_small_change_writes_little_and_only_the_user_can_read_the_files() {
    let world = World::default();
    let big = "x".repeat(1 << 20);
    world.write("state.json", json!({"format": 1, "entries": {"big": big}}).to_string());
    let store = open_embedded(&world);
    commit(&store, Change::put("small", "1", None)).await;

    let written = fs::metadata(world.path("registry.db-wal")).unwrap().len();
    assert!((1..64 << 10).contains(&written), "{written}");
    for file in ["registry.db", "registry.db-wal", "registry.db-shm"] {
        assert_eq!(fs::metadata(world.path(file)).unwrap().permissions().mode() & 0o777, 0o600, "{file}");
    }
}

#[tokio::test]
async fn records_are_restored_when_the_database_is_deleted_under_a_running_node() {
    let world = World::default();
    let running = member(&open_embedded(&world), "one", &["b", "a"], &Definitions::default()).await;
    fs::remove_file(world.path("registry.db")).unwrap();
    eventually("the promotion is stored", async || running.registry.promote(&id("b")).await).await;
    assert_eq!(by_stamp(&Registry::open(open_embedded(&world), LEASE).await.unwrap()), "ab");
}

#[tokio::test]
async fn a_database_that_is_damaged_or_newer_is_refused_and_left_as_it_is() {
    let source = World::default();
    source.write("state.json", STATE);
    drop(open_embedded(&source));
    let sound = fs::read(source.path("registry.db")).unwrap();
    let mut newer = sound.clone();
    newer[FORMAT_OFFSET..][..4].copy_from_slice(&2_u32.to_be_bytes());
    let mut overwritten = sound.clone();
    overwritten[sound.len() - PAGE_BYTES..].fill(0xff);

    for (bytes, cause) in [
        (newer, "it has format 2, and this hivemesh knows 1; upgrade hivemesh"),
        (overwritten, "it is damaged"),
        (sound[..2 * PAGE_BYTES].to_vec(), "it is damaged"),
        (STATE.into(), "it is damaged: file is not a database"),
        (Vec::new(), "it is damaged: the file is empty"),
    ] {
        let world = World::default();
        let path = world.write("registry.db", &bytes);
        world.write("state.json", STATE);
        let message = refusal(&world);
        assert!(message.contains(&format!("{}: {cause}", path.display())), "{message}");
        assert!(fs::read(path).unwrap() == bytes, "{cause}");
        assert_eq!(read(&world, "state.json").unwrap(), STATE);
    }
}

#[tokio::test]
async fn a_state_file_that_cannot_be_read_whole_is_not_imported() {
    for text in [&STATE[..40], r#"{"format": 1, "entries": {"a": "1", "b": 2}}"#, r#"{"format": 2}"#] {
        let world = World::default();
        let path = world.write("state.json", text);
        let message = refusal(&world);
        assert!(message.contains(path.to_str().unwrap()), "{message}");
        assert_eq!(read(&world, "state.json").unwrap(), text);

        world.write("state.json", STATE);
        assert_eq!(listing(&open_embedded(&world)).await, entries_of_state());
    }
}

#[tokio::test]
async fn an_import_happens_once_wherever_a_crash_interrupts_it() {
    let world = World::default();
    world.write("state.json", STATE);
    world.write("registry.db.new", "The draft of an import that crashed.");
    let store = open_embedded(&world);
    assert_eq!(listing(&store).await, entries_of_state());
    commit(&store, Change::delete("a")).await;
    drop(store);

    // What a crash leaves when the database is in place, and the old file is not yet renamed.
    fs::rename(world.path("state.json.migrated"), world.path("state.json")).unwrap();
    assert_eq!(listing(&open_embedded(&world)).await, entries_of_state()[1..]);
    assert_eq!(read(&world, "state.json"), None);
    assert_eq!(read(&world, "state.json.migrated").unwrap(), STATE);
}

#[tokio::test]
async fn a_later_state_file_is_imported_only_in_place_of_the_database_and_no_backup_is_overwritten() {
    let world = World::default();
    world.write("state.json", STATE);
    drop(open_embedded(&world));
    let later = r#"{"format": 1, "entries": {"a": "2"}}"#;
    world.write("state.json", later);
    assert_eq!(listing(&open_embedded(&world)).await, entries_of_state());
    assert_eq!(read(&world, "state.json").unwrap(), later);

    fs::remove_file(world.path("registry.db")).unwrap();
    assert_eq!(listing(&open_embedded(&world)).await, [Change::put("a", "2", None)]);
    assert_eq!(read(&world, "state.json.migrated").unwrap(), STATE);
    assert_eq!(read(&world, "state.json.migrated.2").unwrap(), later);
}

#[tokio::test]
async fn nodes_that_start_together_on_a_state_file_keep_its_load_order_and_promotions() {
    let world = World::default();
    let mut entries = BTreeMap::from([(
        "mesh".to_owned(),
        json!({"format": 1, "epoch": 1, "seal_key": format!("{}=", "A".repeat(43))}).to_string(),
    )]);
    for (addon, registered, promoted) in [("a", 30, None), ("b", 10, Some(40)), ("c", 20, None)] {
        world.give("addons", Probe::linked(addon, &["search"]));
        let record = json!({
            "identity": {
                "id": addon, "type": "native", "version": null, "description": null, "author": null,
                "license": null, "capabilities": [], "dependencies": [], "overrides": [],
            },
            "registered": registered, "promoted": promoted, "definitions": null, "origins": [],
        });
        entries.insert(format!("addons/{addon}"), record.to_string());
    }
    let state = json!({"format": 1, "entries": entries}).to_string();
    world.write("state.json", &state);

    let mut nodes = ["one", "two", "three"].map(|name| world.node(name, &["addons", "--state-dir=."]));
    for node in &mut nodes {
        node.ready().await;
    }
    nodes.iter_mut().for_each(|node| node.kill());

    let imports = nodes.iter().filter(|node| node.log().contains("state.json.migrated"));
    assert_eq!(imports.count(), 1);
    assert_eq!(read(&world, "state.json"), None);
    assert_eq!(read(&world, "state.json.migrated").unwrap(), state);
    assert_eq!(by_stamp(&Registry::open(open_embedded(&world), LEASE).await.unwrap()), "cab");
}
