//! The official conformance suite: its server scenarios against the fixture in every place that an addon can be,
//! and its client scenarios against the bridge.

use std::fs;

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::{LEGACY, MODERN, bridged_fixture, linked_fixture, two_fronts};

const SUITE: &str = "npm/node_modules/@modelcontextprotocol/conformance";
const HEADERS: [&str; 2] = ["http-header-validation", "http-custom-header-server-validation"];

/// The scenarios that the suite scores for a `server` or a `client`, less those about OAuth.
fn scored_scenarios(revision: &str, side: &str) -> Vec<String> {
    let all = fs::read_to_string(tool(&format!("{SUITE}/requirements/{revision}.yaml"))).unwrap();
    let section = all.lines().skip_while(|line| *line != format!("{side}:")).skip(1);
    let names = section.take_while(|line| !line.starts_with(char::is_alphabetic));
    let names = names.filter_map(|line| line.strip_prefix("  - "));
    names.filter(|name| !name.starts_with("auth/")).map(String::from).collect()
}

/// Runs the suite, and requires of each of `scenarios` a check that passed and none that failed.
async fn assert_suite_passes(world: &World, arguments: &[&str], scenarios: &[String]) {
    let script = tool(&format!("{SUITE}/dist/index.js"));
    let results = format!("results-{}", fastrand::u64(..));
    let mut suite = world.command(tool("npm/node_modules/.bin/node"), &[script.to_str().unwrap()]);
    suite.args(arguments).args(["--timeout", "60000", "--output-dir", &results]);
    let output = run(suite, "").await;
    let folders = fs::read_dir(world.path(&results)).unwrap_or_else(|_| panic!("{output:#?}"));
    let folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    let mut failures = Vec::new();
    for scenario in scenarios {
        let folder = folders.iter().find(|folder| {
            let name = folder.file_name().unwrap().to_str().unwrap();
            let name = &name[..name.len() - "-2026-07-28T00-00-00-000Z".len()];
            name == scenario || name.strip_prefix("server-") == Some(scenario)
        });
        let checks = fs::read(folder.expect(scenario).join("checks.json")).unwrap();
        let checks: Vec<Value> = serde_json::from_slice(&checks).unwrap();
        let failed = checks.iter().filter(|check| check["status"] == "FAILURE");
        failures.extend(failed.map(|check| format!("{scenario}: {check}")));
        if !checks.iter().any(|check| check["status"] == "SUCCESS") {
            failures.push(format!("{scenario} has passed no check"));
        }
        for warning in checks.iter().filter(|check| check["status"] == "WARNING") {
            println!("{scenario} warns: {} {}", warning["id"], warning["errorMessage"]);
        }
    }
    assert!(failures.is_empty(), "{arguments:?}\n{}\n{}", failures.join("\n"), output.stderr);
}

/// The address that a process prints. The DNS rebinding scenario accepts no other host than this one.
async fn printed_url(process: &Process) -> String {
    let port = eventually("it prints its port", async || {
        let log = process.log();
        let rest = log.split_once("http://127.0.0.1:").map(|(_, rest)| rest.to_owned()).ok_or(log)?;
        rest.split_once(|c: char| !c.is_ascii_digit()).map(|(port, _)| port.to_owned()).ok_or(rest.clone())
    });
    format!("http://127.0.0.1:{}/mcp", port.await)
}

fn front(world: &World, flags: &[&str]) -> Process {
    let serve = ["serve", "--listen", "127.0.0.1:0", "--mesh-listen", "127.0.0.1:0"];
    world.start("front", world.command(binary("fixture"), &[&serve, flags].concat()))
}

async fn assert_conforms(world: &World, setup: &str, server: &Process, revisions: &[&str]) {
    let url = printed_url(server).await;
    let client = Mcp::new(url.clone());
    eventually("the fixture answers", async || client.call("test_simple_text", json!({})).await).await;
    for &revision in revisions {
        let mut scenarios = scored_scenarios(revision, "server");
        let count = scenarios.len();
        assert_eq!(count, if revision == MODERN { 37 } else { 30 });
        let extra = if revision == MODERN { &HEADERS[..] } else { &["server-session-lifecycle"] };
        scenarios.extend(extra.iter().map(ToString::to_string));
        assert_suite_passes(world, &["server", "--url", &url, "--requirements", revision], &scenarios).await;
        println!("{setup}, {revision}: all {count} scored scenarios pass, and {}", extra.join(" and "));
    }
}

#[tokio::test]
async fn the_fixture_conforms_linked_in() {
    let world = World::default();
    world.give("addons", linked_fixture());
    assert_conforms(&world, "linked in", &front(&world, &["addons"]), &[MODERN, LEGACY]).await;
}

#[tokio::test]
async fn the_fixture_conforms_as_a_grpc_process_on_another_node() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let command = json!([binary("fixture"), "addon", "conformance"]);
    world.give("host", Manifest::new("conformance", "native").with("command", command));
    let _host = world.node("host", &[&etcd.flag()]);
    assert_conforms(&world, "on another node", &front(&world, &[&etcd.flag()]), &[MODERN, LEGACY]).await;
}

#[tokio::test]
async fn the_fixture_conforms_behind_the_bridge() {
    let world = World::default();
    world.give("addons", bridged_fixture(&world, MODERN));
    assert_conforms(&world, "behind the bridge", &front(&world, &["addons"]), &[MODERN, LEGACY]).await;
}

/// The modern scenarios name the keys of their questions, which a legacy server has no way to give.
#[tokio::test]
async fn the_fixture_conforms_behind_the_bridge_as_a_legacy_server() {
    let world = World::default();
    world.give("addons", bridged_fixture(&world, LEGACY));
    assert_conforms(&world, "behind a legacy bridge", &front(&world, &["addons"]), &[LEGACY]).await;
}

#[tokio::test]
async fn the_fixture_conforms_through_a_round_robin_proxy_over_two_fronts() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let [a, b] = two_fronts(&world, &etcd, linked_fixture()).await;
    let script = source("e2e/mocks/round_robin.mjs");
    let proxy = world.start("proxy", world.command("node", &[script.to_str().unwrap(), &a.url, &b.url]));
    assert_conforms(&world, "round robin", &proxy, &[MODERN, LEGACY]).await;
}

#[tokio::test]
async fn the_bridge_passes_the_client_scenarios_that_are_not_about_oauth() {
    let world = World::default();
    let script = source("e2e/clients/through_bridge.mjs");
    let hivemesh = binary("hivemesh");
    let command = format!("node '{}' '{}'", script.display(), hivemesh.display());
    for (revision, count) in [(MODERN, 7), (LEGACY, 4)] {
        let mut scenarios = scored_scenarios(revision, "client");
        assert_eq!(scenarios.len(), count);
        scenarios.push("json-schema-2020-12-preservation".to_owned());
        for scenario in scenarios.chunks(1) {
            let arguments = [
                "client",
                "--command",
                &command,
                "--spec-version",
                revision,
                "--force",
                "--scenario",
                &scenario[0],
            ];
            assert_suite_passes(&world, &arguments, scenario).await;
        }
        println!("the bridge, {revision}: {} pass", scenarios.join(", "));
    }
}
