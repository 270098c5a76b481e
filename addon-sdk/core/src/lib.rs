//! The types that addons and nodes share: ids, JSON text, calls, replies, definitions and the [`Addon`] trait.
//! An addon's author uses them through `hivemesh-addon-sdk`.
#![warn(missing_docs)]

mod addon;
mod call;
mod definitions;
mod error;
mod events;
mod identity;
mod json;
mod mesh;
mod questions;
#[doc(hidden)]
pub mod replay;
mod reply;
pub mod testing;
#[doc(hidden)]
pub mod typed;
pub mod uri_template;

pub use addon::{Addon, Health, Host, Notice, Panic, catch_panic};
pub use async_trait::async_trait;
pub use call::{Call, Client, ClientId, Method, TraceContext};
#[doc(hidden)]
pub use call::{Position, Routing};
pub use definitions::{Command, Definitions, Extension, SchemaExtension};
pub use error::{Delivery, Error, Result, code};
pub use events::{Event, EventFilter, Events, Level, Step, Steps};
pub use identity::{AddonId, Identity, InvalidId, Kind};
pub use json::{Json, Members, Object};
#[doc(hidden)]
pub use json::{guarded_bytes, write_string};
pub use mesh::{Gateway, Mesh, Reach};
pub use reply::{InputRequired, Reply};
pub use serde_json::{Value, json};
