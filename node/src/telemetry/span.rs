//! The spans of a call, by the OpenTelemetry conventions for MCP.
//!
//! [`Call::position`] links them within the mesh, always. [`Call::trace`] is what addons are told: it changes only
//! where traces are exported, so that no addon names a parent that no backend will get.

use std::time::Instant;

use hivemesh_addon_sdk::{
    AddonId, Call, Delivery, Error, Json, Method, Position, Reply, Result, TraceContext,
};

use super::context::Traceparent;
use super::otlp::{self, Outline};
use super::record::{Failure, Record};
use super::series::{Kind, Labels, Series};
use super::{buffer, logs, policy};
use crate::catalog::Catalog;
use crate::mcp::{self, Revision};

const LONGEST_NAME: usize = 256;
const LONGEST_CONTENT: usize = 2000;
/// The `tracestate` with which the dashboard asks for its own call to be kept.
const KEEP: &str = "hivemesh=keep";

/// It counts as cancelled if it is dropped before [`Span::end`].
pub struct Span(Option<Open>);

struct Open {
    record: Record,
    /// Set if it is to be exported.
    outline: Option<Box<Outline>>,
}

impl Span {
    /// A front serves a client's request. Only a name that is in the catalog becomes a label.
    pub fn request(call: &mut Call, id: &Json, revision: Revision, catalog: &Catalog) -> Self {
        let owner = catalog.owner(call.method, &call.name).map_or("", |owner| owner.addon.as_str());
        let mut span = Self::operation(call, Kind::Request, owner);
        if let Some(Open { record, outline }) = &mut span.0 {
            if let Some(outline) = outline {
                let id = id.string().unwrap_or_else(|| String::from_utf8_lossy(id.as_bytes()));
                outline.attributes.extend([
                    ("mcp.protocol.version", revision.as_str().into()),
                    ("jsonrpc.request.id", cut(&id, LONGEST_NAME).into()),
                    ("network.transport", if call.client.local { "pipe" } else { "tcp" }.into()),
                ]);
            }
            if let Some(arguments) = call.arguments.as_ref().filter(|_| policy().records_content) {
                record.notes.push(("gen_ai.tool.call.arguments", content(arguments).into()));
            }
        }
        span
    }

    /// A call crosses to another node.
    pub fn hop(call: &mut Call, node: &str) -> Self {
        Self::start(call, Series::of(Labels { name: node, ..Labels::new(Kind::Hop, "") }))
    }

    /// A host runs a call on an addon.
    pub fn addon(call: &mut Call, addon: &AddonId) -> Self {
        Self::operation(call, Kind::Addon, addon.as_str())
    }

    fn operation(call: &mut Call, kind: Kind, addon: &str) -> Self {
        let (key, is_label) = match call.method {
            Method::CallTool => ("gen_ai.tool.name", !addon.is_empty()),
            Method::GetPrompt => ("gen_ai.prompt.name", !addon.is_empty()),
            Method::CompletePrompt => ("gen_ai.prompt.name", false),
            Method::CallFunction => ("hivemesh.function", true),
            Method::ReadResource | Method::CompleteResource => ("mcp.resource.uri", false),
            Method::Subscribe | Method::Abandon => return Self(None),
        };
        let name = if is_label { &call.name } else { "" };
        let series = Series::of(Labels { kind, method: mcp::method_name(call.method), name, addon });
        let mut span = Self::start(call, series);
        if let Some(open) = span.0.as_mut().filter(|_| !is_label) {
            open.record.notes.push((key, cut(&without_credentials(&call.name), LONGEST_NAME).into()));
        }
        span
    }

    /// Starts a span within the call's, and makes it the call's.
    fn start(call: &mut Call, series: &'static Series) -> Self {
        if call.method == Method::Subscribe {
            return Self(None);
        }
        let (mut open, context) = Open::within(call, series);
        if call.routing.position.retries > 0 {
            open.record.notes.push(("hivemesh.retry", call.routing.position.retries.to_string().into()));
        }
        call.routing.position = Position { trace: open.record.trace, span: open.record.id, retries: 0 };
        if let Some(context) = context {
            let state = call.trace.take().map(|trace| trace.state).unwrap_or_default();
            call.trace = Some(TraceContext { parent: context.text(), state });
        }
        Self(Some(open))
    }

    pub fn end(mut self, outcome: &Result<Reply>) {
        let Some(mut open) = self.0.take() else { return };
        let record = &mut open.record;
        let is_request = record.series.labels.kind == Kind::Request;
        match outcome {
            // The router only asked whether the addon is ready yet, and its `Wait` covers that.
            Err(error) if error.delivery == Delivery::Early && !is_request => return,
            Err(error) => {
                record.failure = Some(Failure::Code(error.code));
                if policy().records_content || is_the_meshes_own(error, record.series.labels.addon) {
                    record.notes.push((Record::CAUSE, cut(&error.message, LONGEST_CONTENT).into()));
                }
            }
            Ok(reply) => {
                record.failure = reply.is_failure().then_some(Failure::Tool);
                if let (Reply::Complete(result), true) = (reply, is_request && policy().records_content) {
                    record.notes.push(("gen_ai.tool.call.result", content(&result.to_json()).into()));
                }
            }
        }
        open.close(Instant::now());
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(mut open) = self.0.take() {
            open.record.failure = Some(Failure::Cancelled);
            open.close(Instant::now());
        }
    }
}

/// Time in which nothing is done for a call. It ends when it is dropped, unless it has been paused.
pub struct Wait(Option<Box<Open>>, Option<Instant>);

impl Wait {
    /// Every turn of the addon is taken.
    pub fn for_turn(call: &Call, addon: &AddonId) -> Self {
        Self::start(call, Kind::Queue, addon)
    }

    /// The addon is starting, or moving to another node.
    pub fn for_addon(call: &Call, addon: &AddonId) -> Self {
        Self::start(call, Kind::Wait, addon)
    }

    fn start(call: &Call, kind: Kind, addon: &AddonId) -> Self {
        let open = || Box::new(Open::within(call, Series::of(Labels::new(kind, addon.as_str()))).0);
        Self((call.method != Method::Subscribe).then(open), None)
    }

    /// It has ended now, unless it is resumed.
    pub fn pause(&mut self) {
        self.1.get_or_insert_with(Instant::now);
    }

    pub fn resume(&mut self) {
        self.1 = None;
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let Some(open) = self.0.take() {
            open.close(self.1.unwrap_or_else(Instant::now));
        }
    }
}

impl Open {
    /// Also gives the new span's context, if traces are exported.
    fn within(call: &Call, series: &'static Series) -> (Self, Option<Traceparent>) {
        let given = call.trace.as_ref().and_then(|it| Some((Traceparent::parse(&it.parent)?, &*it.state)));
        let trace = match call.routing.position.trace {
            0 => given.map_or_else(|| fastrand::u128(1..), |(parent, _)| parent.trace),
            trace => trace,
        };
        let (parent, state) = given.filter(|(parent, _)| parent.trace == trace).unzip();
        if state == Some(KEEP) {
            buffer::keep(trace);
        }
        let record = Record::begin(series, Position { trace, ..call.routing.position });
        let context = policy().sampler.map(|sampler| Traceparent {
            trace,
            span: record.id,
            is_sampled: sampler.samples(trace, parent),
        });
        let outline = context.filter(|context| context.is_sampled).map(|_| {
            let (parent, state) = (parent.map_or(0, |it| it.span), state.unwrap_or_default());
            // W3C lets a longer one be dropped.
            let state = if state.len() > 512 { "" } else { state };
            Box::new(Outline { parent, state: state.to_owned(), attributes: Vec::new() })
        });
        (Self { record, outline }, context)
    }

    fn close(self, end: Instant) {
        let Self { mut record, outline } = self;
        record.duration = end - record.start;
        record.series.count(record.duration, record.failure);
        if record.series.labels.kind == Kind::Request {
            logs::call(&record);
        }
        if let Some(outline) = outline {
            otlp::export_span(record.clone(), *outline);
        }
        buffer::add(record);
    }
}

/// An addon's own message may quote the call's arguments. The mesh's never does.
fn is_the_meshes_own(error: &Error, addon: &str) -> bool {
    let rest = error.message.strip_prefix(addon).unwrap_or_default();
    error.delivery != Delivery::Answered
        || error.message.strip_prefix("timed out: ").is_some_and(|why| why.contains(addon))
        || [" timed out: ", " is down: ", " is waiting: "].iter().any(|words| rest.starts_with(words))
}

fn cut(text: &str, longest: usize) -> String {
    text[..text.floor_char_boundary(longest)].to_owned()
}

fn content(json: &Json) -> String {
    String::from_utf8_lossy(&json.as_bytes()[..json.as_bytes().len().min(LONGEST_CONTENT)]).into_owned()
}

/// A URI without its user and its query, which is where keys are put.
fn without_credentials(uri: &str) -> String {
    let uri = uri.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = uri.split_once("://") else { return uri.to_owned() };
    let user = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    format!("{scheme}://{}", &rest[user.map_or(0, |at| at + 1)..])
}
