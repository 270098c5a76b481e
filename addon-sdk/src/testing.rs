//! Drives an addon with no node and no network.
//!
//! ```
//! use hivemesh_addon_sdk::testing::Bench;
//! use hivemesh_addon_sdk::{Call, Reply, Result, addon, json};
//!
//! #[derive(Default)]
//! struct Report;
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Title {
//!     title: String,
//! }
//!
//! #[addon("acme.report")]
//! impl Report {
//!     /// Report on the database.
//!     #[tool]
//!     async fn report(&self, call: &Call) -> Result<String> {
//!         let title = call.ask::<Title>("What is it called?")?.map(|answer| answer.title).unwrap_or_default();
//!         let rows: u64 = call.tool("acme.db", "count", json!({})).await?.value()?;
//!         call.progress(1.0, Some(1.0));
//!         Ok(format!("{title}: {rows} rows"))
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! let bench = Bench::default().tool("acme.db", "count", |_| Ok(Reply::text("7"))).accepting(json!({"title": "Stock"}));
//! let report = bench.start(Report).await?;
//! assert_eq!(report.call::<String>("report", json!({})).await?, "Stock: 7 rows");
//! assert_eq!(report.events().len(), 1);
//! # Ok(()) }
//! ```

pub use hivemesh_addon_core::testing::{Bench, Running};
