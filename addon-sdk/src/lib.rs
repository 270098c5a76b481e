//! All that an addon's author needs. Implement [`Addon`], then either [`link!`] it into a node or [`serve`] it
//! as its own gRPC service.
//!
//! ```
//! use hivemesh_addon_sdk::{Addon, Call, Definitions, Identity, Reply, Result, async_trait, json};
//!
//! #[derive(Default)]
//! struct Hello;
//!
//! #[async_trait]
//! impl Addon for Hello {
//!     fn identity(&self) -> Identity {
//!         Identity::native("hello")
//!     }
//!
//!     async fn definitions(&self) -> Result<Definitions> {
//!         Ok(Definitions::tools([json!({"name": "hello", "inputSchema": {"type": "object"}})]))
//!     }
//!
//!     async fn call(&self, _call: Call) -> Result<Reply> {
//!         Ok(Reply::text("Hello!"))
//!     }
//! }
//!
//! hivemesh_addon_sdk::link!("hello", "new", Hello::default);
//! ```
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
pub mod manifest;
mod reply;

pub use addon::{Addon, Health, Host, Notice, unwound};
pub use async_trait::async_trait;
pub use call::{Call, Client, ClientId, Method, TraceContext};
pub use definitions::{Definitions, SchemaExtension};
pub use error::{Delivery, Error, Result, code};
pub use events::{Event, Events, Level, Step, Steps};
pub use grpc::serve;
pub use identity::{AddonId, Identity, InvalidId, Kind};
#[doc(hidden)]
pub use inventory;
pub use json::{Json, Members, Object};
pub use linked::Constructor;
pub use manifest::Manifest;
pub use reply::{InputRequired, Reply};
pub use serde_json::{Value, json};
