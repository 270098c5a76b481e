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

mod addon;
mod call;
mod definitions;
mod error;
mod events;
pub mod grpc;
mod identity;
mod json;
mod linked;
pub mod local;
pub mod manifest;
mod mesh;
mod questions;
#[doc(hidden)]
pub mod replay;
mod reply;
pub mod testing;
#[doc(hidden)]
pub mod typed;
pub mod uri_template;

pub use addon::{Addon, Health, Host, Notice, unwound};
pub use async_trait::async_trait;
pub use call::{Call, Client, ClientId, Method, Position, TraceContext};
pub use definitions::{Command, Definitions, Extension, SchemaExtension};
pub use error::{Delivery, Error, Result, code};
pub use events::{Event, EventFilter, Events, Level, Step, Steps};
pub use grpc::serve;
pub use hivemesh_addon_macros::addon;
pub use identity::{AddonId, Identity, InvalidId, Kind};
#[doc(hidden)]
pub use inventory;
#[doc(hidden)]
pub use json::guarded_bytes;
pub use json::{Json, Members, Object};
pub use linked::Constructor;
pub use manifest::Manifest;
pub use mesh::{Gateway, Mesh, Reach};
pub use reply::{InputRequired, Reply};
pub use serde_json::{Value, json};
