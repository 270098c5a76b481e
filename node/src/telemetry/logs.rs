//! A node's log, on standard error.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Lines that may wait to be written. More are dropped, so that a reader who stalls cannot stall calls.
const BACKLOG: usize = 8192;

/// The log is flushed when the guard is dropped.
pub fn start(level: LevelFilter) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).finish(io::stderr());
    let ours = Targets::new().with_target("hivemesh", level).with_default(level.min(LevelFilter::ERROR));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(lines).with(ours).init();
    guard
}
