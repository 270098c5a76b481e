//! What people already have, as addons: client configs, hive-mcp manifests, commands, REST and gRPC services.
