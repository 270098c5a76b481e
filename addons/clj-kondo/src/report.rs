//! The parts of clj-kondo's JSON report that are passed on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Report {
    pub findings: Vec<Located<Finding>>,
    #[serde(default)]
    pub analysis: Analysis,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Analysis {
    pub var_definitions: Vec<Located<Definition>>,
    pub var_usages: Vec<Located<Usage>>,
    pub namespace_usages: Vec<Located<Requirement>>,
}

/// What a macro has made has no line or column.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Located<T> {
    #[serde(rename(deserialize = "filename"))]
    pub path: String,
    #[serde(rename(deserialize = "row"))]
    line: Option<u32>,
    #[serde(rename(deserialize = "col"))]
    column: Option<u32>,
    #[serde(flatten)]
    pub entry: T,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Finding {
    pub level: String,
    #[serde(rename(deserialize = "type"))]
    linter: String,
    message: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Definition {
    #[serde(rename(deserialize = "ns"))]
    namespace: String,
    name: String,
    doc: Option<String>,
    private: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Usage {
    /// The namespace that uses it.
    from: String,
    #[serde(rename(deserialize = "from-var"))]
    from_var: Option<String>,
    #[serde(rename(deserialize = "to"))]
    namespace: Option<String>,
    name: Option<String>,
}

impl Usage {
    pub fn is_of(&self, var: &str) -> bool {
        let unqualified =
            self.namespace.as_ref().and_then(|namespace| var.strip_prefix(namespace)?.strip_prefix('/'));
        self.name.as_deref() == Some(unqualified.unwrap_or(var))
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Requirement {
    from: String,
    to: String,
}
