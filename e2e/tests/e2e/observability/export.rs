//! OTLP: the three signals, both protocols, and collectors that do not work.

use hivemesh_e2e::harness::*;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use prost::Message;
use serde_json::json;
use tokio::net::TcpListener;

use super::sample;
use crate::traces::{Collector, attribute};

async fn node(world: &World, mut serve: std::process::Command, variables: &[(&str, &str)]) -> Node {
    world.give("a", Probe::linked("probe", &["tool"]));
    serve.envs(variables.iter().copied());
    let node = world.node_from("a", serve);
    node.sees("probe", "ready").await;
    node
}

fn serve(world: &World) -> std::process::Command {
    world.command(binary("fixture"), &["serve", "--slow-call=0s"])
}

#[tokio::test]
async fn spans_metrics_and_logs_are_flushed_on_exit_and_hold_content_only_on_request() {
    for wants_content in ["false", "true"] {
        let world = World::default();
        let collector = Collector::start(&world);
        let variables = [
            ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", wants_content),
            ("OTEL_BSP_SCHEDULE_DELAY", "600000"),
        ];
        let mut node = node(&world, collector.export(serve(&world)), &variables).await;
        node.mcp().call("tool", json!({"token": "s3cret"})).await.unwrap();
        node.mcp()
            .request("resources/read", json!({"uri": "db://me:hunter2@host/table?key=hunter2"}))
            .await
            .unwrap_err();
        node.stop().await;

        let (received, request) = (collector.received(), &collector.spans("tools/call tool")[0]);
        let everything = format!("{received:?}");
        assert_eq!(everything.contains("s3cret").to_string(), wants_content);
        assert_eq!(
            attribute(&request.attributes, "gen_ai.tool.call.result").contains("label").to_string(),
            wants_content
        );
        assert_eq!(
            attribute(&collector.spans("resources/read")[0].attributes, "mcp.resource.uri"),
            "db://host/table"
        );
        assert!(
            received
                .logs
                .iter()
                .any(|it| (&it.trace_id, &it.span_id) == (&request.trace_id, &request.span_id))
        );
        let durations =
            received.metrics.iter().find(|it| it.name == "mcp.client.operation.duration").unwrap();
        let Some(Data::Histogram(histogram)) = &durations.data else { panic!("{durations:?}") };
        let point = &histogram.data_points[0];
        assert_eq!((point.count, attribute(&point.attributes, "gen_ai.tool.name")), (1, "tool".to_owned()));
    }
}

#[tokio::test]
async fn a_trace_that_its_caller_does_not_sample_is_not_exported() {
    let world = World::default();
    let collector = Collector::start(&world);
    let mut node =
        node(&world, collector.export(serve(&world)), &[("OTEL_TRACES_SAMPLER", "parentbased_always_off")])
            .await;
    for (digit, flags) in [("1", "00"), ("2", "01"), ("x", "01")] {
        let context = format!("00-{}-{}-{flags}", digit.repeat(32), digit.repeat(16));
        node.mcp()
            .request("tools/call", json!({"name": "tool", "_meta": {"traceparent": context}}))
            .await
            .unwrap();
    }
    node.stop().await;
    let traces: Vec<_> = collector.received().spans.into_iter().map(|(_, span)| span.trace_id).collect();
    assert_eq!(traces, [[0x22; 16]; 2]);
}

#[tokio::test]
async fn over_http_each_signal_goes_to_its_path_with_the_headers() {
    let world = World::default();
    let address = format!("{}:4318", world.address());
    let script = source("e2e/mocks/otlp_http.py");
    let receiver = world.start("receiver", world.command("python3", &[script.to_str().unwrap(), &address]));
    receiver.logs("listening").await;
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{address}/base/")),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20key"),
        ("OTEL_SERVICE_NAME", "gateway"),
    ];
    let mut node = node(&world, serve(&world), &variables).await;
    node.mcp().who("tool").await.unwrap();
    node.stop().await;

    for signal in ["traces", "metrics", "logs"] {
        receiver.logs(&format!("/base/v1/{signal} application/x-protobuf Bearer key")).await;
    }
    let batches = ExportTraceServiceRequest::decode(&*std::fs::read(world.path("traces")).unwrap())
        .unwrap()
        .resource_spans;
    assert_eq!(attribute(&batches[0].resource.as_ref().unwrap().attributes, "service.name"), "gateway");
    let spans = batches.iter().flat_map(|it| &it.scope_spans).flat_map(|it| &it.spans);
    assert_eq!(spans.filter(|span| span.name == "tools/call tool").count(), 2);
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_call_nor_the_exit_and_the_losses_are_counted() {
    let world = World::default();
    let silent = TcpListener::bind((world.address(), 4318)).await.unwrap();
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{}", silent.local_addr().unwrap())),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "10"),
    ];
    let mut node = node(&world, serve(&world), &variables).await;
    let mcp = node.mcp();
    for _ in 0..200 {
        mcp.who("tool").await.unwrap();
    }
    assert!(sample(&node, "hivemesh_export_dropped_total", "traces").await.unwrap() >= 300.);
    assert!(node.stop().await.success());
}

#[tokio::test]
async fn a_wrong_variable_stops_the_node_with_its_name_and_without_its_secret() {
    let world = World::default();
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_HEADERS", "s3cret"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "udp"),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "s3cret"),
        ("OTEL_TRACES_SAMPLER", "some"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
    ] {
        let mut serve = world.command(binary("hivemesh"), &["serve", "--stdio"]);
        serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}:4318", world.address())).env(name, value);
        let output = run(serve, "").await;
        assert!(
            output.code == Some(1) && output.stderr.contains(name) && !output.stderr.contains("s3cret"),
            "{output:?}"
        );
    }
}
