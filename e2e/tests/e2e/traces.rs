//! An OTLP receiver, and the trees of the traces that it gets.

use std::process::Command;
use std::sync::{Arc, Mutex};

use hivemesh_e2e::harness::*;
use opentelemetry_proto::tonic::collector::logs::v1::logs_service_server::{LogsService, LogsServiceServer};
use opentelemetry_proto::tonic::collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse};
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use serde_json::json;
use tonic::{Request, Response, Status};

#[derive(Clone)]
pub struct Collector {
    received: Arc<Mutex<Received>>,
    url: String,
}

#[derive(Clone, Debug, Default)]
pub struct Received {
    /// Each with the node that sent it.
    pub spans: Vec<(String, Span)>,
    pub metrics: Vec<Metric>,
    pub logs: Vec<LogRecord>,
}

pub fn attribute(all: &[KeyValue], key: &str) -> String {
    match all.iter().find(|pair| pair.key == key).and_then(|pair| pair.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        _ => String::new(),
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let node = attribute(&batch.resource.unwrap().attributes, "service.instance.id");
            self.received.lock().unwrap().spans.extend(
                batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| (node.clone(), span)),
            );
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        let scopes =
            request.into_inner().resource_metrics.into_iter().flat_map(|resource| resource.scope_metrics);
        self.received.lock().unwrap().metrics.extend(scopes.flat_map(|scope| scope.metrics));
        Ok(Response::new(ExportMetricsServiceResponse::default()))
    }
}

#[tonic::async_trait]
impl LogsService for Collector {
    async fn export(
        &self,
        request: Request<ExportLogsServiceRequest>,
    ) -> Result<Response<ExportLogsServiceResponse>, Status> {
        let scopes = request.into_inner().resource_logs.into_iter().flat_map(|resource| resource.scope_logs);
        self.received.lock().unwrap().logs.extend(scopes.flat_map(|scope| scope.log_records));
        Ok(Response::new(ExportLogsServiceResponse::default()))
    }
}

impl Collector {
    pub fn start(world: &World) -> Self {
        let address = (world.address(), 4317).into();
        let collector = Self { received: Arc::default(), url: format!("http://{address}") };
        let services = tonic::transport::Server::builder()
            .add_service(TraceServiceServer::new(collector.clone()))
            .add_service(MetricsServiceServer::new(collector.clone()))
            .add_service(LogsServiceServer::new(collector.clone()));
        tokio::spawn(services.serve(address));
        collector
    }

    pub fn everything(&self) -> String {
        format!("{:?}", self.received.lock().unwrap())
    }

    pub fn received(&self) -> Received {
        self.received.lock().unwrap().clone()
    }

    /// The spans with this name, in the order that they started in.
    pub fn spans(&self, name: &str) -> Vec<Span> {
        let mut spans: Vec<_> = self
            .received()
            .spans
            .into_iter()
            .map(|(_, span)| span)
            .filter(|span| span.name == name)
            .collect();
        spans.sort_by_key(|span| span.start_time_unix_nano);
        spans
    }

    /// Has a node export to this collector.
    pub fn export(&self, mut serve: Command) -> Command {
        serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url).env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
        serve
    }

    /// Every trace that has a span with this name, one span a line, each indented under its parent.
    pub fn tree(&self, name: &str) -> Vec<String> {
        let mut spans = self.received().spans;
        let traces: Vec<_> = spans
            .iter()
            .filter(|(_, span)| span.name == name)
            .map(|(_, span)| span.trace_id.clone())
            .collect();
        spans.retain(|(_, span)| traces.contains(&span.trace_id));
        spans.sort_by_key(|(_, span)| std::cmp::Reverse(span.start_time_unix_nano));
        let is_root = |span: &Span| spans.iter().all(|(_, other)| other.span_id != span.parent_span_id);
        let mut stack: Vec<_> =
            spans.iter().filter(|(_, span)| is_root(span)).map(|root| (0, root)).collect();
        let mut lines = Vec::new();
        while let Some((depth, (node, span))) = stack.pop() {
            let addon = attribute(&span.attributes, "hivemesh.addon");
            let mut line = format!("{:depth$}{node}: {}", "", span.name);
            if !addon.is_empty() && span.kind() == SpanKind::Client {
                line += &format!(" by {addon}");
            }
            lines.push(line);
            stack.extend(
                spans
                    .iter()
                    .filter(|(_, child)| child.parent_span_id == span.span_id)
                    .map(|child| (depth + 2, child)),
            );
        }
        lines
    }
}

#[tokio::test]
async fn a_call_across_two_nodes_is_one_connected_trace() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let collector = Collector::start(&world);
    world.give("host", Probe::process("probe", &["tool"]));
    let serve = || collector.export(world.command(binary("hivemesh"), &["serve", &etcd.flag()]));
    let mut nodes = ["front", "host"].map(|name| world.node_from(name, serve()));
    nodes[0].sees("probe", "ready").await;
    let trace = "0af7651916cd43dd8448eb211c80319c";
    let caller = "b7ad6b7169203331";
    let params = json!({"name": "tool", "_meta": {"traceparent": format!("00-{trace}-{caller}-01")}});
    let result = nodes[0].mcp().request("tools/call", params).await.unwrap();
    for node in &mut nodes {
        node.stop().await;
    }

    let expected =
        ["front: tools/call tool", "  front: hivemesh.v1.Peer/Call", "    host: tools/call tool by probe"];
    assert_eq!(collector.tree("tools/call tool"), expected);
    let spans = collector.received().spans;
    let on = |node: &str| {
        &spans.iter().find(|(sender, span)| sender == node && span.name == "tools/call tool").unwrap().1
    };
    assert_eq!([hex(&on("front").trace_id), hex(&on("front").parent_span_id)], [trace, caller]);
    assert_eq!(
        result["structuredContent"]["traceparent"],
        format!("00-{trace}-{}-01", hex(&on("host").span_id))
    );
}

#[tokio::test]
async fn a_python_clients_call_through_a_peer_and_an_override_into_a_bridged_server_has_exactly_its_spans() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let collector = Collector::start(&world);
    let guard =
        Manifest::new("guard", "native").with("command", json!([binary("fixture"), "addon", "composer"]));
    world.give("b", guard.config("wraps", ["context"]).needs(&["server"]));
    world.give("c", crate::observability::context_server("server"));
    let serve = || collector.export(world.command(binary("hivemesh"), &["serve", &etcd.flag()]));
    let mut nodes = ["a", "b", "c"].map(|name| world.node_from(name, serve()));
    for node in &nodes {
        node.sees("guard", "ready").await;
    }
    let client = source("e2e/clients/list_and_call.py");
    let target = json!(nodes[0].mcp_url()).to_string();
    let arguments = [client.to_str().unwrap(), "auto", &target, r#"[["context", {}]]"#];
    let answer = run(world.command(tool("python/bin/python"), &arguments), "").await.json();
    for node in &mut nodes {
        node.stop().await;
    }

    let expected = [
        "a: tools/call context",
        "  a: hivemesh.v1.Peer/Call",
        "    b: tools/call context by guard",
        "      b: hivemesh.v1.Peer/Call",
        "        c: tools/call context by server",
    ];
    assert_eq!(collector.tree("tools/call context"), expected);
    let [request, _, last] = &collector.spans("tools/call context")[..] else { panic!("not three spans") };
    let seen = &answer["results"][0]["structuredContent"]["inner"]["traceparent"];
    assert_eq!(*seen, format!("00-{}-{}-01", hex(&last.trace_id), hex(&last.span_id)));
    let keys = [
        "mcp.method.name",
        "gen_ai.operation.name",
        "gen_ai.tool.name",
        "mcp.protocol.version",
        "network.transport",
    ];
    let expected = ["tools/call", "execute_tool", "context", "2026-07-28", "tcp"];
    assert_eq!(keys.map(|key| attribute(&request.attributes, key)), expected);
}

#[tokio::test]
async fn a_clusters_start_up_is_one_trace_that_shows_what_waited_for_what() {
    let world = World::default();
    let etcd = Etcd::start(&world, 1).await;
    let collector = Collector::start(&world);
    world.give("a", Probe::process("app", &[]).needs(&["base"]));
    world.give("b", Probe::process("base", &[]).config("start-ms", 1500));
    let serve = || collector.export(world.command(binary("hivemesh"), &["serve", &etcd.flag()]));
    let first = world.node_from("a", serve());
    first.sees("app", "waiting").await;
    eventually("it is elected", async || {
        such_that(first.report("status").await, |status| status["coordinator"] == "a")
    })
    .await;
    let _second = world.node_from("b", serve());

    let tree = eventually("it is exported", async || {
        such_that(collector.tree("start-up"), |lines| lines.len() >= 6)
    })
    .await;
    let expected = [
        "a: start-up",
        "  a: start app",
        "    a: wait for base",
        "    a: initialize",
        "  a: start base",
        "    a: initialize",
    ];
    assert_eq!(tree, expected);
    let nodes =
        collector.spans("initialize").into_iter().map(|span| attribute(&span.attributes, "hivemesh.node"));
    assert_eq!(nodes.collect::<Vec<_>>(), ["b", "a"]);
}
