//! The tool `mesh_health`.

use hivemesh_addon_sdk::{AddonId, Call, Reply, Value, json};

use crate::cluster::View;
use crate::plan::State;

pub const NAME: &str = "mesh_health";

pub fn definition() -> Value {
    json!({
        "name": NAME,
        "description": "Shows the state of every addon behind this endpoint, with the cause for any that is not ready. \
                        Use it when a tool is missing or fails.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    })
}

/// Which addons there are, and why they fail, is for operators.
pub fn call(view: &View, call: &Call) -> Reply {
    let View { plan, snapshot, .. } = view;
    let is_well = snapshot.is_live() && plan.statuses.values().all(|status| status.state() == State::Ready);
    let verdict = if is_well { "ok" } else { "degraded" };
    if !call.routing.is_from_operator {
        return Reply::structured(&json!({"status": verdict}));
    }
    let describe =
        |id: &AddonId| json!({"id": id, "state": plan.statuses[id].state(), "reason": plan.reason(id)});
    Reply::structured(&json!({
        "status": verdict,
        "registry": if snapshot.is_live() { "connected" } else { "away" },
        "nodes": snapshot.nodes.len(),
        "addons": plan.order.iter().map(describe).collect::<Vec<_>>(),
    }))
}
