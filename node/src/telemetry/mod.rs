//! Logs and traces.

pub mod audit;
pub mod logs;
mod span;
mod traces;

pub use span::Span;
pub use traces::Traces;
