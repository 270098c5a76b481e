//! The spans of a call, by the OpenTelemetry conventions for MCP. With no exporter they cost nothing, and the
//! caller's context passes on unchanged.

use std::collections::HashMap;

use hivemesh_addon_sdk::{AddonId, Call, Json, Method, Reply, Result, TraceContext};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanKind, Status, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::traces::TRACER;
use crate::mcp::{self, Revision, meta};

/// It counts as cancelled if it is dropped before [`Span::end`].
pub struct Span(Option<Box<opentelemetry_sdk::trace::Span>>);

impl Span {
    /// A front serves a client's request.
    pub fn request(call: &mut Call, id: &Json, revision: Revision) -> Self {
        let transport = if call.client.local { "pipe" } else { "tcp" };
        Self::start(call, SpanKind::Server, |call| {
            let (name, mut attributes) = describe(call);
            attributes.extend([
                KeyValue::new("mcp.protocol.version", revision.as_str()),
                KeyValue::new("jsonrpc.request.id", id.string().map_or_else(|| id.to_string(), String::from)),
                KeyValue::new("network.transport", transport),
            ]);
            (name, attributes)
        })
    }

    /// A call crosses to another node.
    pub fn hop(call: &mut Call, node: &str) -> Self {
        Self::start(call, SpanKind::Client, |_| {
            (
                "hivemesh.v1.Peer/Call".to_owned(),
                vec![KeyValue::new("rpc.system", "grpc"), KeyValue::new("hivemesh.node", node.to_owned())],
            )
        })
    }

    /// A host runs a call on an addon.
    pub fn addon(call: &mut Call, addon: &AddonId) -> Self {
        Self::start(call, SpanKind::Client, |call| {
            let (name, mut attributes) = describe(call);
            attributes.push(KeyValue::new("hivemesh.addon", addon.to_string()));
            (name, attributes)
        })
    }

    /// Starts a child of the call's context, and makes it the call's context.
    fn start(
        call: &mut Call,
        kind: SpanKind,
        describe: impl FnOnce(&Call) -> (String, Vec<KeyValue>),
    ) -> Self {
        let Some(tracer) = TRACER.get().filter(|_| call.method != Method::Subscribe) else {
            return Self(None);
        };
        let parent = call.trace.take().map_or_else(Context::new, |TraceContext { parent, state }| {
            let carrier =
                HashMap::from([(meta::TRACEPARENT.to_owned(), parent), (meta::TRACESTATE.to_owned(), state)]);
            TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
        });
        let (name, attributes) = describe(call);
        let span = tracer
            .span_builder(name)
            .with_kind(kind)
            .with_attributes(attributes)
            .start_with_context(tracer, &parent);
        let own = span.span_context();
        let parent = format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), own.trace_flags());
        call.trace = Some(TraceContext { parent, state: own.trace_state().header() });
        Self(Some(Box::new(span)))
    }

    pub fn end(mut self, outcome: &Result<Reply>) {
        let Some(mut span) = self.0.take() else { return };
        match outcome {
            Ok(reply) if reply.is_failure() => fail(&mut span, "tool_error".to_owned()),
            Ok(_) => {}
            Err(error) => fail(&mut span, error.code.to_string()),
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(span) = &mut self.0 {
            fail(span, "cancelled".to_owned());
        }
    }
}

/// An error's message is left out: it may quote arguments.
fn fail(span: &mut opentelemetry_sdk::trace::Span, kind: String) {
    span.set_attribute(KeyValue::new("error.type", kind));
    span.set_status(Status::error(""));
}

fn describe(call: &Call) -> (String, Vec<KeyValue>) {
    let method = mcp::method_name(call.method);
    let mut attributes = vec![KeyValue::new("mcp.method.name", method)];
    let name: String = call.name.chars().take(256).collect();
    let title = match call.method {
        Method::CallTool | Method::GetPrompt => format!("{method} {name}"),
        _ => method.to_owned(),
    };
    match call.method {
        Method::CallTool => {
            attributes.extend([
                KeyValue::new("gen_ai.operation.name", "execute_tool"),
                KeyValue::new("gen_ai.tool.name", name),
            ]);
        }
        Method::GetPrompt | Method::CompletePrompt => {
            attributes.push(KeyValue::new("gen_ai.prompt.name", name))
        }
        _ => attributes.push(KeyValue::new("mcp.resource.uri", name)),
    }
    (title, attributes)
}
