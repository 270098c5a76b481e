//! An installed program, run with no shell and with bounded output.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, PathBuf};
use std::process::{ExitStatus, Stdio};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::{Group, Root, UntilExit, clean_command};
use crate::{Error, Result};

/// The most bytes that a program may print.
pub const MAX_OUTPUT: usize = 64 << 20;
const TAIL_BYTES: usize = 2048;

/// A program that was found, with its first arguments. The default one cannot be started.
#[derive(Clone, Debug, Default)]
pub struct Program {
    name: String,
    path: PathBuf,
    arguments: Vec<String>,
    folder: PathBuf,
}

impl Program {
    /// Finds the first word of `command`, a path or a name in `PATH`. It will run in `root`.
    ///
    /// Call it in `initialize`: if the program is missing, the addon is then down, and its error includes `advice`.
    pub fn find(command: &[String], root: &Root, advice: &str) -> Result<Self> {
        let (name, arguments) = command.split_first().ok_or_else(|| Error::new("its `command` is empty"))?;
        let candidates = if name.contains('/') {
            vec![path::absolute(name)?]
        } else {
            // A relative folder in PATH would let the files that are worked on supply the program.
            env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .filter(|folder| folder.is_absolute())
                .map(|folder| folder.join(name))
                .collect()
        };
        let is_executable = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
        };
        let path = candidates
            .into_iter()
            .find(is_executable)
            .ok_or_else(|| Error::new(format!("`{name}` cannot be found: {advice}")))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, path, arguments: arguments.to_vec(), folder: root.path().to_owned() })
    }

    /// A [`clean_command`] to add arguments to. It has no input, and its output is piped.
    pub fn command(&self) -> Command {
        let mut command = clean_command(&self.path);
        command.args(&self.arguments).current_dir(&self.folder);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts a [`command`](Self::command) that runs for as long as the group is kept.
    pub fn start(&self, command: &mut Command) -> Result<(Group, Child)> {
        let group = Group::new(None)?;
        let child = group
            .spawn(command)
            .map_err(|error| Error::new(format!("`{}` cannot be started: {error}", self.name)))?;
        Ok((group, child))
    }

    /// Runs a [`command`](Self::command) to its end. It and all that it has started are killed when it exits,
    /// when it prints more than [`MAX_OUTPUT`], or when the future is dropped, as it is for a cancelled call.
    pub async fn run(&self, command: &mut Command) -> Result<Finished> {
        let (group, mut child) = self.start(command)?;
        let (Some(stdout_pipe), Some(stderr_pipe)) = (child.stdout.take(), child.stderr.take()) else {
            return Err(Error::new("it has no pipes"));
        };
        let status = async move {
            let status = child.wait().await;
            drop(group);
            status.map_err(Error::from)
        };
        let status = status.shared();
        let stdout_pipe = UntilExit::new(stdout_pipe, status.clone());
        let stderr_pipe = UntilExit::new(stderr_pipe, status.clone());
        let stdout = async {
            let mut all = Vec::new();
            if stdout_pipe.take(MAX_OUTPUT as u64 + 1).read_to_end(&mut all).await? > MAX_OUTPUT {
                let limit = MAX_OUTPUT >> 20;
                return Err(Error::new(format!("`{}` printed more than {limit} MiB", self.name)));
            }
            Ok(all)
        };
        let (stdout, stderr, status) =
            tokio::try_join!(stdout, async { Ok(read_tail(stderr_pipe).await) }, status)?;
        Ok(Finished { name: self.name.clone(), status, stdout, stderr })
    }
}

/// Reads a pipe to its end, and returns the last 2 KiB as text.
pub async fn read_tail(mut pipe: impl AsyncRead + Unpin) -> String {
    let mut kept = Vec::with_capacity(8 * TAIL_BYTES);
    while pipe.read_buf(&mut kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(TAIL_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}

/// A program that has ended.
#[derive(Debug)]
pub struct Finished {
    name: String,
    /// How it ended.
    pub status: ExitStatus,
    /// All of its standard output.
    pub stdout: Vec<u8>,
    /// The last 2 KiB of its standard error.
    pub stderr: String,
}

impl Finished {
    /// Its standard output if it exited with one of `codes`, or else an error with the end of its standard error.
    pub fn accept(self, codes: &[i32]) -> Result<Vec<u8>> {
        match self.status.code() {
            Some(code) if codes.contains(&code) => Ok(self.stdout),
            _ => Err(Error::new(format!("`{}` failed ({}): {}", self.name, self.status, self.stderr))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn sh(script: &str) -> Result<Finished> {
        let sh = Program::find(&["sh".to_owned(), "-c".to_owned()], &Root::open(".")?, "")?;
        sh.run(sh.command().arg(script)).await
    }

    #[tokio::test]
    async fn a_program_sees_none_of_its_owners_other_variables() {
        assert!(env::var_os("CARGO_MANIFEST_DIR").is_some());
        let printed = String::from_utf8(sh("env").await.unwrap().stdout).unwrap();
        assert!(printed.contains("PATH=") && !printed.contains("CARGO_MANIFEST_DIR"), "{printed}");
    }

    #[tokio::test]
    async fn endless_output_is_refused_and_a_long_complaint_is_cut_to_its_end() {
        assert_eq!(sh("cat /dev/zero").await.unwrap_err().message, "`sh` printed more than 64 MiB");
        let why = sh("seq 100000 >&2; exit 3").await.unwrap().accept(&[0]).unwrap_err().message;
        assert!(why.contains("status: 3") && why.ends_with("\n100000") && why.len() < 2100, "{why}");
    }

    #[tokio::test]
    async fn a_daemon_that_keeps_the_output_open_does_not_hold_up_the_result() {
        // The daemon says when it has left the group, and runs until its output is closed.
        let script = "trap 'echo done; exit' USR1; setsid sh -c \"kill -USR1 $$; while echo >&2; do sleep 0.1; done\" & wait";
        let finished = tokio::time::timeout(std::time::Duration::from_secs(60), sh(script));
        assert_eq!(finished.await.unwrap().unwrap().stdout, b"done\n");
    }

    #[tokio::test]
    async fn what_a_program_leaves_running_does_not_hold_up_its_result() {
        let finished = tokio::time::timeout(std::time::Duration::from_secs(60), sh("sleep 600 & echo done"));
        assert_eq!(finished.await.unwrap().unwrap().stdout, b"done\n");
    }
}
