//! `cargo xtask bench`: fetches the programs to compare with, builds for release, and runs the benchmark.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, cargo};
use crate::tools;

pub fn run(flags: &[String]) -> Result<()> {
    tools::ensure_installed("debian", tools::DEBIAN, tools::debian)?;
    tools::ensure_installed("nginx", &["nginx"], tools::debian)?;
    tools::ensure_installed("mcp-proxy", &["mcp-proxy@0.6.0"], install)?;
    shell::run(&mut cargo("build --locked --release --workspace --exclude xtask --bins"))?;
    shell::run(Command::new("taskset").args(["-c", "1", "target/release/bench"]).args(flags))
}

fn install(destination: &Path, crates: &[&str]) -> Result<()> {
    shell::run(cargo("install --locked --root").arg(destination).args(crates))
}
