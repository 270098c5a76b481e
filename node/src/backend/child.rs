//! A program that the node starts, with a clean environment and in a process group that cannot outlive the node.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use crate::manifest::Program;
use futures_util::FutureExt;
use hivemesh_addon_sdk::local::{Group, clean_command};
use hivemesh_addon_sdk::{Error, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Output;

/// How long a child has to exit when asked, and again after SIGTERM.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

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

pub fn missing(program: &Program) -> Error {
    Error::new(format!("`{}` cannot be found: install it, or give its path", program.name()))
}

impl Child {
    /// Starts a program that is spoken to on its standard input and output.
    pub fn piped(program: &Program, output: &Output) -> Result<(Self, ChildStdin, ChildStdout)> {
        let (child, input, printed) = Self::spawn(program, Stdio::piped(), None, output)?;
        let (input, printed) = input.zip(printed).ok_or_else(|| Error::new("it has no pipes"))?;
        Ok((child, input, printed))
    }

    /// Starts a program whose standard output is only logged. `scratch` is deleted if the node is killed.
    pub fn detached(program: &Program, scratch: &Path, output: &Output) -> Result<Self> {
        let (child, _, printed) = Self::spawn(program, Stdio::null(), Some(scratch), output)?;
        printed.map(|pipe| tokio::spawn(output.clone().follow(pipe)));
        Ok(child)
    }

    fn spawn(
        program: &Program,
        input: Stdio,
        scratch: Option<&Path>,
        output: &Output,
    ) -> Result<(Self, Option<ChildStdin>, Option<ChildStdout>)> {
        let name = program.name();
        let cannot_start = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound if !program.cwd.is_dir() => Error::new("its `cwd` is not a folder"),
            io::ErrorKind::NotFound => missing(program),
            _ => Error::new(format!("`{name}` cannot be started: {error}")),
        };
        let (group, (exited, exit)) = (Group::new(scratch)?, watch::channel(None));
        let mut command = clean_command(&program.program);
        command.args(&program.args).envs(&program.env).current_dir(&program.cwd);
        command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = group.spawn(&mut command).map_err(cannot_start)?;
        let errors = child.stderr.take().map(|pipe| tokio::spawn(output.clone().follow(pipe)));
        let (input, printed) = (child.stdin.take(), child.stdout.take());
        tokio::spawn(async move {
            let status = child.wait().await;
            // Its last words belong with the news of its exit.
            timeout(Duration::from_millis(100), crate::wait::when(errors)).await.ok();
            let code = status.as_ref().ok().and_then(ExitStatus::code);
            exited.send_replace(Some(Exit { code, description: format!("`{name}` {}", describe(status)) }));
        });
        Ok((Self { group, exit }, input, printed))
    }

    /// Says how the program ended, once it has.
    pub fn exited(&self) -> impl Future<Output = String> + use<> {
        self.exit().map(|exit| exit.description)
    }

    pub fn exit(&self) -> impl Future<Output = Exit> + use<> {
        let mut exit = self.exit.clone();
        async move { exit.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).unwrap_or_default() }
    }

    /// Gives a program that has been asked to exit the time to do so, and then terminates it.
    pub async fn wait_or_terminate(&self) {
        timeout(EXIT_TIMEOUT, self.exited()).await.ok();
        self.terminate().await;
    }

    fn signal(&self, signal: Signal) {
        Pid::from_raw(self.group.id()).map(|group| kill_process_group(group, signal));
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
    match status.map(|status| (status.code(), status.signal())) {
        Ok((Some(code), _)) => format!("exited with status {code}"),
        Ok((_, signal)) => format!("was killed by signal {}", signal.unwrap_or_default()),
        Err(error) => format!("cannot be waited for: {error}"),
    }
}
