//! Runs a real cluster under steady load through each fault of `docs/clusters.md`, and prints what held.
#![expect(clippy::unwrap_used, reason = "a failure here is a row that does not hold")]

mod addons;
mod cluster;
mod load;
mod network;
mod records;
mod rows;
mod table;
mod tally;
mod usage;
mod wait;

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;

use clap::Parser;
use futures_util::FutureExt;
use rows::Row;
use table::Table;

/// Runs a cluster under load through every fault, and exits with 1 if a guarantee does not hold.
#[derive(Parser)]
pub struct Options {
    /// Decides the random faults and the mix of calls
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Run only these rows
    #[arg(long, value_enum, value_delimiter = ',')]
    row: Vec<Row>,

    /// Short outages, 12 random faults, no cut-off, rollout or slow-link row, and times and memory that are shown but not judged
    #[arg(long)]
    short: bool,

    /// This process is the part of the cut-off row that runs in a fresh network namespace
    #[arg(long, hide = true)]
    in_namespace: bool,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let options = Options::parse();
    let mut table = Table::new(!options.short);
    for row in Row::chosen(&options) {
        eprintln!("running {row:?} with seed {}", options.seed);
        if AssertUnwindSafe(row.run(&options, &mut table)).catch_unwind().await.is_err() {
            table.check("runs to its end", "no: see the error above", false);
        }
    }
    println!("{}", if options.in_namespace { table.to_json() } else { table.to_string() });
    if table.holds() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
