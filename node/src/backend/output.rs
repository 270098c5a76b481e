//! What an addon's processes print. It is logged under the addon and its last lines are kept, for operators only.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use hivemesh_addon_sdk::AddonId;
use parking_lot::Mutex;
use tokio::io::AsyncRead;

use crate::manifest::Secrets;
use crate::mcp::lines::{Line, Lines};

const MAX_KEPT_LINES: usize = 8;
const MAX_LINE_BYTES: usize = 16 << 10;
/// Lines logged in one second. A flood is still read, so that the process never blocks on it.
const MAX_LOGGED_LINES: u32 = 200;

#[derive(Clone)]
pub struct Output {
    pub addon: AddonId,
    pub secrets: Secrets,
    recent: Arc<Mutex<Recent>>,
    /// Whether a line that is already kept is kept again. Off for an addon, whose restarts repeat one message.
    keeps_repeats: bool,
}

struct Recent {
    lines: VecDeque<String>,
    /// The start of the one-second window in which logged lines are counted.
    window_start: Instant,
    lines_in_window: u32,
}

impl Output {
    pub fn new(addon: AddonId) -> Self {
        let recent = Recent { lines: VecDeque::new(), window_start: Instant::now(), lines_in_window: 0 };
        Self {
            addon,
            secrets: Secrets::default(),
            recent: Arc::new(Mutex::new(recent)),
            keeps_repeats: false,
        }
    }

    /// For one run of a command, so that a caller sees what its own call wrote, and nothing else.
    pub fn of_one_run(addon: AddonId, secrets: Secrets) -> Self {
        Self { secrets, keeps_repeats: true, ..Self::new(addon) }
    }

    /// A handle to the same lines that removes `secrets` from each line that it adds.
    pub fn scrubbing(&self, secrets: Secrets) -> Self {
        Self { secrets, ..self.clone() }
    }

    pub fn lines(&self) -> Vec<String> {
        self.recent.lock().lines.iter().cloned().collect()
    }

    pub fn scrub(&self, text: &str) -> String {
        self.secrets.scrub(text)
    }

    pub fn add(&self, line: &[u8]) {
        let line = self.scrub(String::from_utf8_lossy(line).trim_end());
        if line.is_empty() {
            return;
        }

        let mut recent = self.recent.lock();
        if recent.window_start.elapsed() > Duration::from_secs(1) {
            recent.window_start = Instant::now();
            recent.lines_in_window = 0;
        }
        recent.lines_in_window += 1;

        match recent.lines_in_window {
            ..MAX_LOGGED_LINES => tracing::info!(addon = %self.addon, "{line}"),
            MAX_LOGGED_LINES => {
                tracing::warn!(addon = %self.addon, "its output is cut to {MAX_LOGGED_LINES} lines a second")
            }
            _ => {}
        }
        self.keep(&mut recent, line);
    }

    /// Adds a line of the node's own about the addon.
    pub fn warn(&self, text: &str) {
        let line = self.scrub(text);
        tracing::warn!(addon = %self.addon, "{line}");
        self.keep(&mut self.recent.lock(), line);
    }

    fn keep(&self, recent: &mut Recent, line: String) {
        if self.keeps_repeats || !recent.lines.contains(&line) {
            let surplus = (recent.lines.len() + 1).saturating_sub(MAX_KEPT_LINES);
            recent.lines.drain(..surplus);
            recent.lines.push_back(line);
        }
    }

    /// Adds each line of `pipe` until it closes.
    pub async fn follow(self, pipe: impl AsyncRead + Unpin) {
        let mut lines = Lines::read(pipe, MAX_LINE_BYTES);
        while let Some(Ok(line)) = lines.next().await {
            match line {
                Line::Whole(line) => self.add(&line),
                // A cut could fall inside a secret, which would then not be recognised.
                Line::TooLong { .. } => self.add(b"[a line too long to show]"),
            }
            // Yields now and then, because calls run on this thread too.
            tokio::task::consume_budget().await;
        }
    }
}
