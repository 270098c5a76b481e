//! `cargo xtask dist`: the release archive.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::licenses;
use crate::shell::{self, cargo};

/// As git's pathspecs, so that no stray file of the checkout is shipped.
const CONTENTS: &str =
    "README.md CHANGELOG.md LICENSE-MIT docs deploy schemas addons/*/addon.toml addons/*/README.md";

pub fn run() -> Result<()> {
    shell::run(&mut cargo("build --locked --release"))?;
    pack("target/release/hivemesh")
}

pub fn pack(binary: &str) -> Result<()> {
    licenses::check()?;
    let name = format!("hivemesh-{}-{ARCH}-{OS}", node_version()?);
    let folder = Path::new("target/dist").join(&name);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    fs::copy(binary, folder.join("hivemesh")).with_context(|| format!("cannot copy {binary}"))?;
    fs::write(folder.join("LICENSE-THIRD-PARTY"), licenses::notices()?)?;
    let prefix = format!("--prefix={}/", folder.display());
    let listed = Command::new("git").arg("ls-files").args(CONTENTS.split(' ')).output()?;
    ensure!(listed.status.success(), "dist needs a git checkout");
    shell::run(
        Command::new("git").args(["checkout-index", &prefix]).args(str::from_utf8(&listed.stdout)?.lines()),
    )?;
    let archive = format!("target/dist/{name}.tar.gz");
    let flags = ["--owner=0", "--group=0", "--sort=name", "--directory=target/dist", "-czf"];
    shell::run(Command::new("tar").args(flags).args([&archive, &name]))?;
    println!("{archive}");
    Ok(fs::remove_dir_all(folder)?)
}

/// The node's crate has a version of its own, apart from the workspace's.
fn node_version() -> Result<String> {
    let output = cargo("pkgid --locked --package hivemesh").output()?;
    ensure!(output.status.success(), "`cargo pkgid` failed");
    let (_, version) =
        str::from_utf8(&output.stdout)?.rsplit_once('@').context("`cargo pkgid` gave no version")?;
    Ok(version.trim().to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_archive_has_the_version_of_the_node() {
        let line = format!("\nversion = \"{}\"\n", super::node_version().unwrap());
        assert!(include_str!("../../node/Cargo.toml").contains(&line), "{line}");
    }
}
