//! A running language server, and the requests to it. One conversation has it at a time.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use hivemesh_addon_sdk::local::{Group, Program, last_words};
use hivemesh_addon_sdk::{Error, Host, Result, Value, code, json};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::ChildStdout;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::frames;

/// Only the latest of each is kept, so a talkative server cannot fill memory.
#[derive(Default)]
struct Heard {
    response: Value,
    diagnostics: Option<Value>,
    ended: Option<String>,
}

/// What the conversation waits for.
#[derive(Default)]
struct Wanted {
    id: u64,
    /// The document's decoded URI and its version.
    document: Option<(String, u64)>,
}

pub struct Server {
    /// A task writes these, so that a cancelled call never leaves half a message.
    outbox: mpsc::UnboundedSender<Value>,
    heard: watch::Sender<Heard>,
    wanted: Arc<Mutex<Wanted>>,
    _pumps: [AbortOnDropHandle<()>; 2],
    _group: Group,
}

impl Server {
    pub fn start(program: &Program, host: Host) -> Result<Self> {
        let (group, mut child) = program.start(program.command().stdin(Stdio::piped()))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut input, output), errors) = pipes.ok_or_else(|| Error::new("it has no pipes"))?;
        let (outbox, mut queued) = mpsc::unbounded_channel();
        let writer = tokio::spawn(async move {
            while let Some(message) = queued.recv().await
                && input.write_all(frames::encode(message).as_bytes()).await.is_ok()
            {}
        });
        let (heard, wanted) = (watch::Sender::<Heard>::default(), Arc::<Mutex<Wanted>>::default());
        let listener = Listener { outbox: outbox.clone(), heard: heard.clone(), wanted: wanted.clone() };
        let reader = tokio::spawn(async move {
            let errors = AbortOnDropHandle::new(tokio::spawn(last_words(errors)));
            let why = listener.listen(output).await;
            let words = timeout(Duration::from_secs(1), errors).await.ok().and_then(Result::ok);
            let cause = format!("the language server has stopped: {why}. {}", words.unwrap_or_default());
            listener.heard.send_modify(|heard| heard.ended = Some(cause.clone()));
            host.failed(cause);
        });
        Ok(Self {
            outbox,
            heard,
            wanted,
            _pumps: [writer, reader].map(AbortOnDropHandle::new),
            _group: group,
        })
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.outbox.send(message(method, params)).ok();
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        let id = {
            let mut wanted = self.wanted.lock();
            wanted.id += 1;
            wanted.id
        };
        let mut request = message(method, params);
        request["id"] = id.into();
        self.outbox.send(request).ok();
        let mut response =
            self.hear(|heard| (heard.response["id"] == id).then(|| heard.response.clone())).await?;
        match response["error"]["message"].as_str() {
            Some(why) => Err(Error::new(format!("the language server refused {method}: {why}"))),
            None => Ok(response["result"].take()),
        }
    }

    /// Forgets the diagnostics so far, and from now on keeps those of this document.
    pub fn follow(&mut self, uri: &str, version: u64) {
        self.wanted.lock().document = Some((crate::places::decode(uri), version));
        self.heard.send_modify(|heard| heard.diagnostics = None);
    }

    /// Waits for diagnostics that have not been taken yet.
    pub async fn take_diagnostics(&mut self) -> Result<Value> {
        let diagnostics = self.hear(|heard| heard.diagnostics.clone()).await?;
        self.heard.send_modify(|heard| heard.diagnostics = None);
        Ok(diagnostics)
    }

    async fn hear(&self, pick: impl Fn(&Heard) -> Option<Value>) -> Result<Value> {
        let (mut heard, mut picked) = (self.heard.subscribe(), None);
        let is_over = |heard: &Heard| {
            picked = pick(heard);
            picked.is_some() || heard.ended.is_some()
        };
        let ended = heard.wait_for(is_over).await?.ended.clone();
        picked.ok_or_else(|| Error::new(ended.unwrap_or_default()))
    }
}

fn message(method: &str, params: Value) -> Value {
    if params.is_null() { json!({"method": method}) } else { json!({"method": method, "params": params}) }
}

struct Listener {
    outbox: mpsc::UnboundedSender<Value>,
    heard: watch::Sender<Heard>,
    wanted: Arc<Mutex<Wanted>>,
}

impl Listener {
    async fn listen(&self, output: ChildStdout) -> Error {
        let mut output = BufReader::new(output);
        loop {
            match frames::read(&mut output).await {
                Ok(message) => self.take(message),
                Err(error) => return error,
            }
        }
    }

    fn take(&self, message: Value) {
        let (wanted, id, params) = (self.wanted.lock(), &message["id"], &message["params"]);
        let is_followed = |(uri, version): &(String, u64)| {
            params["uri"].as_str().is_some_and(|it| crate::places::decode(it) == *uri)
                && params["version"].as_u64().is_none_or(|it| it == *version)
        };
        match message["method"].as_str() {
            None if *id == wanted.id => self.heard.send_modify(|heard| heard.response = message),
            Some("textDocument/publishDiagnostics") if wanted.document.as_ref().is_some_and(is_followed) => {
                self.heard.send_modify(|heard| heard.diagnostics = Some(params["diagnostics"].clone()));
            }
            // A server may wait for the answer to a request, even one that this client never offered to take.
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
