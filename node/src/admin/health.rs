//! The built-in `mesh_health` tool.

use std::sync::Arc;

use hivemesh_addon_sdk::{Definitions, Identity, Reply, json};
use hivemesh_registry::Blob;

use super::report::Status;
use crate::catalog::{Publisher, Version};
use crate::cluster::View;
use crate::plan::State;

pub fn publisher() -> Publisher {
    let definitions = Definitions::tools([json!({
        "name": "mesh_health",
        "description": "Shows the state of every addon behind this endpoint, with the cause for any that is not ready. \
                        Use it when a tool is missing or fails.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    })]);
    let versions = vec![Arc::new(Version::new(Blob::new(&definitions).digest, definitions))];
    Publisher {
        id: Identity::native("hivemesh").id,
        versions,
        overrides: Vec::new(),
        listed: true,
        barred: Vec::new(),
    }
}

/// Which addons there are, and why they fail, is for operators.
pub fn answer(view: &View, is_operator: bool) -> Reply {
    let status = Status::new(view);
    let is_well =
        status.registry_error.is_none() && status.addons.iter().all(|addon| addon.state == State::Ready);
    let verdict = if is_well { "ok" } else { "degraded" };
    if !is_operator {
        return Reply::structured(&json!({"status": verdict}));
    }
    let addons =
        status.addons.iter().map(|it| json!({"id": it.identity.id, "state": it.state, "reason": it.reason}));
    Reply::structured(&json!({
        "status": verdict,
        "registry": if status.registry_error.is_none() { "connected" } else { "away" },
        "nodes": status.nodes.len(),
        "addons": addons.collect::<Vec<_>>(),
    }))
}
