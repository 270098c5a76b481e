//! `/metrics` and the alert rules, as Prometheus takes them.

use hivemesh_e2e::harness::*;
use serde_json::{Value, json};

use super::{metrics, sample};

#[tokio::test]
async fn prometheus_scrapes_a_node_and_promtool_accepts_the_metrics_and_the_alert_rules() {
    let world = World::default();
    world.give("a", Probe::process("probe", &["tool"]));
    world.give("a", Probe::linked("stuck", &[]).needs(&["absent"]));
    let node = world.node("a", &[]);
    node.sees("probe", "ready").await;
    let mcp = node.mcp();
    mcp.who("tool").await.unwrap();
    mcp.call("tool", json!({"ms": "wrong"})).await.unwrap();
    mcp.call("tool", json!({"act": "exit"})).await.ok();
    for number in 0..20 {
        mcp.who(&format!("made_up_{number}")).await.unwrap_err();
    }
    eventually("it is restarted", async || {
        such_that(sample(&node, "hivemesh_addon_restarts_total", "probe").await, |it| *it == Some(1.))
    })
    .await;

    let (page, rules) = (metrics(&node).await, source("deploy/alerts.yml"));
    assert!(!page.contains("made_up"), "{page}");
    let promtool = |arguments: &[&str]| world.command(tool("prometheus/usr/bin/promtool"), arguments);
    run(promtool(&["check", "metrics"]), &page).await.text();
    run(promtool(&["check", "rules", rules.to_str().unwrap()]), "").await.text();
    let text = std::fs::read_to_string(&rules).unwrap();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("hivemesh_") || word.starts_with("mcp_")) {
        assert!(page.contains(name), "the rules use {name}, which no node has");
    }

    let job = json!({"job_name": "hivemesh", "static_configs": [{"targets": [node.url.trim_start_matches("http://")]}]});
    let pace = json!({"scrape_interval": "2s", "evaluation_interval": "1s"});
    world.write(
        "prometheus.yml",
        json!({"global": pace, "rule_files": [rules], "scrape_configs": [job]}).to_string(),
    );
    let address = format!("{}:9090", world.address());
    let flags =
        ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address", &address];
    let _prometheus = world.start("prometheus", world.command(tool("prometheus/usr/bin/prometheus"), &flags));
    for (query, expected) in [
        (
            r#"sum(mcp_server_operation_duration_seconds_count{gen_ai_tool_name="tool",hivemesh_addon="probe"})"#,
            "3",
        ),
        (r#"mcp_server_operation_duration_seconds_count{hivemesh_addon="probe",error_type=""}"#, "1"),
        (
            r#"mcp_server_operation_duration_seconds_count{hivemesh_addon="probe",error_type="tool_error"}"#,
            "1",
        ),
        (r#"mcp_client_operation_duration_seconds_count{hivemesh_addon="probe",error_type="-32603"}"#, "1"),
        (r#"sum(mcp_client_operation_duration_seconds_bucket{hivemesh_addon="probe",le="+Inf"})"#, "2"),
        // With one call, the sum is the median.
        (
            r#"abs(histogram_quantile(0.5, mcp_server_operation_duration_seconds_bucket{hivemesh_addon="probe",error_type=""})
               / mcp_server_operation_duration_seconds_sum - 1) < bool 0.05"#,
            "1",
        ),
        (r#"hivemesh_request_errors_total{hivemesh_addon="probe",error_type="tool_error"}"#, "1"),
        (r#"hivemesh_request_errors_total{hivemesh_addon="probe",error_type="-32603"}"#, "1"),
        (r#"hivemesh_request_errors_total{gen_ai_tool_name="",error_type="-32602"}"#, "20"),
        (r#"ALERTS{alertname="HivemeshAddonDown",hivemesh_addon="stuck"}"#, "1"),
        ("hivemesh_registry_lag_seconds", "0"),
    ] {
        let url =
            reqwest::Url::parse_with_params(&format!("http://{address}/api/v1/query"), [("query", query)])
                .unwrap();
        eventually(query, async || {
            let answer: Value =
                async { mcp.http.get(url.clone()).send().await?.json().await }.await.unwrap_or_default();
            such_that(answer, |it| it["data"]["result"][0]["value"][1] == expected)
        })
        .await;
    }
}

#[tokio::test]
async fn the_registrys_lag_grows_while_etcd_is_away() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let node = world.node("a", &[&etcd.flag()]);
    node.ready().await;
    let lag = async || sample(&node, "hivemesh_registry_lag_seconds", "").await.unwrap();
    assert_eq!(lag().await, 0.);
    drop(etcd);
    eventually("it lags", async || such_that(lag().await, |seconds| *seconds > 1.)).await;
}
