//! The built-in `mesh_health` tool.

use std::sync::Arc;

use hivemesh_addon_sdk::{Definitions, Identity, Reply, json};
use hivemesh_registry::Blob;

use super::report::Status;
use crate::catalog::{Publisher, Version};
use crate::coordinator::State;
use crate::router::View;

pub fn publisher() -> Publisher {
    let definitions = Definitions::tools([json!({
        "name": "mesh_health",
        "description": "Shows the state of every addon behind this endpoint, with the cause for any that is not ready. \
                        Use it when a tool is missing or fails.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    })]);
    let versions = vec![Arc::new(Version::new(Blob::new(&definitions).digest, definitions))];
    Publisher { id: Identity::native("hivemesh").id, versions, overrides: Vec::new(), listed: true }
}

/// Callers get states and causes. Addresses and children's output are for operators.
pub fn answer(view: &View) -> Reply {
    let status = Status::new(view);
    let is_well =
        status.registry_error.is_none() && status.addons.iter().all(|addon| addon.state == State::Ready);
    let addons =
        status.addons.iter().map(|it| json!({"id": it.identity.id, "state": it.state, "reason": it.reason}));
    Reply::structured(&json!({
        "status": if is_well { "ok" } else { "degraded" },
        "registry": if status.registry_error.is_none() { "connected" } else { "away" },
        "nodes": status.nodes.len(),
        "addons": addons.collect::<Vec<_>>(),
    }))
}
