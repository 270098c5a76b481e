//! What people already have, as addons: client configs, hive-mcp manifests, commands, REST and gRPC services.

pub mod clients;
mod commands;
mod files;
mod grpc;
mod public_apis;
mod requests;
mod web_server;
