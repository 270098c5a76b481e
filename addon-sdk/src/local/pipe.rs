//! A program's output ends when the program does, though a daemon that it has started may hold the pipe open.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, ReadBuf};

/// No pipe holds more, so anything past this was written after the exit.
const MAX_PIPE_CAPACITY: u64 = 1 << 20;

/// Reads a child's pipe up to its end, or once the child has exited, up to what is in it.
pub struct UntilExit<P, F> {
    pipe: P,
    exit: Pin<Box<F>>,
    /// Set after the exit. It reads the pipe directly, because the event loop may not have seen its last data yet.
    rest: Option<io::Take<File>>,
}

impl<P, F> UntilExit<P, F> {
    /// `pipe` must be non-blocking, as those of tokio's children are.
    pub fn new(pipe: P, exit: F) -> Self {
        Self { pipe, exit: Box::pin(exit), rest: None }
    }
}

impl<P: AsyncRead + AsFd + Unpin, F: Future> AsyncRead for UntilExit<P, F> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.rest.is_none() && self.exit.as_mut().poll(cx).is_ready() {
            self.rest = Some(File::from(self.pipe.as_fd().try_clone_to_owned()?).take(MAX_PIPE_CAPACITY));
        }
        let Some(rest) = &mut self.rest else { return Pin::new(&mut self.pipe).poll_read(cx, buffer) };
        match rest.read(buffer.initialize_unfilled()) {
            Ok(count) => buffer.advance(count),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Poll::Ready(Err(error)),
        }
        Poll::Ready(Ok(()))
    }
}
