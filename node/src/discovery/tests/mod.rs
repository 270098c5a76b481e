mod archives;
mod caching;
mod edn_manifests;
mod saved_files;
mod server_lists;

use std::fs;
use std::path::Path;

use super::scan::Scanner;
use super::*;

fn scan(paths: &[PathBuf]) -> Inventory {
    super::scan(paths, |_| None)
}

fn write(root: &Path, name: &str, content: impl AsRef<[u8]>) {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn manifest(id: &str) -> String {
    format!("id = \"{id}\"\ntype = \"mcp-bridge\"\ncommand = [\"sh\"]\n")
}

fn ids(inventory: &Inventory) -> Vec<&str> {
    inventory.offerings.iter().map(|offering| offering.identity.id.as_str()).collect()
}

#[test]
fn manifests_and_projects_directly_inside_count_in_path_order_and_then_by_id() {
    let root = tempfile::tempdir().unwrap();
    for (name, id) in [
        ("first/1.toml", "z"),
        ("first/2.TOML", "y"),
        ("first/.2.toml", "hidden"),
        ("first/deeper/3.toml", "too-deep"),
        ("first/project/addon.toml", "x"),
        ("first/project/Cargo.toml", "not-a-manifest"),
        ("second/resources/META-INF/hive-addons/a.toml", "a"),
        ("second/other.toml", "beside-a-project"),
    ] {
        write(root.path(), name, manifest(id));
    }
    let inventory = scan(&["first", "second", "first/1.toml"].map(|path| root.path().join(path)));
    assert_eq!((ids(&inventory), &inventory.problems[..]), (vec!["x", "y", "z", "a"], &[][..]));
}

#[test]
fn a_copy_does_not_take_the_id_of_the_file_that_has_it() {
    let root = tempfile::tempdir().unwrap();
    let paths = [root.path().to_owned()];
    write(root.path(), "b.toml", manifest("b"));
    let before = scan(&paths);
    write(root.path(), "a.toml", manifest("b"));
    let after = Scanner::new(paths.to_vec(), None, |_| None).scan(&before.locations);
    assert!(after.offerings == before.offerings && after.problems[0].file.ends_with("a.toml"), "{after:?}");
}

#[test]
fn bad_files_are_reported_by_line_and_spoil_no_other() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "a.toml", manifest("a"));
    write(root.path(), "b.toml", format!("# the same\n{}", manifest("a")));
    write(root.path(), "c.toml", "id = \"c\"\n\ntype = native\n");
    write(root.path(), "d.toml", b"id = \"d\"\nauthor = \"Ren\xe9\"\n");
    let inventory = scan(&[root.path().to_owned()]);
    assert_eq!(ids(&inventory), ["a"]);
    let problems: Vec<_> = inventory.problems.iter().map(ToString::to_string).collect();
    let expected = [
        "b.toml:2: the id a is already used",
        "c.toml:3: invalid TOML",
        "d.toml: cannot be read: line 2 is not UTF-8",
    ];
    assert!(
        problems.len() == 3 && problems.iter().zip(expected).all(|(problem, text)| problem.contains(text)),
        "{problems:?}"
    );
    assert_eq!(inventory.unreadable.files, ["b.toml", "c.toml", "d.toml"].map(String::from).into());
}

#[test]
fn a_file_saved_as_utf16_reads_like_a_clean_one() {
    let root = tempfile::tempdir().unwrap();
    let units = format!("\u{feff}{}", manifest("a").replace('\n', "\r\n"));
    write(root.path(), "a.toml", units.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let saved = scan(&[root.path().to_owned()]);
    write(root.path(), "a.toml", manifest("a"));
    assert_eq!(saved, scan(&[root.path().to_owned()]));
}

/// The inventory of a file that is the only PATH.
fn scan_file(root: &Path, name: &str, content: impl AsRef<[u8]>) -> Inventory {
    write(root, name, content);
    scan(&[root.join(name)])
}

#[track_caller]
fn assert_only_problem(inventory: &Inventory, expected: &str) {
    let problems: Vec<_> = inventory.problems.iter().map(ToString::to_string).collect();
    assert!(problems.len() == 1 && problems[0].contains(expected), "{expected:?} in {problems:?}");
}
