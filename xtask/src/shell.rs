//! Running other programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The checkout.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

/// Runs a command to its end, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
    let shown = format!("{} {}", command.get_program().display(), words.join(" "));
    eprintln!("$ {shown}");
    let status = command
        .status()
        .with_context(|| format!("cannot start {}; is it installed?", command.get_program().display()))?;
    ensure!(status.success(), "`{shown}` failed: {status}");
    Ok(())
}

/// A cargo command, from words that are separated by spaces.
pub fn cargo(words: &str) -> Command {
    let mut command = Command::new("cargo");
    // Build scripts watch these, so those that `cargo run` gave this program would cause rebuilds.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command.args(words.split(' '));
    command
}
