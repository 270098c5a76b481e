//! What people already have, as addons: client configs, hive-mcp manifests, commands, REST and gRPC services.

mod files;
mod web_server;
