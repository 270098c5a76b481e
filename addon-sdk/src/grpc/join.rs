//! Keeps a running addon joined to one of several nodes.

use std::time::Duration;

use hivemesh_proto::{JoinRequest, mesh_client::MeshClient};

use super::{Certificates, Holder, node_endpoint, status_error};
use crate::Result;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Joins the first of `nodes` that answers, and the next whenever that one is lost. It never returns.
pub(super) async fn stay_joined(nodes: &str, request: &JoinRequest, certificates: &Certificates) {
    let mut reported = Vec::new();
    for node in nodes.split(',').map(str::trim).cycle() {
        // The interval runs from the start of the attempt, so after a long connection the next node is tried at once.
        let pause = tokio::time::sleep(RETRY_INTERVAL);
        let problem = match join(node, request.clone(), certificates).await {
            Ok(()) => {
                reported.clear();
                format!("no longer joined to {node}")
            }
            Err(error) => format!("cannot join {node}: {error}"),
        };
        if !reported.contains(&problem) {
            eprintln!("{problem}");
            reported.push(problem);
        }
        pause.await;
    }
}

async fn join(node: &str, request: JoinRequest, certificates: &Certificates) -> Result<()> {
    let mut mesh = MeshClient::new(certificates.connect(&node_endpoint(node)?, Holder::Node));
    let mut events = mesh.join(request).await.map_err(status_error)?.into_inner();
    while let Ok(Some(joined)) = events.message().await {
        eprintln!("joined node {} at {node}", joined.node);
    }
    Ok(())
}
