//! The spans of a call, by the OpenTelemetry conventions for MCP.
//!
//! A call's [`Position`] links its spans within the mesh, always. [`Call::trace`] is the context that addons get. It
//! changes only when traces are exported, so that no addon names a parent that no backend will receive.

use std::time::Instant;

use hivemesh_addon_sdk::{AddonId, Call, Delivery, Json, Method, Position, Reply, Result, TraceContext};

use super::context::{self, Parent};
use super::otlp::{self, ExportDetails};
use super::record::{Failure, Record};
use super::series::{Kind, Labels, Series};
use super::{buffer, logs, policy};

const MAX_NAME_BYTES: usize = 256;
const MAX_CONTENT_BYTES: usize = 2000;
/// W3C allows a longer `tracestate` to be dropped.
const MAX_TRACESTATE_BYTES: usize = 512;
/// The `tracestate` with which the dashboard asks for the spans of its own call to be kept.
const KEEP_TRACESTATE: &str = "hivemesh=keep";

/// It counts as cancelled if it is dropped before [`Span::end`].
pub struct Span {
    /// `None` for a method that has no spans, and after the end.
    open: Option<OpenSpan>,
}

impl Span {
    const NONE: Self = Self { open: None };

    /// A front serves a client's request. The call's name becomes a label only if it has an owner.
    pub fn request(
        call: &mut Call,
        id: &Json,
        protocol_version: &'static str,
        owner: Option<&AddonId>,
    ) -> Self {
        let mut span = Self::operation(call, Kind::Request, owner);
        let Some(open) = &mut span.open else { return span };
        if let Some(export) = &mut open.export {
            let id = id.string().unwrap_or_else(|| String::from_utf8_lossy(id.as_bytes()));
            let transport = if call.client.local { "pipe" } else { "tcp" };
            export.attributes.extend([
                ("mcp.protocol.version", protocol_version.into()),
                ("jsonrpc.request.id", truncate(&id, MAX_NAME_BYTES).into()),
                ("network.transport", transport.into()),
            ]);
        }
        if policy().records_content
            && let Some(arguments) = &call.arguments
        {
            open.add_attribute("gen_ai.tool.call.arguments", truncate_json(arguments));
        }
        span
    }

    /// A call crosses to another node.
    pub fn hop(call: &mut Call, node: &str) -> Self {
        Self::start(call, Series::of(Labels { name: node, ..Labels::new(Kind::Hop, "") }))
    }

    /// A host runs a call on an addon.
    pub fn addon(call: &mut Call, addon: &AddonId) -> Self {
        Self::operation(call, Kind::Addon, Some(addon))
    }

    fn operation(call: &mut Call, kind: Kind, addon: Option<&AddonId>) -> Self {
        let (name_key, name_is_label) = match call.method {
            Method::CallTool => ("gen_ai.tool.name", addon.is_some()),
            Method::GetPrompt => ("gen_ai.prompt.name", addon.is_some()),
            Method::CompletePrompt => ("gen_ai.prompt.name", false),
            Method::CallFunction => ("hivemesh.function", true),
            Method::ReadResource | Method::CompleteResource => ("mcp.resource.uri", false),
            Method::Subscribe | Method::Abandon => return Self::NONE,
        };
        let series = Series::of(Labels {
            kind,
            method: call.method.mcp_name(),
            name: if name_is_label { &call.name } else { "" },
            addon: addon.map_or("", AddonId::as_str),
        });
        let mut span = Self::start(call, series);
        if !name_is_label && let Some(open) = &mut span.open {
            open.add_attribute(name_key, truncate(&without_credentials(&call.name), MAX_NAME_BYTES));
        }
        span
    }

    /// Starts a child of the call's current span, and makes it the current one.
    fn start(call: &mut Call, series: &'static Series) -> Self {
        if call.method == Method::Subscribe {
            return Self::NONE;
        }
        let mut open = OpenSpan::begin(call, series);
        if call.routing.position.retries > 0 {
            open.add_attribute("hivemesh.retry", call.routing.position.retries.to_string());
        }
        call.routing.position = Position { trace: open.record.trace, span: open.record.id, retries: 0 };
        if super::exports_traces() {
            let parent = context::traceparent(open.record.trace, open.record.id, open.export.is_some());
            let state = call.trace.take().map(|trace| trace.state).unwrap_or_default();
            call.trace = Some(TraceContext { parent, state });
        }
        Self { open: Some(open) }
    }

    pub fn end(mut self, outcome: &Result<Reply>) {
        let Some(mut open) = self.open.take() else { return };
        let is_request = open.record.series.labels.kind == Kind::Request;
        match outcome {
            // The router only asked whether the addon is ready yet, and its `Wait` covers that.
            Err(error) if error.delivery == Delivery::Early && !is_request => return,
            Err(error) => {
                open.record.failure = Some(Failure::Code(error.code));
                // An addon's own message may quote the call's arguments.
                if policy().records_content || error.delivery != Delivery::Answered {
                    open.add_attribute(Record::ERROR_MESSAGE, truncate(&error.message, MAX_CONTENT_BYTES));
                }
            }
            Ok(reply) => {
                if reply.is_failure() {
                    open.record.failure = Some(Failure::Tool);
                }
                if is_request
                    && policy().records_content
                    && let Reply::Complete(result) = reply
                {
                    open.add_attribute("gen_ai.tool.call.result", truncate_json(&result.to_json()));
                }
            }
        }
        open.close(Instant::now());
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(mut open) = self.open.take() {
            open.record.failure = Some(Failure::Cancelled);
            open.close(Instant::now());
        }
    }
}

/// A span for the time that a call waits. It ends when it is dropped, or else when it was paused.
pub struct Wait {
    open: Option<Box<OpenSpan>>,
    paused_at: Option<Instant>,
}

impl Wait {
    /// All of the addon's `concurrency` is taken.
    pub fn for_turn(call: &Call, addon: &AddonId) -> Self {
        Self::start(call, Kind::Queue, addon)
    }

    /// The addon is starting, or moving to another node.
    pub fn for_addon(call: &Call, addon: &AddonId) -> Self {
        Self::start(call, Kind::Wait, addon)
    }

    fn start(call: &Call, kind: Kind, addon: &AddonId) -> Self {
        if call.method == Method::Subscribe {
            return Self { open: None, paused_at: None };
        }
        let series = Series::of(Labels::new(kind, addon.as_str()));
        Self { open: Some(Box::new(OpenSpan::begin(call, series))), paused_at: None }
    }

    /// Makes now the end of the span, unless it is resumed.
    pub fn pause(&mut self) {
        self.paused_at.get_or_insert_with(Instant::now);
    }

    pub fn resume(&mut self) {
        self.paused_at = None;
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let Some(open) = self.open.take() {
            open.close(self.paused_at.unwrap_or_else(Instant::now));
        }
    }
}

struct OpenSpan {
    record: Record,
    /// Set if the span is sampled for export.
    export: Option<Box<ExportDetails>>,
}

impl OpenSpan {
    fn begin(call: &Call, series: &'static Series) -> Self {
        let sampler = policy().sampler.as_ref();
        let mut position = call.routing.position;
        let tracestate = call.trace.as_ref().map_or("", |trace| &trace.state);
        let asks_to_keep = tracestate == KEEP_TRACESTATE;

        // Without export, only the first span of a call has to parse the `traceparent`.
        let needs_parent = position.trace == 0 || sampler.is_some() || asks_to_keep;
        let parent = match &call.trace {
            Some(trace) if needs_parent => Parent::extract(&trace.parent),
            _ => None,
        };
        if position.trace == 0 {
            position.trace = parent.as_ref().map_or_else(|| fastrand::u128(1..), Parent::trace_id);
        }
        let parent = parent.filter(|parent| parent.trace_id() == position.trace);
        if asks_to_keep && parent.is_some() {
            buffer::keep(position.trace);
        }

        let mut export = None;
        if sampler.is_some_and(|sampler| context::is_sampled(sampler, position.trace, parent.as_ref())) {
            let mut details = ExportDetails::default();
            if let Some(parent) = parent {
                details.parent = parent.span_id();
                if tracestate.len() <= MAX_TRACESTATE_BYTES {
                    details.tracestate = tracestate.to_owned();
                }
            }
            export = Some(Box::new(details));
        }
        Self { record: Record::begin(series, position), export }
    }

    fn add_attribute(&mut self, key: &'static str, value: String) {
        self.record.extra_attributes.push((key, value.into()));
    }

    fn close(self, end: Instant) {
        let Self { mut record, export } = self;
        record.duration = end - record.start;
        record.series.record(record.duration, record.failure);
        if record.series.labels.kind == Kind::Request {
            logs::log_call(&record);
        }
        if let Some(details) = export {
            otlp::export_span(record.clone(), *details);
        }
        buffer::add(record);
    }
}

fn truncate(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].to_owned()
}

fn truncate_json(json: &Json) -> String {
    let bytes = json.as_bytes();
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_CONTENT_BYTES)]).into_owned()
}

/// A URI without its user, query and fragment, which may hold credentials.
fn without_credentials(uri: &str) -> String {
    let uri = uri.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = uri.split_once("://") else { return uri.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    match authority.rfind('@') {
        Some(at) => format!("{scheme}://{}", &rest[at + 1..]),
        None => uri.to_owned(),
    }
}
