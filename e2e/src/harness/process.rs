//! Processes that a test has started.

use std::fs::{self, OpenOptions};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::{PATIENCE, eventually, such_that};

/// A process that runs in the background, with its output in a file. Dropping it kills it.
pub struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(mut command: Command, log: PathBuf) -> Self {
        let file = OpenOptions::new().create(true).append(true).open(&log).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { command, child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A field of its status in `/proc`, such as `VmHWM`, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("the process has ended");
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if self.child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub async fn exited(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.child.try_wait().unwrap().ok_or(())).await
    }

    /// SIGTERM, and then its exit.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// SIGKILL, and then its exit.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Starts the same command again, killing the process if it still runs.
    pub fn start_again(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub async fn logs(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), async || {
            such_that(self.log(), |log| log.contains(text))
        })
        .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(30)..];
            eprintln!("---- {}\n{}", self.log.display(), tail.join("\n"));
        }
    }
}

/// What a command that has ended printed.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn text(&self) -> &str {
        assert_eq!(self.code, Some(0), "{self:#?}");
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}

/// Runs a command to its end, with `input` on its standard input.
pub async fn run(command: Command, input: &str) -> Output {
    let mut command = tokio::process::Command::from(command);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let ended = tokio::time::timeout(PATIENCE * 5, async { tokio::join!(feed, child.wait_with_output()).1 });
    let output = ended.await.unwrap_or_else(|_| panic!("{command:?} never ended")).unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}
