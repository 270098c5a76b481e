//! Traces, as an OTLP receiver gets them.

use std::collections::BTreeSet;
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

/// Each span with the node that sent it.
#[derive(Clone, Default)]
struct Receiver(Arc<Mutex<Vec<(String, Span)>>>);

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
impl TraceService for Receiver {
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

#[tokio::test]
async fn a_call_across_two_nodes_is_one_connected_trace() {
    let (world, receiver) = (World::default(), Receiver::default());
    let (etcd, address) = (Etcd::start(&world, 1).await, (world.address(), 4317).into());
    tokio::spawn(
        tonic::transport::Server::builder().serve(address, TraceServiceServer::new(receiver.clone())),
    );
    world.give("host", Probe::process("probe", &["tool"]));
    let mut nodes = ["front", "host"].map(|name| {
        let mut serve = world.command(binary("hivemesh"), &["serve", &etcd.flag()]);
        serve
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"))
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
        world.node_from(name, serve)
    });
    nodes[0].sees("probe", "ready").await;
    let (trace, mut parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331".to_owned());
    let params = json!({"name": "tool", "_meta": {"traceparent": format!("00-{trace}-{parent}-01")}});
    let result = nodes[0].mcp().request("tools/call", params).await.unwrap();
    for node in &mut nodes {
        node.stop().await;
    }

    let spans = receiver.0.lock().unwrap();
    assert_eq!(
        spans.iter().map(|(_, span)| hex(&span.trace_id)).collect::<BTreeSet<_>>(),
        [trace.to_owned()].into()
    );
    let mut chain = Vec::new();
    while let Some((node, span)) = spans.iter().find(|(_, span)| hex(&span.parent_span_id) == parent) {
        chain.push(format!("{node}: {} {}", span.name, attribute(&span.attributes, "hivemesh.addon")));
        parent = hex(&span.span_id);
    }
    assert_eq!(
        chain,
        ["front: tools/call tool ", "front: hivemesh.v1.Peer/Call ", "host: tools/call tool probe"]
    );
    assert_eq!(spans.len(), 3);
    assert_eq!(result["structuredContent"]["traceparent"], format!("00-{trace}-{parent}-01"));
}
