use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const BRIDGE: &str = r#"id = "acme.search"
type = "mcp-bridge"
dependencies = ["acme.index"]
command = ["./search", "--region", "${REGION:-eu}", "$HOME", "$${KEPT}"]
env = { API_KEY = "${KEY}", PORT = 80 }
start-timeout = "3s"

[config]
Depth = 2
"#;

fn read(text: &str) -> Reading {
    let lookup = |name: &str| (name == "KEY").then(|| "s3cret".to_owned());
    match Document::from_toml(text) {
        Ok(document) => Manifest::read(
            document,
            Path::new("/addons"),
            Environment { lookup: &lookup, unset: Unset::IsError },
        ),
        Err(problem) => Reading {
            identity: None,
            manifest: None,
            selection: Selection::default(),
            problems: vec![problem],
        },
    }
}

#[track_caller]
fn only_problem(text: &str) -> Problem {
    let mut problems = read(text).problems;
    assert_eq!(problems.len(), 1, "{problems:?}");
    problems.remove(0)
}

#[test]
fn variables_expand_and_paths_are_relative_to_the_manifest() {
    let manifest = read(BRIDGE).manifest.unwrap();
    let Source::Bridge(Bridge { server: Server::Stdio(program), .. }) = manifest.source else { panic!() };
    assert_eq!(program.program, Path::new("/addons/search"));
    assert_eq!(program.args, ["--region", "eu", "$HOME", "${KEPT}"]);
    assert_eq!(program.env["API_KEY"], "s3cret");
    assert_eq!(program.env["PORT"], "80");
    assert_eq!(manifest.limits.start_timeout, Duration::from_secs(3));
    assert_eq!(manifest.config.to_string(), r#"{"Depth":2}"#);
    assert_eq!(manifest.expanded, ["s3cret"]);
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let typed = BRIDGE.replace("type = \"mcp-bridge\"", "# why\n\nType = 'MCP_Bridge'").replace("t-t", "t_t");
    let saved = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
    assert_eq!(read(&saved).manifest.unwrap(), read(BRIDGE).manifest.unwrap());
}

#[test]
fn public_fields_are_never_expanded() {
    let identity = read(&format!("description = \"${{KEY}}\"\n{BRIDGE}")).identity.unwrap();
    assert_eq!(identity.description.unwrap(), "${KEY}");
}

#[test]
fn an_unset_variable_is_named_and_the_identity_survives() {
    let text = BRIDGE.replace("${KEY}", "${OTHER}");
    let problem = only_problem(&text);
    assert_eq!((problem.line, &*problem.message), (5, "`env` uses the variable OTHER, which is not set"));
    assert!(read(&text).identity.is_some() && read(&text).manifest.is_none());
}

#[test]
fn an_unknown_key_is_a_warning_with_the_nearest_known_one() {
    let text = BRIDGE.replace("dependencies", "dependancies");
    let problem = only_problem(&text);
    assert_eq!((problem.severity, problem.line), (Severity::Warning, 3));
    assert_eq!(problem.hint, "did you mean `dependencies`?");
    assert!(read(&text).manifest.is_some());
}

#[test]
fn each_mistake_has_its_line_and_cause() {
    for (from, to, line, cause) in [
        ("\"mcp-bridge\"", "mcp-bridge", 2, "invalid TOML"),
        ("mcp-bridge", "bridge", 2, "must be native, mcp-bridge or external"),
        ("acme.search", "acme search", 1, "not a valid id"),
        ("id = \"acme.search\"", "", 1, "`id` is missing"),
        ("[\"acme.index\"]", "\"acme.index\"", 3, "must be a list"),
        ("\"3s\"", "3", 6, "with a unit"),
        ("start-timeout = \"3s\"", "concurrency = 0", 6, "above 0"),
        ("start-timeout = \"3s\"", "url = \"http://a\"", 6, "both say where the code is"),
        ("start-timeout = \"3s\"", "ID = \"b\"", 1, "given twice"),
    ] {
        let problem = only_problem(&BRIDGE.replace(from, to));
        assert!(problem.message.contains(cause), "{problem:?}");
        assert_eq!((problem.severity, problem.line), (Severity::Error, line), "{problem:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_damage_gives_a_manifest_or_an_error_and_never_leaks(at in 0..BRIDGE.len(), cut in 0..9usize, junk in ".{0,4}") {
        let reading = read(&[&BRIDGE[..at], &junk, BRIDGE.get(at + cut..).unwrap_or("")].concat());
        let failed = reading.problems.iter().any(|problem| problem.severity == Severity::Error);
        prop_assert_eq!(reading.manifest.is_none(), failed);
        let shown = format!("{:?}", reading.problems);
        prop_assert!(!shown.contains("s3cret"));
    }
}
