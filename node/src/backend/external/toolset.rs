//! The tools of one external addon, and the names that generated ones get.

use std::collections::HashMap;

use async_trait::async_trait;
use hivemesh_addon_sdk::{Call, Error, Json, Object, Reply, Result};

use super::ToolContext;
use super::error::ToolError;
use crate::backend::tool_name;
use crate::manifest::nearest;
use crate::mcp;

/// For an OpenAPI document, a descriptor set, or an answer of gRPC reflection.
pub const MAX_DESCRIPTION_SIZE: usize = 64 << 20;

#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// An error is shown to the caller as the tool's failure, so it holds no address or secret.
    async fn call(&self, arguments: &Object, call: &Call, context: &ToolContext) -> Result<Reply, ToolError>;
}

pub struct ToolEntry {
    pub tool: Box<dyn Tool>,
    /// The default values of its arguments.
    pub defaults: Object,
    /// It is marked read-only or idempotent.
    pub is_repeatable: bool,
}

#[derive(Default)]
pub struct Toolset {
    pub definitions: Vec<Json>,
    /// A sentence for each operation that cannot be a tool.
    pub skipped: Vec<String>,
    /// A sentence for each thing that is not taken as it is written.
    pub warnings: Vec<String>,
    tools: HashMap<String, ToolEntry>,
}

impl Toolset {
    /// Tools that are only to be looked at.
    pub fn listing(definitions: Vec<Json>) -> Self {
        Self { definitions, ..Self::default() }
    }

    pub fn add(&mut self, name: String, definition: Json, defaults: Object, tool: impl Tool) {
        let is_repeatable = mcp::is_repeatable(&definition.object().unwrap_or_default());
        self.definitions.push(definition);
        self.tools.insert(name, ToolEntry { tool: Box::new(tool), defaults, is_repeatable });
    }

    /// Adds a tool whose `definition` has no name yet. A name that is too long or taken is tagged by `origin`.
    pub fn generate(&mut self, wanted: &str, origin: &str, definition: Object, tool: impl Tool) {
        let mut name = plain_name(wanted);
        if name.is_empty() {
            self.warnings.push(format!(
                "{origin} gets a hash for a name, because clients refuse {wanted:?}: use `rewrite`"
            ));
        }
        if name.is_empty() || name.len() > tool_name::MAX_LENGTH || self.tools.contains_key(&name) {
            name = tool_name::tagged(&name, origin, tool_name::MAX_LENGTH);
        }
        let rest = definition.iter().map(|(key, value)| (key.into_owned(), value.clone()));
        let definition: Object = [("name".to_owned(), Json::of(&name))].into_iter().chain(rest).collect();
        self.add(name, definition.into(), Object::new(), tool);
    }

    pub fn skip(&mut self, operation: &str, why: impl std::fmt::Display) {
        self.skipped.push(format!("{operation} is skipped: {why}"));
    }

    /// An addon with no tools would look well and do nothing.
    pub fn require_a_tool(self) -> Result<Self> {
        match self.skipped.first() {
            _ if !self.definitions.is_empty() => Ok(self),
            Some(first) => Err(Error::new(format!("no operation can be a tool: {first}"))),
            None => Err(Error::new("its service has no operations")),
        }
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
pub fn require_known<'a>(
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
