//! A `--stdio` node has no port, so it serves the HTTP API on a socket that only its user can reach.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tokio::net::UnixListener;

use crate::private;

/// The file goes when this is dropped.
pub struct ControlSocket {
    pub listener: UnixListener,
    path: PathBuf,
}

/// Clients start their servers with few variables, so this path depends on none. A socket's path must be short.
fn folder() -> Result<PathBuf> {
    let user = rustix::process::getuid().as_raw();
    let home = hivemesh_registry::Digest::of(
        std::env::home_dir().unwrap_or_default().as_os_str().as_encoded_bytes(),
    );
    let folder = PathBuf::from(format!("/tmp/hivemesh-{user}-{home:.8}"));
    private::create_folder(&folder)?;
    let found = fs::symlink_metadata(&folder)?;
    ensure!(
        found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0,
        "{} is open to other users",
        folder.display()
    );
    Ok(folder)
}

impl ControlSocket {
    pub fn bind() -> Result<Self> {
        let path = folder()?.join(format!("{}-{:04x}.sock", std::process::id(), fastrand::u16(..)));
        Ok(Self { listener: UnixListener::bind(&path)?, path })
    }

    /// The sockets of this user's running nodes, newest first. Those of killed nodes are cleared away.
    pub fn running() -> Vec<PathBuf> {
        let entries = folder().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_cached_key(|entry| {
            let modified = entry.metadata().and_then(|metadata| metadata.modified()).ok();
            (modified, entry.path())
        });
        let mut running = Vec::new();
        for entry in entries.iter().rev() {
            let path = entry.path();
            match UnixStream::connect(&path) {
                Ok(_) => running.push(path),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    fs::remove_file(&path).ok();
                }
                Err(_) => {}
            }
        }
        running
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
