//! A server that is a child process. Reading and writing never wait for each other, so a server that does one
//! thing at a time cannot deadlock with the bridge, however large the messages.

use std::sync::Arc;
use std::time::Duration;

use crate::manifest::Program;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hivemesh_addon_sdk::Result;
use tokio::net::unix::pipe;
use tokio::process::ChildStdout;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::inbox::Inbox;
use super::link::{Outgoing, Sending, Transport};
use super::write_queue::WriteQueue;
use crate::backend::Output;
use crate::backend::child::Child;
use crate::mcp::lines::LineReader;

/// How long to wait for the exit after a pipe has closed, or for the last output after the exit.
const EXIT_GRACE: Duration = Duration::from_millis(500);

pub struct Stdio {
    child: Child,
    queue: Arc<WriteQueue>,
    writer: AbortOnDropHandle<()>,
    _reader: AbortOnDropHandle<()>,
}

impl Stdio {
    pub fn start(program: &Program, inbox: Arc<Inbox>, output: &Output) -> Result<Self> {
        let (child, input, printed) = Child::piped(program, output)?;
        let input = pipe::Sender::from_owned_fd(input.into_owned_fd()?)?;
        let queue = Arc::new(WriteQueue::default());
        let writer = AbortOnDropHandle::new(tokio::spawn(write(queue.clone(), input, inbox.clone())));
        let reader = AbortOnDropHandle::new(tokio::spawn(read(printed, inbox, child.exited())));
        Ok(Self { child, queue, writer, _reader: reader })
    }
}

async fn write(queue: Arc<WriteQueue>, input: pipe::Sender, inbox: Arc<Inbox>) {
    queue.write_to(input).await.ok();
    // If the process has exited, that is the better explanation.
    sleep(2 * EXIT_GRACE).await;
    inbox.break_off("it closed its standard input");
}

async fn read(printed: ChildStdout, inbox: Arc<Inbox>, exit: impl Future<Output = String>) {
    let mut lines = LineReader::new(printed, inbox.intake());
    let deliver = async {
        while let Some(line) = lines.next().await {
            inbox.deliver(line, None).await;
        }
    };
    let (mut deliver, mut exit) = (std::pin::pin!(deliver), std::pin::pin!(exit));
    let cause = tokio::select! {
        biased;
        () = &mut deliver => {
            let cause = timeout(EXIT_GRACE, exit).await;
            cause.unwrap_or_else(|_| "it closed its standard output".to_owned())
        }
        // A process that it started may hold the pipe open.
        cause = &mut exit => {
            inbox.end(&cause);
            timeout(EXIT_GRACE, deliver).await.ok();
            cause
        }
    };
    inbox.break_off(&cause);
}

impl Transport for Stdio {
    fn send(&self, message: Outgoing) -> Option<Sending> {
        self.queue.push(message.id, message.text);
        None
    }

    fn withdraw(&self, id: u64) -> bool {
        self.queue.withdraw(id)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.writer.abort();
        self.child.wait_or_terminate().boxed()
    }
}
