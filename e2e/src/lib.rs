//! What the end-to-end tests are made of: a harness that runs real processes, and addons for them to run.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed test")]

pub mod fixtures;
pub mod harness;
