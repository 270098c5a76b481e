//! The gRPC contract between hivemesh nodes and addons, generated from `hivemesh/v1/*.proto`.

pub mod convert;

/// The version of the addon contract that this crate speaks.
pub const PROTOCOL_VERSION: u32 = 1;

tonic::include_proto!("hivemesh.v1");
