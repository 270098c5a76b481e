//! Messages that wait for a stdio server to read them. One that has not begun to be written can be withdrawn.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use parking_lot::Mutex;
use tokio::net::unix::pipe;
use tokio::sync::Notify;

use crate::mcp::lines;

const MAX_LINES_PER_WRITE: usize = 256;
/// Requests are limited by those who wait for them. This bounds the rest, for a server that asks and never reads.
const MAX_QUEUED: usize = 4096;

#[derive(Default)]
pub struct WriteQueue {
    lines: Mutex<VecDeque<QueuedLine>>,
    pushed: Notify,
}

struct QueuedLine {
    /// Set for a request.
    id: Option<u64>,
    text: Vec<u8>,
    written: usize,
}

impl WriteQueue {
    pub fn push(&self, id: Option<u64>, mut text: Vec<u8>) {
        lines::make_line(&mut text);
        let mut lines = self.lines.lock();
        if id.is_some() || lines.len() < MAX_QUEUED {
            lines.push_back(QueuedLine { id, text, written: 0 });
            self.pushed.notify_one();
        }
    }

    /// Returns whether the request was removed before any of it was written.
    pub fn withdraw(&self, id: u64) -> bool {
        let mut lines = self.lines.lock();
        let position = lines.iter().position(|line| line.id == Some(id) && line.written == 0);
        position.and_then(|position| lines.remove(position)).is_some()
    }

    /// Writes until the pipe breaks. Whatever has queued up goes out in one write.
    pub async fn write_to(&self, pipe: pipe::Sender) -> io::Result<()> {
        loop {
            while self.lines.lock().is_empty() {
                self.pushed.notified().await;
            }
            pipe.writable().await?;
            match self.try_write(&pipe) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => tokio::task::consume_budget().await,
            }
        }
    }

    fn try_write(&self, pipe: &pipe::Sender) -> io::Result<()> {
        let mut lines = self.lines.lock();
        let unwritten =
            lines.iter().take(MAX_LINES_PER_WRITE).map(|line| IoSlice::new(&line.text[line.written..]));
        let mut count = pipe.try_write_vectored(&unwritten.collect::<Vec<_>>())?;
        while let Some(line) = lines.front_mut() {
            let taken = count.min(line.text.len() - line.written);
            line.written += taken;
            count -= taken;
            if line.written < line.text.len() {
                break;
            }
            lines.pop_front();
        }
        Ok(())
    }
}
