//! The `hivemesh` binary: a node with the ready-made addons linked in.

use hivemesh_toolbox as _;

fn main() -> std::process::ExitCode {
    hivemesh::main()
}
