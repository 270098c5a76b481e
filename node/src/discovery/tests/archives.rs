use std::io::{Cursor, Write};

use proptest::prelude::*;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::*;
use crate::discovery::archive::Archive;
use crate::discovery::archive_folder::ArchiveFolder;

pub fn zip(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        writer.start_file(*name, SimpleFileOptions::default()).unwrap();
        writer.write_all(content.as_bytes()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[test]
fn the_manifests_of_a_jar_or_a_zipped_folder_count_and_a_bad_one_spoils_no_other() {
    let root = tempfile::tempdir().unwrap();
    let jar = zip(&[
        ("META-INF/hive-addons/a.edn", r#"{:addon/id "a" :addon/type :mcp-bridge :addon/command ["sh"]}"#),
        ("META-INF/hive-addons/bad.edn", "\n{:addon/id"),
        ("deps.edn", "{}"),
    ]);
    write(root.path(), "a.jar", jar);
    write(root.path(), "b.ZIP", zip(&[("b\\addon.toml", &manifest("b")), ("__MACOSX/b/._addon.toml", "\0")]));
    write(root.path(), "library.jar", zip(&[("core.clj", "")]));
    let inventory = scan(&[root.path().to_owned()]);
    assert_eq!(ids(&inventory), ["a", "b"]);
    assert_only_problem(&inventory, "a.jar:2: in META-INF/hive-addons/bad.edn: invalid EDN");
}

#[test]
fn an_archive_past_a_limit_or_with_a_way_out_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let good = manifest("a");
    let mut huge = zip(&[("addon.toml", &good), ("data", "")]);
    let directory_entry = huge.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    huge[directory_entry + 24..][..4].copy_from_slice(&(2u32 << 30).to_le_bytes());
    let mut linked = ZipWriter::new_append(Cursor::new(zip(&[("addon.toml", &good)]))).unwrap();
    linked.add_symlink("out", "..", SimpleFileOptions::default()).unwrap();
    for (archive, expected) in [
        (zip(&[("addon.toml", &good), ("../out", "")]), "lies outside"),
        (zip(&[("addon.toml", &good), (&format!("{}b", "a/".repeat(64)), "")]), "deeper than 64 levels"),
        (zip(&[("addon.toml", &" ".repeat(5 << 20))]), "larger than 4 MiB"),
        (huge, "more than 1 GiB"),
        (linked.finish().unwrap().into_inner(), "is a link"),
        (b"not an archive".to_vec(), "cannot be read"),
    ] {
        assert_only_problem(&scan_file(root.path(), "a.zip", archive), expected);
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Tries for a while, because a child that another test is starting has a copy of each lock until it runs its program.
fn assert_cleanup_leaves(state_dir: &Path, expected: &[&str]) {
    for _ in 0..500 {
        ArchiveFolder::in_state_dir(state_dir).delete_unused().unwrap();
        if names_in(&state_dir.join("archives")) == expected {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert_eq!(names_in(&state_dir.join("archives")), expected);
}

#[test]
fn an_unpacked_folder_stays_until_the_last_manifest_of_any_node_is_dropped() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "a.zip", zip(&[("addon.toml", &manifest("a"))]));
    let archives = ArchiveFolder::in_state_dir(root.path());
    let manifest_of_a_node = || {
        let mut scanner = Scanner::new(vec![root.path().join("a.zip")], Some(archives.clone()), |_| None);
        scanner.scan(&Default::default()).offerings[0].manifest.clone().unwrap()
    };
    let first = manifest_of_a_node();
    let second = manifest_of_a_node();
    assert_eq!(first, second);
    let file = first.unpacked.as_ref().unwrap().path().join("addon.toml");
    for manifest in [first, second] {
        archives.delete_unused().unwrap();
        assert!(file.exists());
        drop(manifest);
    }
    assert_cleanup_leaves(root.path(), &[]);
}

#[test]
fn a_draft_is_deleted_unless_it_is_being_filled_and_a_users_folder_stays() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "archives/.tmpAbC123/half", "");
    write(root.path(), "archives/photos/1.jpg", "");
    let archives = ArchiveFolder::in_state_dir(root.path());
    let unpacked = archives.get_or_add(&hivemesh_registry::Digest::of(b""), |draft| {
        archives.delete_unused()?;
        Ok(fs::write(draft.join("file"), "")?)
    });
    assert!(unpacked.unwrap().path().join("file").exists());
    assert_cleanup_leaves(root.path(), &["photos"]);
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn whatever_its_name_a_file_is_unpacked_inside_or_not_at_all(name in r"((\.\.|\.|a|)[/\\]){0,3}b") {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), "a.zip", zip(&[(&name, "content")]));
        let parent = ArchiveFolder::in_state_dir(&root.path().join("1/2/3"));
        match Archive::open(&root.path().join("a.zip")).unwrap().unpack(&parent) {
            Ok(folder) => {
                let path = folder.path().join(name.replace('\\', "/")).canonicalize().unwrap();
                prop_assert!(path.starts_with(folder.path().canonicalize().unwrap()));
                prop_assert_eq!(fs::read_to_string(path).unwrap(), "content");
            }
            Err(_) => prop_assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1),
        }
    }

    #[test]
    fn a_damaged_archive_never_gives_another_manifest(at: prop::sample::Index, flip in 1..=255u8) {
        let root = tempfile::tempdir().unwrap();
        let mut archive = zip(&[("addon.toml", &manifest("whole"))]);
        *at.get_mut(&mut archive) ^= flip;
        let inventory = scan_file(root.path(), "a.zip", archive);
        prop_assert!(matches!(ids(&inventory)[..], [] | ["whole"]));
    }
}
