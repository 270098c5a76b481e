//! Keeps generated tool names within what every client accepts.

use hivemesh_registry::Digest;

/// The strictest clients accept only `[a-zA-Z0-9_-]{1,64}`.
pub const MAX_LENGTH: usize = 64;
const TAG_LENGTH: usize = 8;

/// `name`, cut to fit, with a digest of `origin` at its end that keeps it distinct. `name` must be ASCII.
pub fn tagged(name: &str, origin: &str, max_length: usize) -> String {
    let kept = max_length - TAG_LENGTH - 1;
    format!("{name:.kept$}_{:.TAG_LENGTH$}", Digest::of(origin.as_bytes()))
}
