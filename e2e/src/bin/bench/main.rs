//! `cargo xtask bench`: hivemesh beside nginx, `mcp-proxy` and a bare rmcp server, in one run.
//!
//! The program that is measured runs on core 0. This one, with the load and the upstream servers, runs on core 1.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed run")]

mod calls;
mod features;
mod load;
mod mesh;
mod meter;
mod report;
mod servers;
mod testbed;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Flags {
    /// Only these parts [default: all]
    parts: Vec<Part>,

    /// Seconds in each of the three runs that a figure is the median of
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The call paths, against the other programs
    Calls,
    /// 1,000 and 10,000 addons
    Mesh,
    /// Every other feature, small and large
    Features,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[1..] {
        ["upstream", "stdio", tools] => return servers::upstream_on_stdio(tools.parse().unwrap()),
        ["upstream", address, tools] => {
            return servers::upstream_on_http(address, tools.parse().unwrap()).await;
        }
        ["rmcp", address] => return servers::rmcp(address).await,
        _ => {}
    }
    let flags = Flags::parse();
    let hard_limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: hard_limit, maximum: hard_limit },
    )
    .unwrap();
    let testbed = || testbed::Testbed::new(std::time::Duration::from_secs_f64(flags.seconds));
    let wants = |part| flags.parts.is_empty() || flags.parts.contains(&part);
    if wants(Part::Calls) {
        calls::run(&testbed()).await;
    }
    if wants(Part::Mesh) {
        mesh::run(testbed().run_length).await;
    }
    if wants(Part::Features) {
        features::run(&testbed()).await;
    }
}
