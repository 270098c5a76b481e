//! Shows how work is going, on standard error.

use std::io::{self, Write};

use super::print::{one_line, plain, terminal_width, truncated};

/// On a terminal it is one line, which is rewritten and in the end erased. A pipe gets a line for each new message.
#[derive(Default)]
pub struct Progress {
    message: String,
    is_drawn: bool,
}

impl Progress {
    pub fn report(&mut self, message: &str) {
        if message != self.message && terminal_width(io::stderr()).is_none() {
            writeln!(io::stderr(), "{}", plain(message)).ok();
        }
        message.clone_into(&mut self.message);
        self.draw("");
    }

    /// Shows `prefix` and then the last message, on a terminal only.
    pub fn draw(&mut self, prefix: &str) {
        if let Some(width) = terminal_width(io::stderr()) {
            let line = one_line(&format!("{prefix}{}", self.message));
            write!(io::stderr(), "\r\x1b[K{}", truncated(&line, width.saturating_sub(1))).ok();
            self.is_drawn = true;
        }
    }

    pub fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            write!(io::stderr(), "\r\x1b[K").ok();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.erase();
    }
}
