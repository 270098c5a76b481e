//! An addon's identity: the part of a manifest that every node may see.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// An addon's name: up to 128 ASCII letters, digits, `.`, `_` and `-`, starting with a letter or digit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AddonId(Arc<str>);

/// A text that is not an [`AddonId`].
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a valid id: use up to 128 letters, digits, `.`, `_` and `-`, starting with a letter or digit"
)]
pub struct InvalidId(String);

impl AddonId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for AddonId {
    type Err = InvalidId;

    fn from_str(id: &str) -> Result<Self, InvalidId> {
        let valid = id.len() <= 128
            && id.starts_with(|c: char| c.is_ascii_alphanumeric())
            && id.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if valid { Ok(Self(id.into())) } else { Err(InvalidId(id.to_owned())) }
    }
}

impl TryFrom<String> for AddonId {
    type Error = InvalidId;

    fn try_from(id: String) -> Result<Self, InvalidId> {
        id.parse()
    }
}

impl Borrow<str> for AddonId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for AddonId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A manifest's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Code that implements [`Addon`](crate::Addon) or its gRPC contract.
    Native,
    /// An existing MCP server.
    McpBridge,
    /// A program or service that knows nothing of MCP.
    External,
}

impl Kind {
    /// The name in a manifest.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::McpBridge => "mcp-bridge",
            Self::External => "external",
        }
    }

    /// The kind with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.replace('_', "-");
        [Self::Native, Self::McpBridge, Self::External]
            .into_iter()
            .find(|kind| kind.as_str().eq_ignore_ascii_case(&name))
    }
}

/// An addon's public description. A manifest's takes precedence over the one that the code gives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Unique in the cluster.
    pub id: AddonId,
    /// The manifest's `type`.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// Shown to operators.
    pub version: Option<String>,
    /// Shown to operators.
    pub description: Option<String>,
    /// Shown to operators.
    pub author: Option<String>,
    /// Shown to operators.
    pub license: Option<String>,
    /// Shown to operators.
    pub capabilities: Vec<String>,
    /// Addons that must be ready before this one starts.
    pub dependencies: Vec<AddonId>,
    /// Names that are reserved for this addon from its registration on.
    pub overrides: Vec<String>,
}

impl Identity {
    /// An identity with nothing but an id and a kind.
    pub fn new(id: AddonId, kind: Kind) -> Self {
        Self {
            id,
            kind,
            version: None,
            description: None,
            author: None,
            license: None,
            capabilities: Vec::new(),
            dependencies: Vec::new(),
            overrides: Vec::new(),
        }
    }

    /// A native addon with a literal id.
    ///
    /// # Panics
    /// If `id` is not a valid [`AddonId`].
    pub fn native(id: &str) -> Self {
        Self::new(id.parse().unwrap_or_else(|error| panic!("{error}")), Kind::Native)
    }
}
