//! What people already have, as addons: client configs, hive-mcp manifests, commands, REST and gRPC services.

pub mod clients;
mod commands;
mod documents;
mod fastapi;
mod files;
mod grpc;
mod public_apis;
mod requests;
mod selection;
mod web_server;
