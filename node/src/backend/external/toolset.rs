//! The tools of one external addon, and the names that generated ones get.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use crate::manifest::nearest;
use async_trait::async_trait;
use hivemesh_addon_sdk::{Call, Error, Json, Object, Reply, Result};
use hivemesh_registry::Digest;

use super::Terms;
use crate::mcp;

/// The strictest clients accept only `[a-zA-Z0-9_-]{1,64}`.
const LONGEST_NAME: usize = 64;
pub const LARGEST_DESCRIPTION: usize = 64 << 20;

#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// An error is shown to the caller as the tool's failure, so it holds no address or secret.
    async fn call(&self, arguments: &Object, call: &Call, terms: &Terms) -> Result<Reply, ToolError>;
}

#[derive(Debug)]
pub enum ToolError {
    Failed(String),
    /// The request may have arrived, and its answer is lost.
    ConnectionBroke(String),
}

impl From<String> for ToolError {
    fn from(message: String) -> Self {
        Self::Failed(message)
    }
}

impl ToolError {
    pub fn message(self) -> String {
        let (Self::Failed(message) | Self::ConnectionBroke(message)) = self;
        message
    }

    pub fn map(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Failed(message) => Self::Failed(change(message)),
            Self::ConnectionBroke(message) => Self::ConnectionBroke(change(message)),
        }
    }
}

pub struct ToolEntry {
    pub tool: Box<dyn Tool>,
    /// Of its arguments.
    pub defaults: Object,
    /// It is marked read-only or idempotent.
    pub is_repeatable: bool,
}

#[derive(Default)]
pub struct Toolset {
    pub definitions: Vec<Json>,
    /// A sentence for each operation that cannot be a tool.
    pub skipped: Vec<String>,
    tools: HashMap<String, ToolEntry>,
}

impl Toolset {
    pub fn add(&mut self, name: String, definition: Json, defaults: Object, tool: impl Tool) {
        let is_repeatable = mcp::is_repeatable(&definition.object().unwrap_or_default());
        self.definitions.push(definition);
        self.tools.insert(name, ToolEntry { tool: Box::new(tool), defaults, is_repeatable });
    }

    /// Adds a tool whose `definition` has no name yet. A name that is too long or taken is tagged by `origin`.
    pub fn generate(&mut self, wanted: &str, origin: &str, definition: Object, tool: impl Tool) {
        let mut name = plain_name(wanted);
        if name.is_empty() || name.len() > LONGEST_NAME || self.tools.contains_key(&name) {
            name = format!("{name:.55}_{:.8}", Digest::of(origin.as_bytes()));
        }
        let rest = definition.iter().map(|(key, value)| (key.into_owned(), value.clone()));
        let definition: Object = [("name".to_owned(), Json::of(&name))].into_iter().chain(rest).collect();
        self.add(name, definition.into(), Object::new(), tool);
    }

    pub fn skip(&mut self, operation: &str, why: impl std::fmt::Display) {
        self.skipped.push(format!("{operation} is skipped: {why}"));
    }

    pub fn get(&self, name: &str) -> Option<&ToolEntry> {
        self.tools.get(name)
    }
}

/// `text` with `_` for each run of characters that a client may refuse.
pub fn plain_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// Fails if the manifest's `key` has a name that is not among `known`: a typing mistake would hide tools in silence.
pub fn all_known<'a>(
    key: &str,
    wanted: impl IntoIterator<Item = &'a String>,
    known: &[String],
) -> Result<()> {
    let Some(name) = wanted.into_iter().find(|name| !known.contains(name)) else { return Ok(()) };
    let near =
        nearest(name, known.iter().map(String::as_str)).map(|near| format!(": did you mean `{near}`?"));
    Err(Error::new(format!(
        "`{key}` names `{name}`, which the service does not have{}",
        near.unwrap_or_default()
    )))
}

/// The file that describes a service.
pub fn read_description(key: &str, path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let file = std::fs::File::open(path)?;
        let mut bytes = Vec::with_capacity(LARGEST_DESCRIPTION.min(file.metadata()?.len() as usize));
        file.take(LARGEST_DESCRIPTION as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > LARGEST_DESCRIPTION { Err(std::io::Error::other(too_large())) } else { Ok(bytes) }
    };
    read().map_err(|error| Error::new(format!("its `{key}` cannot be read: {error}")))
}

pub fn too_large() -> String {
    format!("it is larger than {} MiB", LARGEST_DESCRIPTION >> 20)
}
