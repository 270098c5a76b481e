//! The `hivemesh` binary: a node with the ready-made addons linked in.

use hivemesh_clj_kondo as _;
use hivemesh_emacs as _;
use hivemesh_lsp as _;
use hivemesh_scc as _;
use hivemesh_toolbox as _;

fn main() -> std::process::ExitCode {
    hivemesh::main()
}
