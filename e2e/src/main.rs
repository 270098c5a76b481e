//! One binary for every test program, so that only one has to be linked.
//!
//! `fixture addon NS` serves the fixture whose `init-ns` is NS over gRPC. With any other arguments, it is
//! `hivemesh` with the fixtures linked in.

use std::process::ExitCode;

use hivemesh_e2e::fixtures;
use hivemesh_toolbox as _;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["addon", "bulk"] => hivemesh_addon_sdk::serve(fixtures::bulk::Bulk::default),
        ["addon", "conformance"] => hivemesh_addon_sdk::serve(fixtures::conformance::Conformance::default),
        ["addon", "composer"] => hivemesh_addon_sdk::serve(fixtures::composer::Composer::default),
        ["addon", "faulty"] => hivemesh_addon_sdk::serve(fixtures::faulty::Faulty::default),
        ["addon", "probe"] => hivemesh_addon_sdk::serve(fixtures::probe::Probe::default),
        _ => hivemesh::main(),
    }
}
