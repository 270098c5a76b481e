//! A program that the node starts, with a clean environment and in a process group that cannot outlive the node.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{env, io};

use hivemesh_addon_sdk::manifest::Program;
use hivemesh_addon_sdk::{Error, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{self, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Output;

/// The variables that a child inherits, beside those of the locale. Proxy variables count in either case.
const INHERITED: &[&str] = &[
    "PATH",
    "HOME",
    "LANG",
    "LANGUAGE",
    "TZ",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
];

/// Leads the group. Its input is a pipe from the node, which closes however the node ends, even by SIGKILL.
/// A parent-death signal would reach only the child itself, not what that has started.
const GUARDIAN: &str = r#"trap '' HUP INT TERM; read _; [ -z "$1" ] || rm -rf -- "$1"; kill -s KILL 0"#;

/// How long a child has to exit when asked, and again after SIGTERM.
const PATIENCE: Duration = Duration::from_secs(2);

/// Dropping it kills the whole group.
pub struct Child {
    group: Pid,
    /// The group's id cannot be reused while the guardian is not reaped.
    _guardian: process::Child,
    exit: watch::Receiver<Option<String>>,
}

pub fn name(program: &Program) -> String {
    program.program.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn exists(program: &Program) -> bool {
    let path = program.env.get("PATH").map(Into::into).or_else(|| env::var_os("PATH")).unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(&program.program).is_file())
}

impl Child {
    /// Starts a program that is spoken to on its standard input and output.
    pub fn piped(program: &Program, output: &Output) -> Result<(Self, ChildStdin, ChildStdout)> {
        let (child, input, printed) = Self::spawn(program, Stdio::piped(), Path::new(""), output)?;
        let (input, printed) = input.zip(printed).ok_or_else(|| Error::new("it has no pipes"))?;
        Ok((child, input, printed))
    }

    /// Starts a program whose standard output is only logged. `scratch` is deleted if the node is killed.
    pub fn detached(program: &Program, scratch: &Path, output: &Output) -> Result<Self> {
        let (child, _, printed) = Self::spawn(program, Stdio::null(), scratch, output)?;
        printed.map(|pipe| tokio::spawn(output.clone().follow(pipe)));
        Ok(child)
    }

    fn spawn(
        program: &Program,
        input: Stdio,
        scratch: &Path,
        output: &Output,
    ) -> Result<(Self, Option<ChildStdin>, Option<ChildStdout>)> {
        let name = name(program);
        let cannot_start = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound if !program.cwd.is_dir() => Error::new("its `cwd` is not a folder"),
            io::ErrorKind::NotFound => {
                Error::new(format!("`{name}` cannot be found: install it, or give its path"))
            }
            _ => Error::new(format!("`{name}` cannot be started: {error}")),
        };
        let mut guardian = command("/bin/sh");
        guardian.args(["-c", GUARDIAN, "hivemesh-guardian"]).arg(scratch).process_group(0);
        let guardian = guardian.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let group = guardian
            .id()
            .and_then(|id| Pid::from_raw(id as i32))
            .ok_or_else(|| Error::new("`sh` has exited"))?;
        let (exited, exit) = watch::channel(None);
        let this = Self { group, _guardian: guardian, exit };

        let mut child = command(&program.program);
        child
            .args(&program.args)
            .envs(&program.env)
            .current_dir(&program.cwd)
            .process_group(group.as_raw_pid());
        let mut child =
            child.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(cannot_start)?;
        let errors = child.stderr.take().map(|pipe| tokio::spawn(output.clone().follow(pipe)));
        let (input, printed) = (child.stdin.take(), child.stdout.take());
        tokio::spawn(async move {
            let status = child.wait().await;
            // Its last words belong with the news of its exit.
            timeout(Duration::from_millis(100), crate::wait::when(errors)).await.ok();
            exited.send_replace(Some(format!("`{name}` {}", describe(status))));
        });
        Ok((this, input, printed))
    }

    /// Says how the program ended, once it has.
    pub fn exited(&self) -> impl Future<Output = String> + use<> {
        let mut exit = self.exit.clone();
        async move { exit.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).unwrap_or_default() }
    }

    /// Gives a program that has been asked to exit the time to do so, and then terminates it.
    pub async fn wait_or_terminate(&self) {
        timeout(PATIENCE, self.exited()).await.ok();
        self.terminate().await;
    }

    pub async fn terminate(&self) {
        kill_process_group(self.group, Signal::TERM).ok();
        timeout(PATIENCE, self.exited()).await.ok();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        kill_process_group(self.group, Signal::KILL).ok();
    }
}

fn command(program: impl AsRef<Path>) -> Command {
    let is_inherited =
        |name: &str| name.starts_with("LC_") || INHERITED.iter().any(|it| it.eq_ignore_ascii_case(name));
    let mut command = Command::new(program.as_ref());
    command.env_clear().envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)));
    command
}

fn describe(status: io::Result<ExitStatus>) -> String {
    match status.map(|status| (status.code(), status.signal())) {
        Ok((Some(code), _)) => format!("exited with status {code}"),
        Ok((_, signal)) => format!("was killed by signal {}", signal.unwrap_or_default()),
        Err(error) => format!("cannot be waited for: {error}"),
    }
}
