//! What an addon publishes.

use serde::{Deserialize, Serialize};

use crate::Json;

/// An addon's tools, prompts and resources, each as the JSON object that MCP lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Definitions {
    /// Entries of `tools/list`.
    pub tools: Vec<Json>,
    /// Entries of `prompts/list`.
    pub prompts: Vec<Json>,
    /// Entries of `resources/list`.
    pub resources: Vec<Json>,
    /// Entries of `resources/templates/list`.
    pub resource_templates: Vec<Json>,
    /// Advice for the model on using this addon.
    pub instructions: Option<String>,
    /// Parameters that this addon adds to other addons' tools.
    pub schema_extensions: Vec<SchemaExtension>,
}

impl Definitions {
    /// Definitions that are only tools.
    pub fn tools(tools: impl IntoIterator<Item = impl Into<Json>>) -> Self {
        Self { tools: tools.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// Optional parameters added to a tool. They are listed, validated and handed to the tool's owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaExtension {
    /// The tool's name, as clients see it.
    pub tool: String,
    /// An object from parameter names to their schemas.
    pub properties: Json,
}
