//! A running language server, and the requests to it. Only one request is in flight at a time.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::local::{Group, Program, read_tail};
use hivemesh_addon_sdk::{Error, Host, Result, Value, code, json};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::ChildStdout;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::convert::decode_uri;
use crate::frames;

/// What the server has sent. Only the latest of each kind is kept, so the server cannot fill memory.
#[derive(Default)]
struct Inbox {
    response: Value,
    diagnostics: Option<Value>,
    ended: Option<String>,
}

/// The messages that the client is waiting for. Others are dropped.
#[derive(Default)]
struct Expected {
    id: u64,
    document: Option<WatchedDocument>,
}

struct WatchedDocument {
    decoded_uri: String,
    version: u64,
}

impl WatchedDocument {
    /// Whether the params of a notification are about this version of this document.
    fn matches(&self, params: &Value) -> bool {
        params["uri"].as_str().is_some_and(|uri| decode_uri(uri) == self.decoded_uri)
            && params["version"].as_u64().is_none_or(|version| version == self.version)
    }
}

pub struct Server {
    /// A task writes these, so that a cancelled call never leaves half a message.
    outbox: mpsc::UnboundedSender<Value>,
    inbox: watch::Sender<Inbox>,
    expected: Arc<Mutex<Expected>>,
    _io_tasks: [AbortOnDropHandle<()>; 2],
    _group: Group,
}

impl Server {
    pub fn start(program: &Program, host: Host) -> Result<Self> {
        let (group, mut child) = program.start(program.command().stdin(Stdio::piped()))?;
        let (Some(mut input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Error::new("it has no pipes"));
        };
        let (outbox, mut queued) = mpsc::unbounded_channel();
        let writer_task = tokio::spawn(async move {
            while let Some(message) = queued.recv().await {
                if input.write_all(frames::encode(message).as_bytes()).await.is_err() {
                    break;
                }
            }
        });
        let inbox = watch::Sender::<Inbox>::default();
        let expected = Arc::<Mutex<Expected>>::default();
        let reader = Reader { outbox: outbox.clone(), inbox: inbox.clone(), expected: expected.clone() };
        let reader_task = tokio::spawn(async move {
            let errors = AbortOnDropHandle::new(tokio::spawn(read_tail(errors)));
            let reason = reader.run(output).await;
            let stderr = timeout(Duration::from_secs(1), errors).await.ok().and_then(Result::ok);
            let cause = format!("the language server has stopped: {reason}. {}", stderr.unwrap_or_default());
            reader.inbox.send_modify(|inbox| inbox.ended = Some(cause.clone()));
            host.failed(cause);
        });
        Ok(Self {
            outbox,
            inbox,
            expected,
            _io_tasks: [writer_task, reader_task].map(AbortOnDropHandle::new),
            _group: group,
        })
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.outbox.send(message(method, params)).ok();
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        let id = {
            let mut expected = self.expected.lock();
            expected.id += 1;
            expected.id
        };
        let mut request = message(method, params);
        request["id"] = id.into();
        self.outbox.send(request).ok();
        let mut response =
            self.wait_for(|inbox| (inbox.response["id"] == id).then(|| inbox.response.clone())).await?;
        match response["error"]["message"].as_str() {
            Some(reason) => Err(Error::new(format!("the language server refused {method}: {reason}"))),
            None => Ok(response["result"].take()),
        }
    }

    /// Forgets the diagnostics so far, and from now on keeps those of this document.
    pub fn watch_document(&mut self, uri: &str, version: u64) {
        self.expected.lock().document = Some(WatchedDocument { decoded_uri: decode_uri(uri), version });
        self.inbox.send_modify(|inbox| inbox.diagnostics = None);
    }

    /// Waits for diagnostics that have not been taken yet.
    pub async fn take_diagnostics(&mut self) -> Result<Value> {
        let diagnostics = self.wait_for(|inbox| inbox.diagnostics.clone()).await?;
        self.inbox.send_modify(|inbox| inbox.diagnostics = None);
        Ok(diagnostics)
    }

    async fn wait_for(&self, pick: impl Fn(&Inbox) -> Option<Value>) -> Result<Value> {
        let mut inbox = self.inbox.subscribe();
        let mut picked = None;
        let is_over = |inbox: &Inbox| {
            picked = pick(inbox);
            picked.is_some() || inbox.ended.is_some()
        };
        let ended = inbox.wait_for(is_over).await?.ended.clone();
        picked.ok_or_else(|| Error::new(ended.unwrap_or_default()))
    }
}

fn message(method: &str, params: Value) -> Value {
    if params.is_null() { json!({"method": method}) } else { json!({"method": method, "params": params}) }
}

struct Reader {
    outbox: mpsc::UnboundedSender<Value>,
    inbox: watch::Sender<Inbox>,
    expected: Arc<Mutex<Expected>>,
}

impl Reader {
    async fn run(&self, output: ChildStdout) -> Error {
        let mut output = BufReader::new(output);
        loop {
            match frames::read(&mut output).await {
                Ok(message) => self.on_message(message),
                Err(error) => return error,
            }
        }
    }

    fn on_message(&self, message: Value) {
        let expected = self.expected.lock();
        let id = &message["id"];
        let params = &message["params"];
        let is_watched = |document: &WatchedDocument| document.matches(params);
        match message["method"].as_str() {
            None if *id == expected.id => self.inbox.send_modify(|inbox| inbox.response = message),
            Some("textDocument/publishDiagnostics") if expected.document.as_ref().is_some_and(is_watched) => {
                self.inbox.send_modify(|inbox| inbox.diagnostics = Some(params["diagnostics"].clone()));
            }
            // A server may wait for the answer to a request, even one that this client does not support.
            Some(method) if !id.is_null() => {
                let answer = match (method, params["items"].as_array()) {
                    ("workspace/configuration", Some(items)) => {
                        json!({"id": id, "result": vec![(); items.len()]})
                    }
                    _ => {
                        json!({"id": id, "error": {"code": code::METHOD_NOT_FOUND, "message": "Method not found"}})
                    }
                };
                self.outbox.send(answer).ok();
            }
            _ => {}
        }
    }
}
