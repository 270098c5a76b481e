//! The project's own commands: `cargo xtask COMMAND`.

mod shell;
mod test;
mod tools;

use anyhow::{Result, bail};

const USAGE: &str = "usage: cargo xtask COMMAND
  test [FILTER]   fetch the test tools, then check format and lints and run every test; or only the matching tests";

fn main() -> Result<()> {
    std::env::set_current_dir(shell::root())?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        Some(("test", rest)) => test::run(rest),
        _ => bail!(USAGE),
    }
}
