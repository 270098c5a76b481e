//! All that an addon's author needs. A tool is a typed async function with a doc comment:
//!
//! ```no_run
#![doc = include_str!("../examples/words.rs")]
//! ```
//!
//! | To | See |
//! |---|---|
//! | Publish tools, commands, prompts, resources and functions | [`addon`], or implement [`Addon`] yourself |
//! | Report progress, log, or ask the client something | [`Call`] |
//! | Use other addons | [`Call::shadowed`], [`Call::tool`] and [`Mesh`] |
//! | Run a program on the files of a folder | [`local`] |
//! | Run as a process, or inside a node | [`serve`] and [`link!`] |
//! | Test with no node and no network | [`testing`] |
#![warn(missing_docs)]

#[doc(hidden)]
pub mod followed;
pub mod grpc;
mod linked;
pub mod local;
pub mod testing;

pub use grpc::serve;
pub use hivemesh_addon_core::*;
pub use hivemesh_addon_macros::addon;
#[doc(hidden)]
pub use inventory;
pub use linked::Constructor;
