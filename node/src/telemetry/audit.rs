//! The audit log: one JSON object a line. Unlike the log it drops nothing, so a disk that stalls stalls calls.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use hivemesh_addon_sdk::{AddonId, Call, Json, Object, Value, json};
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
    entry.write(&mut line);
    mcp::lines::make_line(&mut line);
    audit.lines.clone().write_all(&line).ok();
}

/// A client's call. It is written when this is dropped, so a cancelled call is too. With no audit log it is empty.
#[derive(Default)]
pub struct CallRecord(Option<Box<CallEntry>>);

struct CallEntry {
    details: Value,
    arguments: Option<Json>,
    began: Instant,
    /// Why the node itself turned the call away, if it did.
    refusal: Option<&'static str>,
    /// Set once there is an answer.
    outcome: Option<&'static str>,
    is_delivered: bool,
}

impl CallRecord {
    pub fn begin(call: &Call) -> Self {
        let Some(audit) = AUDIT.get() else { return Self(None) };
        let details = json!({
            "caller": call.client.caller.as_deref().unwrap_or("anonymous"),
            "method": mcp::method_name(call.method),
            "name": &call.name[..call.name.floor_char_boundary(LONGEST_NAME)],
            "addon": null,
            "trace_id": (call.routing.position.trace != 0).then(|| format!("{:032x}", call.routing.position.trace)),
        });
        let arguments = call.arguments.clone().filter(|_| audit.with_arguments);
        let began = Instant::now();
        Self(Some(Box::new(CallEntry {
            details,
            arguments,
            began,
            refusal: None,
            outcome: None,
            is_delivered: false,
        })))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Notes which addon the call is for, and which of its commands.
    pub fn aimed(&mut self, addon: &AddonId, command: Option<&Arc<str>>) {
        let Some(entry) = &mut self.0 else { return };
        entry.details["addon"] = json!(addon);
        if let Some(command) = command {
            entry.details["command"] = json!(command);
        }
    }

    pub fn refused(&mut self, why: &'static str) {
        if let Some(entry) = &mut self.0 {
            entry.refusal = Some(why);
        }
    }

    /// Notes the answer, in the form in which the client is to get it.
    pub fn answered(&mut self, outcome: &hivemesh_addon_sdk::Result<Object>) {
        let Some(entry) = &mut self.0 else { return };
        entry.outcome = Some(match outcome {
            Ok(result) if result.string("resultType").as_deref() == Some("input_required") => {
                "input_required"
            }
            _ if entry.refusal.is_some() => "refused",
            Ok(result) if result.get("isError").is_some_and(|flag| flag.as_bytes() == b"true") => {
                "tool_error"
            }
            Ok(_) => "ok",
            Err(_) => "error",
        });
        if let Some(why) = entry.refusal {
            entry.details["reason"] = json!(why);
        }
        if let Err(error) = outcome {
            entry.details["code"] = json!(error.code);
        }
    }

    /// The answer has been handed to the client's connection.
    pub fn delivered(mut self) {
        if let Some(entry) = &mut self.0 {
            entry.is_delivered = true;
        }
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        let Some(entry) = self.0.take() else { return };
        let CallEntry { mut details, arguments, began, outcome, is_delivered, .. } = *entry;
        details["outcome"] = json!(match outcome {
            None => "cancelled",
            Some(outcome) if is_delivered => outcome,
            Some(outcome) => {
                details["answer"] = json!(outcome);
                "undelivered"
            }
        });
        details["ms"] = json!(began.elapsed().as_millis());
        let mut details = Json::from(details).object().unwrap_or_default();
        if let Some(arguments) = arguments {
            details.set("arguments", arguments);
        }
        record("call", || details);
    }
}
