//! The audit log: one JSON object a line. Unlike the log it drops nothing, so a disk that stalls stalls calls.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use hivemesh_addon_sdk::{AddonId, Call, Json, Method, Reply, Value, json};
use hivemesh_registry::NodeName;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use crate::mcp;

const BACKLOG: usize = 8192;
const LONGEST_NAME: usize = 1024;

struct Audit {
    lines: NonBlocking,
    node: NodeName,
    with_arguments: bool,
}

static AUDIT: OnceLock<Audit> = OnceLock::new();

/// The writer's thread ignores errors, so they are logged here.
struct Watched(File);

impl Write for Watched {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write(line).inspect_err(|error| tracing::error!("an entry of the audit log is lost: {error}"))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The log is flushed when the guard is dropped.
pub fn start(path: &Path, node: &NodeName, with_arguments: bool) -> Result<WorkerGuard> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    let file = file.with_context(|| format!("cannot open the audit log {}", path.display()))?;
    let (lines, guard) =
        NonBlockingBuilder::default().lossy(false).buffered_lines_limit(BACKLOG).finish(Watched(file));
    AUDIT.get_or_init(|| Audit { lines, node: node.clone(), with_arguments });
    Ok(guard)
}

/// `details` gives an object, and runs only if there is an audit log.
pub fn record<T: Into<Json>>(event: &str, details: impl FnOnce() -> T) {
    let Some(audit) = AUDIT.get() else { return };
    let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let details = details().into().object().unwrap_or_default();
    let entry = details.with("time", json!(time)).with("node", json!(audit.node)).with("event", json!(event));
    let mut line = Vec::new();
    mcp::lines::frame(entry.to_json().as_bytes(), &mut line);
    audit.lines.clone().write_all(&line).ok();
}

/// A client's call. It is recorded when this is dropped, so a cancelled call is too.
pub struct CallRecord(Option<Box<(Value, Option<Json>, Instant)>>);

impl CallRecord {
    pub fn begin(call: &Call) -> Self {
        Self(AUDIT.get().filter(|_| call.method != Method::Subscribe).map(|audit| {
            let details = json!({
                "caller": call.client.caller.as_deref().unwrap_or("anonymous"),
                "method": mcp::method_name(call.method),
                "name": &call.name[..call.name.floor_char_boundary(LONGEST_NAME)],
                "addon": null,
                "outcome": "cancelled",
                "trace_id": (call.position.trace != 0).then(|| format!("{:032x}", call.position.trace)),
            });
            Box::new((details, call.arguments.clone().filter(|_| audit.with_arguments), Instant::now()))
        }))
    }

    /// Notes which addon the call is for, and which of its commands.
    pub fn aimed(&mut self, addon: &AddonId, command: Option<&Arc<str>>) {
        if let Some((details, ..)) = self.0.as_deref_mut() {
            details["addon"] = json!(addon);
            command.inspect(|command| details["command"] = json!(command));
        }
    }

    /// `refusal` is why the node itself turned the call away, if it did.
    pub fn end(mut self, outcome: &hivemesh_addon_sdk::Result<Reply>, refusal: Option<&str>) {
        let Some((details, ..)) = self.0.as_deref_mut() else { return };
        details["outcome"] = json!(match outcome {
            Ok(Reply::InputRequired(_)) => "input_required",
            _ if refusal.is_some() => "refused",
            Ok(reply) if reply.is_failure() => "tool_error",
            Ok(_) => "ok",
            Err(_) => "error",
        });
        refusal.inspect(|why| details["reason"] = json!(why));
        outcome.as_ref().err().inspect(|error| details["code"] = json!(error.code));
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        if let Some((mut details, arguments, began)) = self.0.take().map(|record| *record) {
            details["ms"] = json!(began.elapsed().as_millis());
            let details = Json::from(details).object().unwrap_or_default();
            record("call", || {
                arguments.into_iter().fold(details, |all, arguments| all.with("arguments", arguments))
            });
        }
    }
}
