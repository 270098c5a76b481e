//! A program that the node starts, with a clean environment and in a process group that cannot outlive the node.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use hivemesh_addon_sdk::local::{Group, clean_command};
use hivemesh_addon_sdk::{Error, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Output;
use crate::manifest::Program;

/// How long a child has to exit when asked, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the report of an exit waits for the rest of the child's standard error, so that it can be shown too.
const STDERR_DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

/// Dropping it kills the whole group.
pub struct Child {
    group: Group,
    exit: watch::Receiver<Option<Exit>>,
}

#[derive(Clone, Default)]
pub struct Exit {
    pub code: Option<i32>,
    pub description: String,
}

struct Spawned {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
}

pub fn missing(program: &Program) -> Error {
    Error::new(format!("`{}` cannot be found: install it, or give its path", program.name()))
}

impl Child {
    /// Starts a program, with pipes to its standard input and output.
    pub fn piped(program: &Program, output: &Output) -> Result<(Self, ChildStdin, ChildStdout)> {
        let Spawned { child, stdin: Some(stdin), stdout: Some(stdout) } =
            Self::spawn(program, Stdio::piped(), None, output)?
        else {
            return Err(Error::new("it has no pipes"));
        };
        Ok((child, stdin, stdout))
    }

    /// Starts a program whose standard output is only logged. `scratch` is deleted if the node is killed.
    pub fn detached(program: &Program, scratch: &Path, output: &Output) -> Result<Self> {
        let Spawned { child, stdout, .. } = Self::spawn(program, Stdio::null(), Some(scratch), output)?;
        if let Some(stdout) = stdout {
            tokio::spawn(output.clone().follow(stdout));
        }
        Ok(child)
    }

    fn spawn(program: &Program, input: Stdio, scratch: Option<&Path>, output: &Output) -> Result<Spawned> {
        let name = program.name();
        let cannot_start = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound if !program.cwd.is_dir() => Error::new("its `cwd` is not a folder"),
            io::ErrorKind::NotFound => missing(program),
            _ => Error::new(format!("`{name}` cannot be started: {error}")),
        };
        let group = Group::new(scratch)?;
        let (exited, exit) = watch::channel(None);
        let mut command = clean_command(program.executable());
        command.arg0(&program.program);
        command.args(&program.args).envs(&program.env).current_dir(&program.cwd);
        command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = group.spawn(&mut command).map_err(cannot_start)?;
        let stderr_task = child.stderr.take().map(|pipe| tokio::spawn(output.clone().follow(pipe)));
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        tokio::spawn(async move {
            let status = child.wait().await;
            if let Some(stderr_task) = stderr_task {
                timeout(STDERR_DRAIN_TIMEOUT, stderr_task).await.ok();
            }
            let code = status.as_ref().ok().and_then(ExitStatus::code);
            exited.send_replace(Some(Exit { code, description: format!("`{name}` {}", describe(status)) }));
        });
        Ok(Spawned { child: Self { group, exit }, stdin, stdout })
    }

    /// Says how the program ended, once it has.
    pub fn exited(&self) -> impl Future<Output = String> + use<> {
        self.exit().map(|exit| exit.description)
    }

    pub fn exit(&self) -> impl Future<Output = Exit> + use<> {
        let mut exit = self.exit.clone();
        async move {
            match exit.wait_for(Option::is_some).await {
                Ok(exit) => exit.clone().unwrap_or_default(),
                Err(_) => Exit::default(),
            }
        }
    }

    /// Gives a program that has been asked to exit the time to do so, and then terminates it.
    pub async fn wait_or_terminate(&self) {
        timeout(EXIT_TIMEOUT, self.exited()).await.ok();
        self.terminate().await;
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = Pid::from_raw(self.group.id()) {
            kill_process_group(group, signal).ok();
        }
    }

    pub async fn terminate(&self) {
        self.signal(Signal::TERM);
        timeout(EXIT_TIMEOUT, self.exited()).await.ok();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn describe(status: io::Result<ExitStatus>) -> String {
    match status {
        Ok(status) => match status.code() {
            Some(code) => format!("exited with status {code}"),
            None => format!("was killed by signal {}", status.signal().unwrap_or_default()),
        },
        Err(error) => format!("cannot be waited for: {error}"),
    }
}
