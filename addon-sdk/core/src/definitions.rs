//! What an addon publishes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Json, typed};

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
    /// Commands that this addon contributes to composite tools.
    pub commands: Vec<Command>,
    /// Functions and values for other addons.
    pub extensions: Vec<Extension>,
    /// An object from the names of data attributes to anything. See [`Mesh::data_schema`](crate::Mesh::data_schema).
    pub data_schema: Option<Json>,
    /// Instances keep state for their callers, so each caller should stay with one of them.
    pub stateful: bool,
    /// The addon validates its tools' arguments itself, so a node passes them on unchecked.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub checks_own_arguments: bool,
    /// Set by a node for an entry of a server list. Its resource is not an override of another such entry's.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_no_resources: bool,
}

impl Definitions {
    /// Definitions that are only tools.
    pub fn tools(tools: impl IntoIterator<Item = impl Into<Json>>) -> Self {
        Self { tools: tools.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Adds the fields of `T`, as optional parameters, to another addon's tool.
    pub fn extend_tool<T: JsonSchema>(&mut self, tool: &str) {
        let properties =
            typed::input_schema::<T>().get_mut("properties").map(Value::take).unwrap_or(json!({}));
        self.schema_extensions.push(SchemaExtension { tool: tool.to_owned(), properties: properties.into() });
    }

    /// Publishes a value for other addons. It is stored in the registry, so it must not be a secret.
    pub fn value(&mut self, name: &str, value: &impl Serialize) {
        self.extensions.push(Extension { name: name.to_owned(), value: Some(Json::of(value)) });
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

/// One command of a composite tool. The addon gets its calls as calls of `tool`, with `command` in the arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    /// The composite tool.
    pub tool: String,
    /// In the form of a tool, with the command as its `name`.
    pub definition: Json,
}

/// A function or a value that other addons can look up, and that clients never see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extension {
    /// Of several with one name, the last in load order is used.
    pub name: String,
    /// `None` for a function.
    pub value: Option<Json>,
}
