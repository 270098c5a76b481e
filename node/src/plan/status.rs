//! An addon's status and its cause, as typed data. Words are made from it only for display.

use std::fmt;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::NodeName;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Waiting,
    Starting,
    Ready,
    Degraded,
    Down,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Degraded => "degraded",
            Self::Down => "down",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AddonStatus {
    Ready,
    /// It serves, but its instance on this node reports a problem.
    Degraded(NodeName, String),
    /// It serves, but a dependency no longer does.
    DependencyLost(AddonId),
    Starting(NodeName),
    /// It waits only for the coordinator's grant, or for an instance that must stop first.
    AboutToStart,
    /// No live node has the coordinator's role.
    NoCoordinator,
    /// It waits for a dependency that is on its way.
    WaitingFor(AddonId),
    /// It waits for a dependency that is missing, down or itself blocked.
    BlockedBy(AddonId),
    /// It waits for itself, along this path.
    Cycle(Vec<AddonId>),
    Failed(NodeName, String),
    /// The file that held its manifest cannot be read on this node.
    Unreadable(NodeName, String),
    NotOffered,
}

impl AddonStatus {
    pub fn state(&self) -> State {
        match self {
            Self::Ready => State::Ready,
            Self::Degraded(..) | Self::DependencyLost(_) => State::Degraded,
            Self::Starting(_) => State::Starting,
            Self::AboutToStart
            | Self::NoCoordinator
            | Self::WaitingFor(_)
            | Self::BlockedBy(_)
            | Self::Cycle(_) => State::Waiting,
            Self::Failed(..) | Self::Unreadable(..) | Self::NotOffered => State::Down,
        }
    }

    pub fn serves(&self) -> bool {
        matches!(self.state(), State::Ready | State::Degraded)
    }

    /// Whether it will be ready with no one's help, so that calls should wait for it.
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Starting(_) | Self::AboutToStart | Self::WaitingFor(_))
    }

    /// The dependency that explains this status.
    pub fn cause(&self) -> Option<&AddonId> {
        match self {
            Self::DependencyLost(dependency) | Self::WaitingFor(dependency) | Self::BlockedBy(dependency) => {
                Some(dependency)
            }
            _ => None,
        }
    }
}

/// One link of a reason. [`Plan::reason`](super::Plan::reason) follows the links to the root cause.
impl fmt::Display for AddonStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready => write!(f, "it is ready"),
            Self::Degraded(node, why) | Self::Failed(node, why) => write!(f, "on {node}, {why}"),
            Self::DependencyLost(dependency) | Self::WaitingFor(dependency) | Self::BlockedBy(dependency) => {
                write!(f, "it needs {dependency}")
            }
            Self::Starting(node) => write!(f, "it is being started on {node}"),
            Self::AboutToStart => write!(f, "it is about to be started"),
            Self::NoCoordinator => {
                write!(f, "no node has the coordinator role; add it to one node's --roles")
            }
            Self::Cycle(path) => {
                let path: Vec<_> = path.iter().map(AddonId::as_str).collect();
                write!(f, "its dependencies form a cycle: {}", path.join(" -> "))
            }
            Self::Unreadable(node, file) => {
                write!(f, "on {node}, {file} is invalid; `hivemesh check` shows why")
            }
            Self::NotOffered => write!(f, "no live node offers it"),
        }
    }
}
