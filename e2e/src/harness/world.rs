//! One test's scratch folder, its addresses, and the commands that run in it.

use std::ffi::OsStr;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use tempfile::TempDir;

use super::{Manifest, Output, Process, binary, eventually, run, such_that};

pub struct World {
    folder: TempDir,
    subnet: Option<[u8; 3]>,
}

impl Default for World {
    fn default() -> Self {
        Self { folder: tempfile::Builder::new().prefix("hivemesh-test-").tempdir().unwrap(), subnet: None }
    }
}

impl World {
    /// A world whose addresses start with `subnet`, for use in a network namespace of its own.
    pub fn in_subnet(subnet: [u8; 3]) -> Self {
        Self { subnet: Some(subnet), ..Self::default() }
    }

    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(inside)
    }

    /// A loopback address that no other test has, so fixed ports never clash and a restart gets its own back.
    pub fn address(&self) -> Ipv4Addr {
        static TAKEN: AtomicU16 = AtomicU16::new(0);
        let number = TAKEN.fetch_add(1, Relaxed);
        // The process id picks the second byte and a range of the third, so that test processes do not collide.
        let process = std::process::id();
        let start = (process / 250 % 25 * 10) as u16;
        let [a, b, c] = self.subnet.unwrap_or([127, (process % 250 + 1) as u8, (start + number / 250) as u8]);
        Ipv4Addr::new(a, b, c, (number % 250 + 1) as u8)
    }

    /// Writes a file atomically.
    pub fn write(&self, inside: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(inside);
        let draft = self.path(format!(".draft-{}", fastrand::u64(..)));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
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
        eventually(line, async || such_that(self.journal(), |all| all.iter().any(|entry| entry == line)))
            .await;
    }

    /// A command that has this folder as its home, and none of the user's settings.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.folder.path()).env_clear();
        command.env("HOME", self.folder.path()).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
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
