//! The state of the mesh as data. `--json` prints these types as they are.

use std::sync::Arc;

use hivemesh_addon_sdk::{AddonId, Identity, Json};
use hivemesh_registry::{InstanceState, Link, NodeName, Role};
use serde::{Deserialize, Serialize};

use crate::catalog::Entry;
use crate::cluster::View;
use crate::mcp::List;
use crate::plan::State;

pub const NOT_UNDERSTOOD: &str =
    "its record is damaged or from a later version, and this node reads only its names and its place";
/// The version of a node that does not say its own.
const FIRST_VERSION: &str = "0.1.0";

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub coordinator: Option<NodeName>,
    /// Why the registry is away, if it is. The rest is then as last seen.
    pub registry_error: Option<String>,
    /// Why the registry can be read but not written, if that is so.
    pub write_error: Option<String>,
    pub order: Vec<AddonId>,
    /// In load order.
    pub addons: Vec<Addon>,
    pub nodes: Vec<Node>,
}

#[derive(Serialize, Deserialize)]
pub struct Addon {
    #[serde(flatten)]
    pub identity: Identity,
    pub state: State,
    pub reason: Option<String>,
    /// The dependency that explains the state.
    pub cause: Option<AddonId>,
    pub instances: Vec<Instance>,
    /// Definitions that are left out, and why.
    pub problems: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Instance {
    pub node: NodeName,
    pub state: State,
    pub reason: Option<String>,
    pub version: Option<String>,
    /// The last lines that a failing instance's process printed. For operators only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    /// Of hivemesh.
    #[serde(default)]
    pub version: String,
    pub address: Option<String>,
    pub roles: Vec<Role>,
    pub group: String,
    pub draining: bool,
    /// Whether it answers the node that was asked.
    pub answers: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Tools {
    pub tools: Vec<Tool>,
}

#[derive(Serialize, Deserialize)]
pub struct Tool {
    pub name: Arc<str>,
    pub addon: AddonId,
    /// In load order.
    pub shadows: Vec<AddonId>,
    /// `false` while the name is only reserved.
    pub listed: bool,
    /// As clients are shown it.
    pub definition: Option<Json>,
}

impl Status {
    pub fn new(view: &View) -> Self {
        let snapshot = &view.snapshot;
        let node = |(name, node): (&NodeName, &hivemesh_registry::Stored<hivemesh_registry::Node>)| Node {
            name: name.clone(),
            version: node.version.as_deref().unwrap_or(FIRST_VERSION).to_owned(),
            address: node.address.clone(),
            roles: node.roles.iter().copied().collect(),
            group: node.group.clone(),
            draining: node.draining,
            answers: view.peers.get(name).is_none_or(|peer| peer.answers()),
        };
        let mut problems = view.catalog.problems_by_addon();
        let addon = |id| Addon::new(view, id, problems.remove(id).unwrap_or_default());
        Self {
            coordinator: snapshot.leader.as_ref().map(|leader| leader.node.clone()),
            registry_error: match &snapshot.link {
                Link::Live { .. } => None,
                Link::Opening => Some("it has not been reached yet".to_owned()),
                Link::Lost(why) => Some(why.clone()),
            },
            write_error: None,
            order: view.plan.order.to_vec(),
            addons: view.plan.order.iter().map(addon).collect(),
            nodes: snapshot.nodes.iter().map(node).collect(),
        }
    }
}

impl Addon {
    fn new(view: &View, id: &AddonId, mut problems: Vec<String>) -> Self {
        let status = &view.plan.statuses[id];
        let reason = view.plan.reason(id);
        let stands_by = |node| view.plan.grants.get(id).is_some_and(|grant| grant.stands_by_on(node));
        let instances = view.snapshot.instances_of(id).map(|(node, instance)| {
            let (state, reason) = match &instance.state {
                InstanceState::Ready => (State::Ready, None),
                InstanceState::Starting => (State::Starting, Some("it is being started".to_owned())),
                InstanceState::Waiting if stands_by(node) => {
                    (State::Waiting, Some("it stands by: `instances` is reached".to_owned()))
                }
                InstanceState::Waiting => {
                    (State::Waiting, reason.clone().or_else(|| Some("it has not been started".to_owned())))
                }
                InstanceState::Degraded(why) => (State::Degraded, Some(why.clone())),
                InstanceState::Down(why) | InstanceState::Invalid(why) => (State::Down, Some(why.clone())),
                InstanceState::Stopping => (State::Down, Some("it is being stopped".to_owned())),
            };
            Instance {
                node: node.clone(),
                state,
                reason,
                version: instance.version.clone(),
                output: Vec::new(),
            }
        });
        let record = &view.snapshot.records[id];
        if !record.is_understood() {
            problems.push(NOT_UNDERSTOOD.to_owned());
        }
        Self {
            identity: record.identity.clone(),
            state: status.state(),
            cause: status.cause().cloned(),
            instances: instances.collect(),
            reason,
            problems,
        }
    }
}

impl Tools {
    /// Every tool, or only the one with this name.
    pub fn new(view: &View, name: Option<&str>) -> Self {
        let tool = |entry: &Arc<Entry>| Tool {
            name: entry.name.clone(),
            addon: entry.owner.clone(),
            shadows: entry.shadows(),
            listed: entry.listing().is_some(),
            definition: entry.listing().map(|definition| definition.text.clone()),
        };
        let table = view.catalog.table(List::Tools);
        let tools = match name {
            Some(name) => table.get(name).map(tool).into_iter().collect(),
            None => table.entries().iter().map(tool).collect(),
        };
        Self { tools }
    }
}
