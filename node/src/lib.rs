//! A hivemesh node. To build one with your own addons linked in, name their crates and call [`main`]:
//!
//! ```no_run
//! use hivemesh_toolbox as _;
//!
//! fn main() -> std::process::ExitCode {
//!     hivemesh::main()
//! }
//! ```
//!
//! `docs/architecture.md` follows a start-up and a call through the modules.

mod access;
mod admin;
mod backend;
mod builtin;
mod catalog;
mod cli;
mod cluster;
mod coordinator;
mod dashboard;
mod discovery;
mod front;
mod host;
mod json_scan;
mod limits;
mod manifest;
mod mcp;
mod memory;
mod net;
mod open_writers;
mod pattern;
mod plan;
mod private;
mod reporting;
mod router;
mod schema;
mod serve;
mod telemetry;
mod text_file;
mod wait;
mod workers;

pub use cli::main;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

/// For a test that cannot use `#[tokio::test(start_paused = true)]`.
#[cfg(test)]
fn paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
}
