//! Traces, as an OTLP receiver gets them.

use std::process::Command;
use std::sync::{Arc, Mutex};

use hivemesh_e2e::harness::*;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::json;
use tonic::{Request, Response, Status};

/// Each span with the node that sent it, and the address that they are sent to.
#[derive(Clone)]
pub struct Collector(Arc<Mutex<Vec<(String, Span)>>>, String);

fn attribute(all: &[KeyValue], key: &str) -> String {
    match all.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        _ => String::new(),
    }
}

fn hex(bytes: &[u8]) -> String {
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
            self.0.lock().unwrap().extend(
                batch.scope_spans.into_iter().flat_map(|it| it.spans).map(|span| (node.clone(), span)),
            );
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    pub fn start(world: &World) -> Self {
        let address = (world.address(), 4317).into();
        let collector = Self(Arc::default(), format!("http://{address}"));
        tokio::spawn(
            tonic::transport::Server::builder().serve(address, TraceServiceServer::new(collector.clone())),
        );
        collector
    }

    pub fn everything(&self) -> String {
        format!("{:?}", self.0.lock().unwrap())
    }

    /// Has a node export to this collector.
    pub fn export(&self, mut serve: Command) -> Command {
        serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.1).env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
        serve
    }

    /// Every trace that has a span with this name, one span a line, each indented under its parent.
    pub fn tree(&self, name: &str) -> Vec<String> {
        let mut spans = self.0.lock().unwrap().clone();
        let traces: Vec<_> = spans
            .iter()
            .filter(|(_, span)| span.name == name)
            .map(|(_, span)| span.trace_id.clone())
            .collect();
        spans.retain(|(_, span)| traces.contains(&span.trace_id));
        spans.sort_by_key(|(_, span)| std::cmp::Reverse(span.start_time_unix_nano));
        let is_root = |span: &Span| spans.iter().all(|(_, other)| other.span_id != span.parent_span_id);
        let mut stack: Vec<_> = spans.iter().filter(|(_, span)| is_root(span)).map(|it| (0, it)).collect();
        let mut lines = Vec::new();
        while let Some((depth, (node, span))) = stack.pop() {
            let addon = Some(attribute(&span.attributes, "hivemesh.addon")).filter(|it| !it.is_empty());
            lines.push(format!(
                "{:depth$}{node}: {}{}",
                "",
                span.name,
                addon.map(|it| format!(" by {it}")).unwrap_or_default()
            ));
            stack.extend(
                spans
                    .iter()
                    .filter(|(_, child)| child.parent_span_id == span.span_id)
                    .map(|it| (depth + 2, it)),
            );
        }
        lines
    }
}

#[tokio::test]
async fn a_call_across_two_nodes_is_one_connected_trace() {
    let world = World::default();
    let (etcd, collector) = (Etcd::start(&world, 1).await, Collector::start(&world));
    world.give("host", Probe::process("probe", &["tool"]));
    let serve = || collector.export(world.command(binary("hivemesh"), &["serve", &etcd.flag()]));
    let mut nodes = ["front", "host"].map(|name| world.node_from(name, serve()));
    nodes[0].sees("probe", "ready").await;
    let (trace, caller) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let params = json!({"name": "tool", "_meta": {"traceparent": format!("00-{trace}-{caller}-01")}});
    let result = nodes[0].mcp().request("tools/call", params).await.unwrap();
    for node in &mut nodes {
        node.stop().await;
    }

    let expected =
        ["front: tools/call tool", "  front: hivemesh.v1.Peer/Call", "    host: tools/call tool by probe"];
    assert_eq!(collector.tree("tools/call tool"), expected);
    let spans = collector.0.lock().unwrap();
    let on =
        |node: &str| &spans.iter().find(|(it, span)| it == node && span.name == "tools/call tool").unwrap().1;
    assert_eq!([hex(&on("front").trace_id), hex(&on("front").parent_span_id)], [trace, caller]);
    assert_eq!(
        result["structuredContent"]["traceparent"],
        format!("00-{trace}-{}-01", hex(&on("host").span_id))
    );
}
