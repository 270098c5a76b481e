//! The Compose file, as `docker-compose config` resolves it.

use std::collections::BTreeMap;
use std::fs;

use hivemesh_e2e::harness::*;
use serde_json::json;

use super::{Rewrites, assert_serves_only_the_key, elements, program, text, wait_for_ready_instances};
use crate::traces::Collector;

#[tokio::test]
async fn the_compose_cluster_serves_traces_and_outlives_a_host() {
    let world = World::default();
    let mut config = world.command(program("docker-compose"), &["config", "--format=json"]);
    config.env("COMPOSE_FILE", source("deploy/compose/compose.yaml"));
    let project = run(config, "").await.json();
    let services = project["services"].as_object().unwrap();
    let addresses: BTreeMap<_, _> = services.keys().map(|name| (name.as_str(), world.address())).collect();
    let collector = Collector::start(&world);

    let command = |name: &str| {
        let service = &services[name];
        let mut rewrites = Rewrites::default();
        for own in ["0.0.0.0", "127.0.0.1"] {
            rewrites.add(format!("{own}:"), format!("{}:", addresses[name]));
        }
        addresses.iter().for_each(|(name, address)| rewrites.add(format!("{name}:"), format!("{address}:")));
        for volume in elements(&service["volumes"]) {
            // A bind mount's source is absolute, and so stays where it is.
            rewrites.add(text(&volume["target"]), world.path(text(&volume["source"])).display());
        }
        let entrypoint = (service["build"]["target"] == "node").then(|| json!("hivemesh"));
        let mut command = rewrites.command(&world, entrypoint.iter().chain(elements(&service["command"])));
        let variables = service["environment"].as_object().into_iter().flatten();
        command.envs(variables.map(|(name, value)| (name, rewrites.apply(value))));
        if service["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://jaeger:4317" {
            collector.export(command)
        } else {
            command
        }
    };
    run(command("setup"), "").await.text();
    let key = fs::read_to_string(world.path("private-secrets/key")).unwrap().trim().to_owned();
    // Every `up` runs it again, and the key must still work.
    run(command("setup"), "").await.text();
    let names = ["etcd", "front-1", "front-2", "host-1", "host-2", "words"];
    let mut running = BTreeMap::from(names.map(|name| (name, world.start(name, command(name)))));

    let balancer = fs::read_to_string(source("deploy/compose/haproxy.cfg")).unwrap();
    let servers = balancer.lines().filter_map(|line| line.trim().strip_prefix("server ")?.split_once(' '));
    let fronts: Vec<_> = servers
        .map(|(name, at)| format!("http://{}", at.replace(name, &addresses[name].to_string())))
        .collect();
    assert_eq!(fronts.len(), 2);
    for front in &fronts {
        wait_for_ready_instances(&world, front, &key, "toolbox", 2).await;
        wait_for_ready_instances(&world, front, &key, "acme.words", 1).await;
        assert_serves_only_the_key(front, &key, "count_words").await;
    }
    eventually("a trace leads from a front to the addon", async || {
        such_that(collector.tree("tools/call count_words"), |lines| lines.concat().contains("by acme.words"))
    })
    .await;

    let joined = if running["words"].log().contains(&format!("at {}:", addresses["host-1"])) { 1 } else { 2 };
    running.remove(format!("host-{joined}").as_str());
    wait_for_ready_instances(&world, &fronts[0], &key, "toolbox", 1).await;
    wait_for_ready_instances(&world, &fronts[0], &key, "acme.words", 1).await;
    assert_serves_only_the_key(&fronts[0], &key, "count_words").await;
}
