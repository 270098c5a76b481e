//! A server that is a child process. Reading and writing never wait for each other, so a server that does one
//! thing at a time cannot deadlock with the bridge, however large the messages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use hivemesh_addon_sdk::Result;
use hivemesh_addon_sdk::manifest::Program;
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::inbox::Inbox;
use super::link::{Outgoing, Sending, Transport};
use crate::backend::Output;
use crate::backend::child::Child;
use crate::mcp::lines::{self, Lines};

/// Between the end of the output and the exit, whichever comes first.
const LAST_GASP: Duration = Duration::from_millis(500);
const MOST_AT_ONCE: usize = 256;

pub struct Stdio {
    child: Child,
    outgoing: mpsc::UnboundedSender<Vec<u8>>,
    writer: AbortOnDropHandle<()>,
    _reader: AbortOnDropHandle<()>,
}

impl Stdio {
    pub fn start(program: &Program, inbox: Arc<Inbox>, output: &Output) -> Result<Self> {
        let (child, input, printed) = Child::piped(program, output)?;
        let (outgoing, queue) = mpsc::unbounded_channel();
        let writer = AbortOnDropHandle::new(tokio::spawn(write(queue, input)));
        let reader = AbortOnDropHandle::new(tokio::spawn(read(printed, inbox, child.exited())));
        Ok(Self { child, outgoing, writer, _reader: reader })
    }
}

/// Whatever has queued up goes out in one write.
async fn write(mut queue: mpsc::UnboundedReceiver<Vec<u8>>, mut input: ChildStdin) {
    let mut messages = Vec::new();
    while queue.recv_many(&mut messages, MOST_AT_ONCE).await > 0 {
        let mut text = Vec::with_capacity(messages.iter().map(|message| message.len() + 1).sum());
        messages.drain(..).for_each(|message| lines::frame(&message, &mut text));
        if input.write_all(&text).await.is_err() {
            return;
        }
    }
}

async fn read(printed: ChildStdout, inbox: Arc<Inbox>, exit: impl Future<Output = String>) {
    let mut lines = Lines::read(printed, inbox.max_message());
    let deliver = async {
        while let Some(Ok(line)) = lines.next().await {
            inbox.deliver(line, None).await;
        }
    };
    let (mut deliver, mut exit) = (std::pin::pin!(deliver), std::pin::pin!(exit));
    let cause = tokio::select! {
        biased;
        () = &mut deliver => {
            let cause = timeout(LAST_GASP, exit).await;
            cause.unwrap_or_else(|_| "it closed its standard output".to_owned())
        }
        // A process that it started may hold the pipe open.
        cause = &mut exit => {
            inbox.end(&cause);
            timeout(LAST_GASP, deliver).await.ok();
            cause
        }
    };
    inbox.break_off(&cause);
}

impl Transport for Stdio {
    fn send(&self, message: Outgoing) -> Option<Sending> {
        self.outgoing.send(message.text).ok();
        None
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.writer.abort();
        self.child.wait_or_terminate().boxed()
    }
}
