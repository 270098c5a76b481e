//! For addons that work on their own machine: a [`Program`] to run, on files that a [`Root`] holds.
//!
//! ```
//! use hivemesh_addon_sdk::local::{Program, Root};
//!
//! # #[tokio::main] async fn main() -> hivemesh_addon_sdk::Result<()> {
//! let root = Root::open("src")?;
//! let head = Program::find(&["head".to_owned()], &root, "install coreutils")?;
//! let printed = head.run(head.command().arg("-c3").arg(root.file("lib.rs")?)).await?.accept(&[0])?;
//! assert_eq!(printed, b"//!");
//! assert!(root.file("../Cargo.toml").is_err());
//! # Ok(()) }
//! ```

mod group;
mod pipe;
mod program;
mod root;

pub use group::{Group, clean_command};
pub use pipe::UntilExit;
pub use program::{Finished, MAX_OUTPUT, Program, read_tail};
pub use root::Root;
