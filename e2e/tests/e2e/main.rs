//! The product as its users meet it: real processes, a real etcd, and the official clients and servers.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod adoption;
mod authoring;
mod bad_input;
mod calls;
mod chain;
mod cli;
mod cluster;
mod composition;
mod existing;
mod observability;
mod overrides;
mod protocol;
mod ready_made;
mod registry_contract;
mod security;
mod stress;
mod supervision;
mod traces;
