//! `cargo xtask test`: everything that a change must pass.

use std::process::Command;

use anyhow::Result;

use crate::shell::{self, cargo};
use crate::{deploy, imports, licenses, tools};

pub fn run(filter: &[String]) -> Result<()> {
    build()?;
    if filter.is_empty() {
        lint()?;
    }
    // The end-to-end tests mostly wait for other processes, so more of them run than there are cores.
    shell::run(cargo("test --locked --workspace -- --test-threads 4 --skip").arg(deploy::TESTS).args(filter))
}

/// All that the tests run: the tools, and the binaries that `cargo test` alone would not build for them.
pub fn build() -> Result<()> {
    tools::fetch()?;
    shell::run(&mut cargo("build --locked --workspace --all-targets"))
}

fn lint() -> Result<()> {
    shell::run(&mut cargo("fmt --all --check"))?;
    shell::run(&mut cargo("clippy --locked --workspace --all-targets -- --deny warnings"))?;
    licenses::check()?;
    imports::check()?;
    let ruff = || Command::new(tools::folder().join("python/bin/ruff"));
    shell::run(ruff().args(["check", "--no-cache", "."]))?;
    let mut mypy = Command::new(tools::folder().join("python/bin/mypy"));
    shell::run(mypy.args([
        "--strict",
        "--cache-dir=target/mypy",
        "--exclude=test_",
        "addon-sdk/templates/python",
    ]))?;
    shell::run(ruff().args(["format", "--no-cache", "--check", "."]))
}
