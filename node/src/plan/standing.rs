//! Where an addon stands, and why, as typed data. Words are made from it only for display.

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
        f.pad(["waiting", "starting", "ready", "degraded", "down"][*self as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Ready,
    /// It serves, but its instance on this node reports a problem.
    Unwell(NodeName, String),
    /// It serves, but a dependency no longer does.
    Stranded(AddonId),
    Starting(NodeName),
    /// Nothing stands in its way but the coordinator's word, or an instance that must stop first.
    Due,
    /// No live node has the coordinator's role.
    Uncoordinated,
    /// It waits for a dependency that is on its way.
    Following(AddonId),
    /// It waits for a dependency that is missing, down or itself blocked.
    Blocked(AddonId),
    /// It waits for itself, along this path.
    Cycle(Vec<AddonId>),
    Failed(NodeName, String),
    /// The file that held its manifest cannot be read on this node.
    Unreadable(NodeName, String),
    Unoffered,
}

impl Standing {
    pub fn state(&self) -> State {
        match self {
            Self::Ready => State::Ready,
            Self::Unwell(..) | Self::Stranded(_) => State::Degraded,
            Self::Starting(_) => State::Starting,
            Self::Due | Self::Uncoordinated | Self::Following(_) | Self::Blocked(_) | Self::Cycle(_) => {
                State::Waiting
            }
            Self::Failed(..) | Self::Unreadable(..) | Self::Unoffered => State::Down,
        }
    }

    pub fn serves(&self) -> bool {
        matches!(self.state(), State::Ready | State::Degraded)
    }

    /// Whether it will be ready with nothing being mended, so that calls should wait for it.
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Starting(_) | Self::Due | Self::Following(_))
    }

    /// The dependency that explains this standing.
    pub fn cause(&self) -> Option<&AddonId> {
        match self {
            Self::Stranded(dependency) | Self::Following(dependency) | Self::Blocked(dependency) => {
                Some(dependency)
            }
            _ => None,
        }
    }
}

/// One link of a reason. [`Plan::reason`](super::Plan::reason) follows the links to the root cause.
impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready => write!(f, "it is ready"),
            Self::Unwell(node, why) | Self::Failed(node, why) => write!(f, "on {node}, {why}"),
            Self::Stranded(it) | Self::Following(it) | Self::Blocked(it) => write!(f, "it needs {it}"),
            Self::Starting(node) => write!(f, "it is being started on {node}"),
            Self::Due => write!(f, "it is about to be started"),
            Self::Uncoordinated => {
                write!(f, "no node has the coordinator role; add it to one node's --roles")
            }
            Self::Cycle(path) => {
                let path: Vec<_> = path.iter().map(AddonId::as_str).collect();
                write!(f, "its dependencies form a cycle: {}", path.join(" -> "))
            }
            Self::Unreadable(node, file) => {
                write!(f, "on {node}, {file} is invalid; `hivemesh check` shows why")
            }
            Self::Unoffered => write!(f, "no live node offers it"),
        }
    }
}
