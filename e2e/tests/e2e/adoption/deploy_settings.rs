//! Settings of the files in `deploy/`, read as text so that no helm or Compose is needed.

use hivemesh_e2e::harness::*;

const COMPOSE: &str = "deploy/compose/compose.yaml";
const CHART_ETCD: &str = "deploy/helm/hivemesh/templates/etcd.yaml";
const CHART_NODES: &str = "deploy/helm/hivemesh/templates/nodes.yaml";

fn read(file: &str) -> String {
    std::fs::read_to_string(source(file)).unwrap()
}

#[track_caller]
fn assert_has_line(file: &str, expected: &str) {
    assert!(read(file).lines().any(|line| line.trim() == expected), "{file} lacks `{expected}`");
}

#[test]
fn etcd_keeps_five_minutes_of_history() {
    for file in [COMPOSE, CHART_ETCD] {
        assert_has_line(file, "- --auto-compaction-retention=5m");
    }
}

#[test]
fn systemd_keeps_the_node_running_when_an_addon_is_killed_for_its_memory() {
    assert_has_line("deploy/systemd/hivemesh.service", "OOMPolicy=continue");
}

#[test]
fn compose_sends_jaeger_only_traces() {
    assert_has_line(COMPOSE, "OTEL_METRICS_EXPORTER: none");
    assert_has_line(COMPOSE, "OTEL_LOGS_EXPORTER: none");
}

#[test]
fn the_chart_and_the_image_have_the_version_of_the_node() {
    let package = read("node/Cargo.toml");
    let version = package.lines().find_map(|line| line.strip_prefix("version = ")).unwrap().trim_matches('"');
    for key in ["version", "appVersion"] {
        assert_has_line("deploy/helm/hivemesh/Chart.yaml", &format!("{key}: {version}"));
    }
    for file in ["deploy/Dockerfile", "docs/deploy.md"] {
        assert!(read(file).contains(&format!("-t hivemesh:{version} ")), "{file} has another tag");
    }
}

#[test]
fn a_pod_that_is_not_ready_replaces_no_other_and_is_not_restarted() {
    assert_has_line(CHART_NODES, "rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }");
    let template = read(CHART_NODES);
    for (probe, path) in
        [("readinessProbe:", "/readyz"), ("startupProbe:", "/healthz"), ("livenessProbe:", "/healthz")]
    {
        let request = template.lines().skip_while(|line| line.trim() != probe).nth(1);
        assert!(request.is_some_and(|line| line.contains(&format!("path: {path},"))), "{probe} {request:?}");
    }
}

#[test]
fn nodes_and_etcd_members_can_be_reached_before_they_are_ready() {
    assert_has_line(CHART_NODES, "- --advertise=$(POD_IP)");
    assert_has_line(CHART_ETCD, "publishNotReadyAddresses: true");
}
