use std::time::Duration;

use super::archives::zip;
use super::server_lists::program;
use super::*;

fn rescan(scanner: &mut Scanner) -> Inventory {
    scanner.scan(&Locations::new())
}

/// The ids whose manifests are not the very same allocation in both inventories.
fn parsed_again<'a>(before: &Inventory, after: &'a Inventory) -> Vec<&'a str> {
    let is_shared = |new: &Arc<Offering>| {
        let mut old_manifests = before.offerings.iter().flat_map(|old| &old.manifest);
        old_manifests.any(|old| Arc::ptr_eq(old, new.manifest.as_ref().unwrap()))
    };
    after.offerings.iter().filter(|new| !is_shared(new)).map(|new| new.identity.id.as_str()).collect()
}

#[test]
fn a_change_to_one_file_parses_only_that_file_again() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "a.toml", manifest("a"));
    write(root.path(), "b.toml", manifest("b"));
    write(root.path(), "c.zip", zip(&[("addon.toml", &manifest("c"))]));
    write(root.path(), "mcp.json", r#"{"servers": {"d": {"command": "sh"}}}"#);
    // An archive is cached only once its file times can be trusted.
    std::thread::sleep(Duration::from_millis(2100));
    let mut scanner =
        Scanner::new(vec![root.path().to_owned(), root.path().join("mcp.json")], None, |_| None);
    let first = rescan(&mut scanner);
    assert_eq!(ids(&first), ["a", "b", "c", "d"]);

    write(root.path(), "b.toml", manifest("x"));
    let second = rescan(&mut scanner);
    assert_eq!(parsed_again(&first, &second), ["x"]);

    write(root.path(), "c.zip", zip(&[("addon.toml", &manifest("y"))]));
    assert_eq!(parsed_again(&second, &rescan(&mut scanner)), ["y"]);
}

#[test]
fn a_server_list_is_parsed_again_when_its_env_file_appears_or_changes() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "mcp.json", r#"{"servers": {"a": {"command": "sh", "envFile": ".env"}}}"#);
    let mut scanner = Scanner::new(vec![root.path().join("mcp.json")], None, |_| None);
    assert_only_problem(&rescan(&mut scanner), "`envFile` that cannot be read");
    for value in ["1", "2"] {
        write(root.path(), ".env", format!("A={value}"));
        assert_eq!(program(&rescan(&mut scanner), 0).env["A"], value);
    }
}

#[test]
fn a_program_that_is_installed_later_is_found_though_no_manifest_has_changed() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "a.toml", manifest("a").replace("sh", "./server"));
    let mut scanner = Scanner::new(vec![root.path().to_owned()], None, |_| None);
    let before = rescan(&mut scanner);
    assert_only_problem(&before, "the program `server` cannot be found");
    write(root.path(), "server", "");
    let after = rescan(&mut scanner);
    assert_eq!(after.problems, []);
    assert_eq!(before.offerings, after.offerings);
}

#[test]
fn a_flaw_from_the_callers_check_is_reported_at_its_key() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "a.toml", manifest("a"));
    let check: BackendCheck = |_| Some(Flaw::error("command", "it is refused", "ask"));
    let inventory = crate::discovery::scan(&[root.path().to_owned()], check);
    assert_eq!(inventory.offerings[0].manifest, Err("a.toml:3: it is refused (ask)".to_owned()));
}
