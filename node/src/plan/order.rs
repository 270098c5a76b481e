//! The dependency graph of the records: the load order, and the cycles that it ignores.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Record, Snapshot, Stamp, Stored};
use petgraph::Direction::Incoming;
use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

/// An edge leads from an addon to a dependency that exists.
#[derive(Default)]
pub struct Graph {
    graph: DiGraph<Stored<Record>, ()>,
    nodes: HashMap<AddonId, NodeIndex>,
    /// By node. An edge is part of a cycle exactly if both its ends are in the same component.
    components: Vec<usize>,
    /// By node, its position in `order`.
    places: Vec<usize>,
    order: Arc<Vec<AddonId>>,
    /// Dependencies that have no record.
    missing: HashSet<AddonId>,
    latest_write: Stamp,
}

impl Graph {
    pub fn new(snapshot: &Snapshot) -> Self {
        let mut graph = DiGraph::new();
        let mut records: Vec<_> = snapshot.records.iter().collect();
        records.sort_unstable_by_key(|(id, _)| *id);
        let nodes: HashMap<_, _> =
            records.iter().map(|&(id, record)| (id.clone(), graph.add_node(record.clone()))).collect();
        let zeros = vec![0; nodes.len()];
        let mut graph = Self { places: zeros.clone(), components: zeros, graph, nodes, ..Self::default() };
        for (_, record) in records {
            graph.link(record);
        }
        for (number, members) in kosaraju_scc(&graph.graph).into_iter().enumerate() {
            for member in members {
                graph.components[member.index()] = number;
            }
        }
        graph.sort();
        graph
    }

    /// Adds a new addon that is sure to go last: it is the latest write, and nothing depends on it.
    /// Returns `false`, and changes nothing, for any other record.
    pub fn append(&mut self, record: &Stored<Record>) -> bool {
        let id = &record.identity.id;
        if self.nodes.contains_key(id) || self.missing.contains(id) || record.stamp() <= self.latest_write {
            return false;
        }
        let place = self.order.len();
        self.nodes.insert(id.clone(), self.graph.add_node(record.clone()));
        self.link(record);
        self.components.push(place);
        self.places.push(place);
        Arc::make_mut(&mut self.order).push(id.clone());
        true
    }

    /// Adds the edges of a record that has a node.
    fn link(&mut self, record: &Record) {
        self.latest_write = self.latest_write.max(record.stamp());
        for dependency in &record.identity.dependencies {
            if let Some(&node) = self.nodes.get(dependency) {
                self.graph.update_edge(self.nodes[&record.identity.id], node, ());
            } else {
                self.missing.insert(dependency.clone());
            }
        }
    }

    /// Kahn's algorithm, taking the earliest write among the addons that are free to go.
    fn sort(&mut self) {
        let graph = &self.graph;
        let count_dependencies =
            |node| graph.neighbors(node).filter(|&dependency| !self.is_cyclic(node, dependency)).count();
        let mut unplaced_dependencies: Vec<usize> = graph.node_indices().map(count_dependencies).collect();
        // Nodes were added in order of id, so that breaks a tie.
        let priority = |node: NodeIndex| Reverse((graph[node].stamp(), node));
        let mut free: BinaryHeap<_> = graph
            .node_indices()
            .filter(|node| unplaced_dependencies[node.index()] == 0)
            .map(priority)
            .collect();
        let mut order = Vec::with_capacity(graph.node_count());
        while let Some(Reverse((_, node))) = free.pop() {
            self.places[node.index()] = order.len();
            order.push(graph[node].identity.id.clone());
            for dependent in graph.neighbors_directed(node, Incoming) {
                if !self.is_cyclic(dependent, node) {
                    unplaced_dependencies[dependent.index()] -= 1;
                    if unplaced_dependencies[dependent.index()] == 0 {
                        free.push(priority(dependent));
                    }
                }
            }
        }
        self.order = Arc::new(order);
    }

    fn is_cyclic(&self, from: NodeIndex, to: NodeIndex) -> bool {
        self.components[from.index()] == self.components[to.index()]
    }

    pub fn load_order(&self) -> &Arc<Vec<AddonId>> {
        &self.order
    }

    /// The addon's position in load order.
    pub fn place(&self, addon: &AddonId) -> Option<usize> {
        self.nodes.get(addon).map(|node| self.places[node.index()])
    }

    /// Whether the addon's record in `snapshot` would give another graph.
    pub fn is_outdated_by(&self, snapshot: &Snapshot, addon: &AddonId) -> bool {
        match (self.nodes.get(addon).map(|&node| &self.graph[node]), snapshot.records.get(addon)) {
            (Some(old), Some(new)) => {
                old.stamp() != new.stamp() || old.identity.dependencies != new.identity.dependencies
            }
            (old, new) => old.is_some() != new.is_some(),
        }
    }

    /// The cycle that an instance of `addon` is in, or would close, by having this dependency.
    pub fn cycle_of_instance(
        &self,
        snapshot: &Snapshot,
        addon: &AddonId,
        dependency: &AddonId,
    ) -> Option<Vec<AddonId>> {
        if snapshot.records.get(addon)?.identity.dependencies.contains(dependency) {
            return self.cycle(addon, dependency);
        }
        snapshot.cycle_closed_by(addon, dependency)
    }

    /// The shortest cycle that leaves `addon` by way of `dependency`. It starts and ends with `addon`.
    pub fn cycle(&self, addon: &AddonId, dependency: &AddonId) -> Option<Vec<AddonId>> {
        let start = *self.nodes.get(addon)?;
        let next = *self.nodes.get(dependency)?;
        if !self.is_cyclic(start, next) {
            return None;
        }
        let (_, way_back) = astar(&self.graph, next, |node| node == start, |_| 1, |_| 0)?;
        Some([start].into_iter().chain(way_back).map(|node| self.graph[node].identity.id.clone()).collect())
    }
}
