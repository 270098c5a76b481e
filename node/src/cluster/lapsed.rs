//! A lease that runs out shows only that a node cannot reach the registry. Such a node stays in view for as long
//! as it answers, so that calls do not need the registry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hivemesh_registry::{LapsedNode, NodeName, Presence, Snapshot};

use super::Cluster;

/// `fresh` with the nodes of `before` that it lacks and that still `answer`, and the names of those.
pub fn keep(
    before: &Snapshot,
    fresh: Arc<Snapshot>,
    answers: impl Fn(&NodeName) -> bool,
) -> (Arc<Snapshot>, BTreeSet<NodeName>) {
    let gone = before.nodes.iter().filter(|(name, node)| !fresh.nodes.contains_key(*name) && !node.draining);
    let lapsed: BTreeSet<_> = gone.map(|(name, _)| name.clone()).filter(answers).collect();
    if lapsed.is_empty() {
        return (fresh, lapsed);
    }
    let mut merged = Arc::unwrap_or_clone(fresh);
    merged.nodes.extend(lapsed.iter().map(|name| (name.clone(), before.nodes[name].clone())));
    for (addon, node, instance) in before.instances.iter() {
        if lapsed.contains(node) && merged.instances.get(addon, node).is_none() {
            merged.instances.insert(addon.clone(), node.clone(), instance.clone());
        }
    }
    (Arc::new(merged), lapsed)
}

impl Cluster {
    /// Keeps the other lapsed nodes of each view in this node's entry. It never returns.
    pub async fn report_lapsed_nodes(&self, presence: &Presence) {
        let mut reported = BTreeMap::new();
        loop {
            let view = self.view();
            let mut lapsed = BTreeMap::new();
            for name in view.lapsed.iter().filter(|name| **name != presence.name) {
                let node = &view.snapshot.nodes[name];
                lapsed.insert(name.clone(), LapsedNode { boot: node.boot, address: node.address.clone() });
            }
            if lapsed != reported {
                presence.update_node(|node| node.lapsed = lapsed.clone());
                reported = lapsed;
            }
            let serial = view.serial;
            drop(view);
            self.changed_since(serial).await;
        }
    }
}
