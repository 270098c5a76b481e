//! What only clients of the revisions before 2026-07-28 need. All of a front's session state is here.

pub mod batch;
pub mod event_source;
pub mod questions;
pub mod session;
pub mod session_state;
