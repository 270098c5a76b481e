//! The command line.

mod call;
mod change;
mod check;
mod client;
mod config;
mod credentials;
mod dev;
mod exit_code;
mod graph;
mod list_size;
mod new;
mod print;
mod progress;
mod schema;
mod status;
mod table;
mod tools;
mod verify;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};

use self::client::{Connection, Unreachable};
use crate::discovery::ThisNode;
use crate::serve;

/// A distributed addon mesh for the Model Context Protocol
#[derive(Parser)]
#[command(name = "hivemesh", version)]
enum Command {
    /// Run a node that hosts the addons in PATHs
    Serve(Box<serve::Settings>),
    /// Validate manifests without starting anything, and print their load order
    Check(check::Check),
    /// Show every addon's state, and the nodes
    Status(status::Show),
    /// List the tools, each with its owner and the addons that it overrides
    Tools(Connection),
    /// Draw the dependencies between addons
    Graph(graph::Graph),
    /// Explain an addon's or a tool's state, down to the root cause
    Why(why::Why),
    /// Call a tool
    Call(call::Call),
    /// Make an addon the latest write, so that it overrides all but its dependents
    Promote(change::Promote),
    /// Forget an addon that no live node offers
    Remove(change::Remove),
    /// Write a new addon project
    New(new::New),
    /// Serve an addon, start it afresh on each save, and offer a prompt for its tools
    Dev(Box<serve::Settings>),
    /// Test an addon against the contract
    Verify(verify::Verify),
    /// Print a script that has your shell complete commands and flags
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of manifests or of the node's config
    Schema(schema::Schema),
    /// Make the certificates for mutual TLS on the mesh
    Certs(credentials::Certs),
    /// Make an API key, and print its entry for the access file
    Key(credentials::Key),
}

impl Command {
    async fn run(self) -> Result<ExitCode> {
        if let Self::Serve(settings) | Self::Dev(settings) = &self {
            let node = ThisNode { listen: settings.listen };
            node.install(&settings.paths)?;
        }
        match self {
            Self::Check(check) => return check.run().await,
            Self::Status(show) => return show.run().await,
            Self::Call(call) => return call.run().await,
            Self::Verify(verify) => return verify.run().await,
            Self::Certs(certs) => certs.run()?,
            Self::Key(key) => key.run()?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "hivemesh", &mut script);
                print::raw(String::from_utf8_lossy(&script));
            }
            Self::New(new) => new.run()?,
            Self::Dev(settings) => dev::run(*settings).await?,
            Self::Schema(schema) => schema.run(),
            Self::Serve(settings) => serve::run(*settings).await?,
            Self::Tools(connection) => tools::run(&connection).await?,
            Self::Graph(graph) => graph.run().await?,
            Self::Why(why) => why.run().await?,
            Self::Promote(promote) => promote.run().await?,
            Self::Remove(remove) => remove.run().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the command in the process's arguments.
///
/// It exits with 1 for a failure, 2 for a mistake in the command, 3 if no node answers, and 4 if addons that it
/// waited for are not ready.
pub fn main() -> ExitCode {
    let outcome = config::arguments().and_then(|matches| {
        let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let system = actix::System::new();
        let outcome = system.block_on(command.run());
        // Dropping it would wait for a read of standard input, or for an addon that blocks.
        std::mem::forget(system);
        outcome
    });
    outcome.unwrap_or_else(|error| {
        print::error(&error);
        ExitCode::from(if error.is::<Unreachable>() { exit_code::UNREACHABLE } else { exit_code::FAILURE })
    })
}
