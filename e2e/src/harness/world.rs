//! One test's scratch folder, its addresses, and the commands that run in it.

use std::ffi::OsStr;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use tempfile::TempDir;

use super::{Manifest, Output, Process, binary, eventually, run, such_that};

pub struct World(TempDir, Option<[u8; 3]>);

impl Default for World {
    fn default() -> Self {
        Self(tempfile::Builder::new().prefix("hivemesh-test-").tempdir().unwrap(), None)
    }
}

impl World {
    /// A world whose addresses start with `subnet`, for use in a network namespace of its own.
    pub fn in_subnet(subnet: [u8; 3]) -> Self {
        Self(Self::default().0, Some(subnet))
    }

    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(inside)
    }

    /// A loopback address that no other test has, so fixed ports never clash and a restart gets its own back.
    pub fn address(&self) -> Ipv4Addr {
        static TAKEN: AtomicU16 = AtomicU16::new(0);
        let number = TAKEN.fetch_add(1, Relaxed);
        let (process, start) = (std::process::id(), (std::process::id() / 250 % 25 * 10) as u16);
        let [a, b, c] = self.1.unwrap_or([127, (process % 250 + 1) as u8, (start + number / 250) as u8]);
        Ipv4Addr::new(a, b, c, (number % 250 + 1) as u8)
    }

    /// Writes a file whole, so that nothing sees half of it.
    pub fn write(&self, inside: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let (path, draft) = (self.path(inside), self.path(format!(".draft-{}", fastrand::u64(..))));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).and_then(|()| fs::rename(draft, &path)).unwrap();
        path
    }

    /// Puts a manifest in the folder of the node with this name.
    pub fn give(&self, node: &str, manifest: impl Into<Manifest>) -> PathBuf {
        let manifest = manifest.into();
        self.write(format!("{node}/{}.toml", manifest.id), manifest.to_toml(self))
    }

    /// The lines that probes have written so far.
    pub fn journal(&self) -> Vec<String> {
        fs::read_to_string(self.path("journal")).unwrap_or_default().lines().map(String::from).collect()
    }

    /// Waits for a line in the journal.
    pub async fn notes(&self, line: &str) {
        eventually(line, async || such_that(self.journal(), |all| all.iter().any(|it| it == line))).await;
    }

    /// A command that has this folder as its home, and none of the user's settings.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path()).env_clear();
        command.env("HOME", self.0.path()).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command
    }

    /// Runs the real `hivemesh` binary to its end.
    pub async fn hivemesh(&self, arguments: &[&str]) -> Output {
        run(self.command(binary("hivemesh"), arguments), "").await
    }

    pub fn start(&self, name: &str, command: Command) -> Process {
        Process::start(command, self.path(format!("{name}.log")))
    }
}
