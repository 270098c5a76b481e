//! Runs real processes for a test, each on a loopback address of its own, and ends them all when the test ends.

mod client;
mod etcd;
mod link;
mod manifests;
mod node;
mod process;
mod world;

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use client::Mcp;
pub use etcd::Etcd;
pub use link::{Link, LinkSettings};
pub use manifests::{Manifest, Probe};
pub use node::Node;
pub use process::{Output, Process, run};
pub use world::World;

/// The timeout of every wait. It is long, because tests assert outcomes, not speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A file of the checkout.
pub fn source(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).with_file_name("").join(path)
}

fn existing(path: PathBuf) -> PathBuf {
    assert!(path.exists(), "{} is missing: run the tests with `cargo xtask test`", path.display());
    path
}

/// A program that `cargo xtask test` has fetched, by its path under `target/tools`.
pub fn tool(path: &str) -> PathBuf {
    existing(source("target/tools").join(path))
}

/// A binary of this workspace, built with the same profile as the running one.
pub fn binary(name: &str) -> PathBuf {
    let mut folder = std::env::current_exe().unwrap().with_file_name("");
    if folder.ends_with("deps") {
        folder.pop();
    }
    existing(folder.join(name))
}

/// Repeats `check` until it is `Ok`, and fails with its last error if it never is.
pub async fn eventually<T, E: Debug>(what: &str, mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check().await {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "never happened: {what}\nlast seen: {last:?}"),
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// `Ok(seen)` if it passes `test`, and `Err(seen)` if not, for [`eventually`].
pub fn such_that<T>(seen: T, test: impl FnOnce(&T) -> bool) -> Result<T, T> {
    if test(&seen) { Ok(seen) } else { Err(seen) }
}
