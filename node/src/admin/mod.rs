//! What operators can see and do: the reports behind the CLI, the built-in tool, and the HTTP API under `/api/`.

pub mod api;
pub mod preview;
pub mod report;
