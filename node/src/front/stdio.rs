//! MCP on the process's standard input and output.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use super::connection::Incoming;
use super::outgoing::Framer;
use super::{Front, Outgoing};
use crate::mcp::lines::Lines;

const OUTBOX_CAPACITY: usize = 64;
/// Reading pauses at this many requests in flight, so a script that is piped in is queued, not shed.
/// It goes on while a question is open, because the answer comes the same way.
const MAX_IN_FLIGHT: usize = 512;

/// The client's end of standard output.
pub struct Output {
    file: std::fs::File,
}

impl Output {
    /// From now on, whatever else the process prints goes to standard error, where it cannot corrupt a message.
    pub fn claim() -> io::Result<Self> {
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self { file: output.into() })
    }
}

/// Returns once the input has ended and everything is answered, or the client has stopped reading for good.
pub async fn serve(front: Arc<Front>, output: Output) {
    let (outbox, outgoing) = mpsc::channel(OUTBOX_CAPACITY);
    let input =
        Lines::read(tokio::io::stdin(), front.limits.max_message).take_until(front.closing.cancelled());
    let input = input.filter_map(async |line| {
        while front.requests.len() > MAX_IN_FLIGHT && front.questions.is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        Some(Incoming { line: line.ok()?, room: None })
    });
    let read = async {
        front.clone().serve_connection(std::pin::pin!(input), outbox, front.access.anonymous(), true).await;
        std::future::pending().await
    };
    tokio::select! {
        () = read => {}
        _ = write(outgoing, output.file.into()) => {}
    }
}

async fn write(mut outgoing: mpsc::Receiver<Outgoing>, mut output: tokio::fs::File) -> io::Result<()> {
    let mut framer = Framer::new(b"", b"\n");
    while let Some(first) = outgoing.recv().await {
        let mut first = Some(first);
        while let Some(chunk) = framer.next_chunk(|| first.take().or_else(|| outgoing.try_recv().ok())) {
            output.write_all(&chunk).await?;
        }
    }
    output.flush().await
}
