//! The project's own commands: `cargo xtask COMMAND`.

mod bench;
mod browser;
mod editors;
mod shell;
mod test;
mod tools;

use std::process::Command;

use anyhow::{Result, bail};

const USAGE: &str = "usage: cargo xtask COMMAND
  test [FILTER]   fetch the test tools, then check format and lints and run every test; or only the matching tests
  bench [PART]    measure hivemesh beside nginx, mcp-proxy and rmcp
  conformance     run the official MCP conformance suite, which `test` does too
  chaos [FLAGS]   run a cluster under load through every fault, and print a table";

fn main() -> Result<()> {
    std::env::set_current_dir(shell::root())?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        Some(("test", rest)) => test::run(rest),
        Some(("bench", flags)) => bench::run(flags),
        Some(("conformance", [])) => {
            test::run(&["protocol::conformance".to_owned(), "--nocapture".to_owned()])
        }
        Some(("chaos", flags)) => {
            test::build().and_then(|()| shell::run(Command::new("target/debug/chaos").args(flags)))
        }
        _ => bail!(USAGE),
    }
}
