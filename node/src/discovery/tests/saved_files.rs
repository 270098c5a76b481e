use std::os::unix::fs::symlink;

use notify::Event;
use notify::event::{CreateKind, EventKind, ModifyKind, RemoveKind, RenameMode};
use proptest::prelude::*;

use super::*;
use crate::discovery::changes::{Changes, PendingChanges};

const CREATED: EventKind = EventKind::Create(CreateKind::File);
const REMOVED: EventKind = EventKind::Remove(RemoveKind::File);
const MOVED_AWAY: EventKind = EventKind::Modify(ModifyKind::Name(RenameMode::From));
const MOVED_HERE: EventKind = EventKind::Modify(ModifyKind::Name(RenameMode::To));

fn record(pending: &mut PendingChanges, events: &[(EventKind, &str)]) {
    for (kind, path) in events {
        pending.record(&Event::new(*kind).add_path(path.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_is_temporary_only_if_it_was_created_and_soon_went() {
    let mut pending = PendingChanges::default();
    record(&mut pending, &[(CREATED, ".draft"), (CREATED, "server")]);
    assert_eq!(pending.take(), Changes::default());

    record(&mut pending, &[(MOVED_AWAY, ".draft"), (MOVED_HERE, ".env"), (REMOVED, ".env")]);
    let expected =
        Changes { paths: vec![".env".into()], temporary: vec![".draft".into()], is_incomplete: false };
    assert_eq!(pending.take(), expected);

    tokio::time::sleep_until(pending.next_decision().unwrap()).await;
    assert_eq!(pending.take().paths, [Path::new("server")]);
    record(&mut pending, &[(CREATED, "a.toml")]);
    assert_eq!(pending.take().paths, [Path::new("a.toml")]);
}

#[test]
fn a_temporary_file_or_link_that_a_scan_has_found_takes_a_full_scan() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path().canonicalize().unwrap();
    write(&root, "addons/draft.toml", manifest("a"));
    write(&root, "project/addon.toml", manifest("b"));
    symlink("../project", root.join("addons/link")).unwrap();
    let mut scanner = Scanner::new(vec![root.join("addons")], None, |_| None);
    let before = scanner.scan(&Locations::new());
    for (name, is_ignored) in [("unseen.toml", true), ("draft.toml", false), ("link", false)] {
        let changes = Changes { temporary: vec![root.join("addons").join(name)], ..Changes::default() };
        assert_eq!(scanner.scan_saved(&changes, &before.locations).is_some(), is_ignored, "{name}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_save_in_place_or_by_rename_or_a_new_file_checks_no_other_manifest() {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    static OTHER_CHECKS: AtomicUsize = AtomicUsize::new(0);
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    write(root, "addons/saved.toml", manifest("saved"));
    write(root, "addons/other.toml", manifest("other"));
    let count_checks = |manifest: &crate::manifest::Manifest| {
        OTHER_CHECKS.fetch_add(usize::from(manifest.identity.id.as_str() == "other"), Relaxed);
        None
    };
    let (mut inventory, task) = watch(vec![root.join("addons")], None, count_checks, Vec::new());
    tokio::spawn(task);
    let saves = async {
        // The end of the start-up grace takes the only full scan after the first.
        inventory.wait_for(|found| !found.unreadable.any).await.unwrap();
        for (queue, name) in (1..).zip(["addons/saved.toml", "addons/.draft", "addons/draft.toml", "draft"]) {
            write(root, name, format!("{}queue = {queue}", manifest("saved")));
            fs::rename(root.join(name), root.join("addons/saved.toml")).unwrap();
            let is_saved = |found: &Inventory| {
                found
                    .offerings
                    .iter()
                    .flat_map(|offering| &offering.manifest)
                    .any(|it| it.limits.queue == queue)
            };
            inventory.wait_for(is_saved).await.unwrap();
        }
        write(root, "addons/added.toml", manifest("added"));
        inventory.wait_for(|found| found.offerings.len() == 3).await.unwrap();
    };
    tokio::time::timeout(Duration::from_secs(60), saves).await.unwrap();
    assert_eq!(OTHER_CHECKS.load(Relaxed), 2);
}

/// The last two do not exist at first.
const FILES: [&str; 7] = [
    "first/a.toml",
    "first/b.toml",
    "first/project/addon.toml",
    "second/a.toml",
    "elsewhere/target.toml",
    "first/0.toml",
    "second/z.toml",
];

#[derive(Clone, Debug)]
enum Edit {
    Write(String),
    Remove,
    ReplaceWithLink,
}

fn edit() -> impl Strategy<Value = Edit> {
    let ending = prop::sample::select(vec!["", "queue = 1", "queue = 'x'", "protocol = 'x'", "half = ["]);
    let text = ("\n{0,2}", "[a-h]", "sh|missing-program", ending).prop_map(|(start, id, program, end)| {
        format!("{start}{}{end}", manifest(&id).replace("sh", &program))
    });
    prop_oneof![10 => text.prop_map(Edit::Write), 1 => Just(Edit::Remove), 1 => Just(Edit::ReplaceWithLink)]
}

proptest! {
    #![proptest_config(crate::seeded(64))]

    #[test]
    fn after_any_edits_a_scan_of_the_saved_files_equals_a_full_scan(
                has_link: bool,
        bursts in prop::collection::vec(prop::collection::vec((prop::sample::select(&FILES[..]), edit()), 1..3), 1..20),
    ) {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        for (name, id) in FILES.into_iter().zip(["a", "b", "c", "d", "e"]) {
            write(&root, name, manifest(id));
        }
                if has_link {
            symlink("../elsewhere/target.toml", root.join("second/link.toml")).unwrap();
        }

        let new_scanner = || Scanner::new(vec![root.join("first"), root.join("second")], None, |_| None);
        let mut scanner = new_scanner();
        let mut inventory = scanner.scan(&Locations::new());
        for burst in bursts {
            let mut changes = Changes::default();
            let mut has_only_saves = true;
            for (name, edit) in burst {
                let path = root.join(name);
                let was_file = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
                has_only_saves &= was_file && matches!(edit, Edit::Write(_));
                fs::remove_file(&path).ok();
                match edit {
                                        Edit::Write(text) => write(&root, name, text),
                    Edit::Remove => {}
                    Edit::ReplaceWithLink => symlink(root.join(FILES[0]), &path).unwrap(),
                }
                                if has_link || !name.starts_with("elsewhere") {
                    changes.paths.push(path);
                }
            }
            let previous = inventory.locations;
            let partial = scanner.scan_saved(&changes, &previous);
            prop_assert!(partial.is_some() || !has_only_saves);
            inventory = partial.unwrap_or_else(|| scanner.scan(&previous));
            prop_assert_eq!(&inventory, &new_scanner().scan(&previous));
        }
    }
}
