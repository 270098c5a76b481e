//! The layout of the key space.

use std::fmt;

use hivemesh_addon_core::AddonId;

use crate::store::IMMUTABLE_PREFIX;
use crate::{Digest, NodeName};

/// More parts than any real definitions have. It bounds what a damaged key can make a node allocate.
const MAX_PARTS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    Mesh,
    Leader,
    Record(AddonId),
    Removal(AddonId),
    Definitions { digest: Digest, index: usize, count: usize },
    Node(NodeName),
    Instance(AddonId, NodeName),
    Grant(AddonId),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mesh => write!(f, "mesh"),
            Self::Leader => write!(f, "coordinator"),
            Self::Record(addon) => write!(f, "addons/{addon}"),
            Self::Removal(addon) => write!(f, "removed/{addon}"),
            Self::Definitions { digest, index, count } => {
                write!(f, "{IMMUTABLE_PREFIX}{digest}/{index}/{count}")
            }
            Self::Node(node) => write!(f, "nodes/{node}"),
            Self::Instance(addon, node) => write!(f, "instances/{addon}/{node}"),
            Self::Grant(addon) => write!(f, "plan/{addon}"),
        }
    }
}

impl Key {
    /// `None` for a key that this version does not know.
    pub fn parse(key: &str) -> Option<Self> {
        Some(match key.split_once('/').unwrap_or((key, "")) {
            ("mesh", "") => Self::Mesh,
            ("coordinator", "") => Self::Leader,
            ("addons", addon) => Self::Record(addon.parse().ok()?),
            ("removed", addon) => Self::Removal(addon.parse().ok()?),
            ("nodes", node) => Self::Node(node.into()),
            ("plan", addon) => Self::Grant(addon.parse().ok()?),
            ("instances", rest) => {
                let (addon, node) = rest.split_once('/')?;
                Self::Instance(addon.parse().ok()?, node.into())
            }
            ("definitions", rest) => {
                let (digest, rest) = rest.split_once('/')?;
                let (index, count) = rest.split_once('/')?;
                let count = count.parse().ok().filter(|count| *count <= MAX_PARTS)?;
                let index = index.parse().ok().filter(|index| *index < count)?;
                Self::Definitions { digest: Digest(digest.into()), index, count }
            }
            _ => return None,
        })
    }
}
