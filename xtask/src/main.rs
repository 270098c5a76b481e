//! The project's own commands: `cargo xtask COMMAND`.

mod bench;
mod browser;
mod cluster;
mod deploy;
mod dist;
mod editors;
mod imports;
mod licenses;
mod shell;
mod test;
mod tools;

use std::process::Command;

use anyhow::{Result, bail};

const USAGE: &str = "usage: cargo xtask COMMAND
  test [FILTER]   fetch the test tools, then check format and lints and run every test; or only the matching tests
  bench [PART]    measure hivemesh beside nginx, mcp-proxy and rmcp
  deploy-check    run real nodes from the Helm chart and the Compose file; it needs micromamba
  licenses        check the licences of dependencies, which `test` does too
  imports         check that the node's modules import each other one way, which `test` does too
  cluster         run the Compose file's cluster as local processes, until Ctrl-C
  dist [BINARY]   write a release archive to target/dist, from a release build or the given binary
  conformance     run the official MCP conformance suite, which `test` does too
  chaos [FLAGS]   run a cluster under load through every fault, and print a table";

fn main() -> Result<()> {
    std::env::set_current_dir(shell::root())?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        Some(("test", rest)) => test::run(rest),
        Some(("bench", flags)) => bench::run(flags),
        Some(("deploy-check", [])) => deploy::check(),
        Some(("licenses", [])) => licenses::check(),
        Some(("imports", [])) => imports::check(),
        Some(("cluster", [])) => cluster::run(),
        Some(("dist", [])) => dist::run(),
        Some(("dist", [binary])) => dist::pack(binary),
        Some(("conformance", [])) => {
            test::run(&["protocol::conformance".to_owned(), "--nocapture".to_owned()])
        }
        Some(("chaos", flags)) => {
            test::build()?;
            shell::run(Command::new("target/debug/chaos").args(flags))
        }
        _ => bail!(USAGE),
    }
}
