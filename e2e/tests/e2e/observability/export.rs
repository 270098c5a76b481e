//! OTLP: the three signals, both protocols, and collectors that do not work.

use std::collections::{BTreeMap, BTreeSet};

use hivemesh_e2e::harness::*;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use prost::Message;
use serde_json::json;
use tokio::net::TcpListener;

use super::receiver::{PROTOCOLS, Receiver, Security, TLS_VARIABLES};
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
        let Some(Data::ExponentialHistogram(histogram)) = &durations.data else { panic!("{durations:?}") };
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

/// Makes calls that each have two spans, in traces that the caller samples.
async fn make_sampled_calls(node: &Node, count: usize) {
    for number in 1..=count {
        let meta =
            json!({"traceparent": format!("00-{number:032x}-{number:016x}-01"), "tracestate": "a=1,b=2"});
        node.mcp().request("tools/call", json!({"name": "tool", "_meta": meta})).await.unwrap();
    }
}

async fn wait_for_spans(receiver: &Receiver, count: usize) {
    eventually("the spans arrive", async || such_that(receiver.state().spans.len(), |len| *len >= count))
        .await;
}

/// Leaves out the start-up trace, so that the number of spans is known.
const ONLY_SAMPLED_CALLS: (&str, &str) = ("OTEL_TRACES_SAMPLER", "parentbased_always_off");

async fn every_span_arrives_after_two_failures(protocol: &str, security: Security) {
    let world = World::default();
    let receiver = Receiver::start(&world, protocol, security).await;
    receiver.state().failures_left = 2;
    let variables = [
        ONLY_SAMPLED_CALLS,
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "8"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
    ];
    let mut node = node(&world, receiver.export(serve(&world)), &variables).await;
    make_sampled_calls(&node, 20).await;
    wait_for_spans(&receiver, 40).await;
    assert_eq!(sample(&node, "hivemesh_export_dropped_total", "traces").await, Some(0.));
    node.stop().await;

    let state = receiver.state();
    let ids: BTreeSet<_> = state.spans.iter().map(|span| &span.span_id).collect();
    assert_eq!((state.failures_left, state.spans.len(), ids.len()), (0, 40, 40));
    assert!(state.spans.iter().all(|span| span.trace_state == "a=1,b=2"), "{:?}", state.spans);
    assert!(state.encodings.iter().all(Option::is_none), "{:?}", state.encodings);
}

#[tokio::test]
async fn an_http_collector_that_answers_503_twice_gets_every_span() {
    every_span_arrives_after_two_failures("http/protobuf", Security::Clear).await;
}

#[tokio::test]
async fn an_http_collector_behind_tls_that_answers_503_twice_gets_every_span() {
    every_span_arrives_after_two_failures("http/protobuf", Security::MutualTls).await;
}

#[tokio::test]
async fn a_grpc_collector_that_is_unavailable_twice_gets_every_span() {
    every_span_arrives_after_two_failures("grpc", Security::Clear).await;
}

#[tokio::test]
async fn a_grpc_collector_behind_tls_that_is_unavailable_twice_gets_every_span() {
    every_span_arrives_after_two_failures("grpc", Security::MutualTls).await;
}

async fn renewed_certificates_are_used_and_invalid_ones_are_not(protocol: &str) {
    let world = World::default();
    let receiver = Receiver::start(&world, protocol, Security::MutualTls).await;
    let variables =
        [ONLY_SAMPLED_CALLS, ("OTEL_BSP_SCHEDULE_DELAY", "50"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "2000")];
    let node = node(&world, receiver.export(serve(&world)), &variables).await;
    let export_until_logged = async |text: &str| {
        eventually(text, async || {
            make_sampled_calls(&node, 1).await;
            such_that(node.log(), |log| log.contains(text))
        })
        .await;
        receiver.state().spans.clear();
        make_sampled_calls(&node, 1).await;
        wait_for_spans(&receiver, 2).await;
    };
    world.write(TLS_VARIABLES[0], "not a certificate");
    export_until_logged("exporting traces with the last good certificates").await;
    receiver.renew_certificates(&world);
    export_until_logged("exporting traces with the renewed certificates").await;
}

#[tokio::test]
async fn the_http_exporter_uses_renewed_certificates_with_no_restart() {
    renewed_certificates_are_used_and_invalid_ones_are_not("http/protobuf").await;
}

#[tokio::test]
async fn the_grpc_exporter_uses_renewed_certificates_with_no_restart() {
    renewed_certificates_are_used_and_invalid_ones_are_not("grpc").await;
}

#[tokio::test]
async fn both_protocols_compress_with_gzip_on_request() {
    for protocol in PROTOCOLS {
        let world = World::default();
        let receiver = Receiver::start(&world, protocol, Security::Clear).await;
        let variables = [ONLY_SAMPLED_CALLS, ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")];
        let node = node(&world, receiver.export(serve(&world)), &variables).await;
        make_sampled_calls(&node, 1).await;
        wait_for_spans(&receiver, 2).await;

        let state = receiver.state();
        assert!(state.spans.iter().all(|span| span.name == "tools/call tool"), "{:?}", state.spans);
        assert!(state.encodings.iter().all(|name| name.as_deref() == Some("gzip")), "{:?}", state.encodings);
    }
}

#[tokio::test]
async fn spans_that_a_collector_rejects_are_counted_and_not_sent_again() {
    for protocol in PROTOCOLS {
        let world = World::default();
        let receiver = Receiver::start(&world, protocol, Security::Clear).await;
        receiver.state().rejects_spans = true;
        let mut node = node(&world, receiver.export(serve(&world)), &[ONLY_SAMPLED_CALLS]).await;
        make_sampled_calls(&node, 3).await;
        eventually("they are counted", async || {
            such_that(sample(&node, "hivemesh_export_dropped_total", "traces").await, |count| {
                *count == Some(6.)
            })
        })
        .await;
        node.stop().await;
        assert_eq!(receiver.state().spans.len(), 6);
        assert!(!node.log().contains("PartialSuccess"), "{}", node.log());
    }
}

#[tokio::test]
async fn an_outage_that_outlasts_the_timeout_is_logged_and_counted_and_export_then_resumes() {
    let world = World::default();
    let receiver = Receiver::start(&world, "http/protobuf", Security::Clear).await;
    receiver.state().failures_left = usize::MAX;
    let variables = [ONLY_SAMPLED_CALLS, ("OTEL_EXPORTER_OTLP_TIMEOUT", "2000")];
    let node = node(&world, receiver.export(serve(&world)), &variables).await;
    make_sampled_calls(&node, 1).await;
    eventually("they are counted", async || {
        such_that(sample(&node, "hivemesh_export_dropped_total", "traces").await, |count| *count == Some(2.))
    })
    .await;

    receiver.state().failures_left = 0;
    eventually("export resumes", async || {
        make_sampled_calls(&node, 1).await;
        such_that(node.log(), |log| log.contains("exporting traces again"))
    })
    .await;
    assert_eq!(node.log().matches("cannot export traces").count(), 1, "{}", node.log());
}

#[tokio::test]
async fn durations_are_exported_by_error_type_and_with_explicit_bounds_on_request() {
    let world = World::default();
    let collector = Collector::start(&world);
    let variables =
        [("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "explicit_bucket_histogram")];
    let mut node = node(&world, collector.export(serve(&world)), &variables).await;
    make_sampled_calls(&node, 2).await;
    node.mcp().call("tool", json!({"ms": "wrong"})).await.unwrap();
    node.stop().await;

    let metrics = collector.received().metrics;
    let latest = |name| metrics.iter().rfind(|metric| metric.name == name).unwrap();
    let durations = latest("mcp.server.operation.duration");
    let Some(Data::Histogram(histogram)) = &durations.data else { panic!("{durations:?}") };
    let counts: BTreeMap<_, _> = histogram
        .data_points
        .iter()
        .map(|point| (attribute(&point.attributes, "error.type"), point.count))
        .collect();
    assert_eq!(counts, BTreeMap::from([(String::new(), 2), ("tool_error".to_owned(), 1)]));
    assert_eq!(durations.unit, "s");
    assert!(matches!(&latest("hivemesh.request.errors").data, Some(Data::Sum(sum)) if sum.is_monotonic));
    assert!(matches!(latest("hivemesh.registry.revision").data, Some(Data::Gauge(_))));
}

#[tokio::test]
async fn an_unsupported_value_gets_one_warning_without_its_secret_and_the_default() {
    let world = World::default();
    let collector = Collector::start(&world);
    let variables = [
        ("OTEL_METRICS_EXPORTER", "console"),
        ("OTEL_LOGS_EXPORTER", "console,OTLP"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "s3cret"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "udp"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_TRACES_SAMPLER", "some"),
        ("OTEL_PROPAGATORS", "tracecontext,b3"),
        ("OTEL_RESOURCE_ATTRIBUTES", "s3cret,service.instance.id=first%20node"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "-1"),
        ("OTEL_SDK_DISABLED", "yes"),
    ];
    let mut node = node(&world, collector.export(serve(&world)), &variables).await;
    node.mcp().who("tool").await.unwrap();
    assert!(node.stop().await.success());

    let log = node.log();
    for (name, _) in variables {
        let warnings = log.lines().filter(|line| line.contains("WARN") && line.contains(name));
        assert_eq!(warnings.count(), 1, "{name} in {log}");
    }
    assert!(!log.contains("s3cret"), "{log}");
    let received = collector.received();
    assert_eq!(collector.spans("tools/call tool").len(), 2);
    assert_eq!(received.spans[0].0, "first node");
    assert!(!received.metrics.is_empty() && !received.logs.is_empty(), "{received:?}");
}

#[tokio::test]
async fn an_unusable_endpoint_or_certificate_turns_off_only_its_signal() {
    let world = World::default();
    let collector = Collector::start(&world);
    let variables = [
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "not a URL s3cret"),
        ("OTEL_EXPORTER_OTLP_METRICS_CERTIFICATE", "missing.pem"),
    ];
    let mut node = node(&world, collector.export(serve(&world)), &variables).await;
    node.mcp().who("tool").await.unwrap();
    assert!(node.stop().await.success());

    let log = node.log();
    assert!(log.contains("not exporting logs: OTEL_EXPORTER_OTLP_LOGS_ENDPOINT must be a URL"), "{log}");
    assert!(
        log.contains("not exporting metrics: cannot read the file in OTEL_EXPORTER_OTLP_METRICS_CERT"),
        "{log}"
    );
    assert!(!log.contains("s3cret"), "{log}");
    let received = collector.received();
    assert_eq!(
        (collector.spans("tools/call tool").len(), received.metrics.len(), received.logs.len()),
        (2, 0, 0)
    );
}
