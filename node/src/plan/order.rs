//! The dependency graph of the records: the load order, and the cycles that it ignores.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::{Record, Snapshot};
use petgraph::Direction::Incoming;
use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

/// An edge leads from an addon to a dependency that exists.
pub struct Graph<'a> {
    graph: DiGraph<&'a Record, ()>,
    nodes: HashMap<&'a AddonId, NodeIndex>,
    /// An edge is part of a cycle exactly if both its ends are in the same component.
    component: Vec<usize>,
}

impl<'a> Graph<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut graph = DiGraph::new();
        let nodes: HashMap<_, _> =
            snapshot.records.iter().map(|(id, record)| (id, graph.add_node(&**record))).collect();
        for (id, record) in &snapshot.records {
            for dependency in record.identity.dependencies.iter().filter_map(|id| nodes.get(id)) {
                graph.update_edge(nodes[id], *dependency, ());
            }
        }
        let mut component = vec![0; nodes.len()];
        for (number, members) in kosaraju_scc(&graph).into_iter().enumerate() {
            members.into_iter().for_each(|member| component[member.index()] = number);
        }
        Self { graph, nodes, component }
    }

    fn is_cyclic(&self, from: NodeIndex, to: NodeIndex) -> bool {
        self.component[from.index()] == self.component[to.index()]
    }

    /// Kahn's algorithm, taking the earliest write among the addons that are free to go.
    pub fn load_order(&self) -> Vec<AddonId> {
        let graph = &self.graph;
        let count_needs =
            |node| graph.neighbors(node).filter(|&dependency| !self.is_cyclic(node, dependency)).count();
        let mut needs: Vec<usize> = graph.node_indices().map(count_needs).collect();
        // Nodes were added in order of id, so that breaks a tie.
        let turn = |node: NodeIndex| Reverse((graph[node].stamp(), node));
        let mut free: BinaryHeap<_> =
            graph.node_indices().filter(|it| needs[it.index()] == 0).map(turn).collect();
        let mut order = Vec::with_capacity(needs.len());
        while let Some(Reverse((_, node))) = free.pop() {
            order.push(graph[node].identity.id.clone());
            for dependent in graph.neighbors_directed(node, Incoming).filter(|&it| !self.is_cyclic(it, node))
            {
                needs[dependent.index()] -= 1;
                if needs[dependent.index()] == 0 {
                    free.push(turn(dependent));
                }
            }
        }
        order
    }

    /// The shortest cycle that leaves `addon` by way of `dependency`. It starts and ends with `addon`.
    pub fn cycle(&self, addon: &AddonId, dependency: &AddonId) -> Option<Vec<AddonId>> {
        let (start, next) = (*self.nodes.get(addon)?, *self.nodes.get(dependency)?);
        let (_, back) = self
            .is_cyclic(start, next)
            .then(|| astar(&self.graph, next, |it| it == start, |_| 1, |_| 0))??;
        Some([start].into_iter().chain(back).map(|node| self.graph[node].identity.id.clone()).collect())
    }
}
