//! The audit log: one JSON object a line. Unlike the log it drops nothing, so a disk that stalls stalls calls.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use hivemesh_addon_sdk::{AddonId, Call, Json, Object, Value, json};
use hivemesh_registry::NodeName;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

/// With this many lines not yet written, recording another blocks.
const MAX_PENDING_LINES: usize = 8192;
const MAX_NAME_BYTES: usize = 1024;

struct Audit {
    lines: NonBlocking,
    node: NodeName,
    with_arguments: bool,
}

static AUDIT: OnceLock<Audit> = OnceLock::new();

/// The writer's thread ignores errors, so they are logged here.
struct AuditFile(File);

impl Write for AuditFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.write(line).inspect_err(|error| tracing::error!("an entry of the audit log is lost: {error}"))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open the audit log {}", path.display())]
pub struct OpenError {
    path: PathBuf,
    source: io::Error,
}

/// The log is flushed when the guard is dropped.
pub fn start(path: &Path, node: &NodeName, with_arguments: bool) -> Result<WorkerGuard, OpenError> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    let file = file.map_err(|source| OpenError { path: path.to_owned(), source })?;
    let (lines, guard) = NonBlockingBuilder::default()
        .lossy(false)
        .buffered_lines_limit(MAX_PENDING_LINES)
        .finish(AuditFile(file));
    AUDIT.get_or_init(|| Audit { lines, node: node.clone(), with_arguments });
    Ok(guard)
}

/// Writes an entry. `details` returns a JSON object, and runs only if there is an audit log.
pub fn record<T: Into<Json>>(event: &str, details: impl FnOnce() -> T) {
    let Some(audit) = AUDIT.get() else { return };
    let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let details = details().into().object().unwrap_or_default();
    let entry = details.with("time", json!(time)).with("node", json!(audit.node)).with("event", json!(event));
    let mut line = Vec::new();
    entry.write(&mut line);
    // Arguments keep the client's formatting. In JSON a raw line break can only be white space.
    for byte in &mut line {
        if matches!(byte, b'\n' | b'\r') {
            *byte = b' ';
        }
    }
    line.push(b'\n');
    audit.lines.clone().write_all(&line).ok();
}

/// A client's call. It is written when this is dropped, so a cancelled call is too. With no audit log it is empty.
#[derive(Default)]
pub struct CallRecord(Option<Box<CallEntry>>);

struct CallEntry {
    details: Value,
    arguments: Option<Json>,
    began: Instant,
    /// Why the node itself refused the call, if it did.
    refusal: Option<&'static str>,
    /// Set once there is an answer.
    outcome: Option<&'static str>,
    is_delivered: bool,
}

impl CallRecord {
    pub fn begin(call: &Call) -> Self {
        let Some(audit) = AUDIT.get() else { return Self(None) };
        let trace_id = match call.routing.position.trace {
            0 => None,
            trace => Some(format!("{trace:032x}")),
        };
        let details = json!({
            "caller": call.client.caller.as_deref().unwrap_or("anonymous"),
            "method": call.method.mcp_name(),
            "name": &call.name[..call.name.floor_char_boundary(MAX_NAME_BYTES)],
            "addon": null,
            "trace_id": trace_id,
        });
        let arguments = if audit.with_arguments { call.arguments.clone() } else { None };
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
