//! Manifests, built up key by key.

use std::path::Path;

use serde_json::{Value, json};

use super::{World, binary, tool};

#[derive(Clone)]
pub struct Manifest {
    pub id: String,
    keys: Value,
}

/// The ways to run [`crate::fixtures::probe`]. Its label is its id, and it writes to the world's journal.
pub struct Probe;

impl Probe {
    pub fn linked(id: &str, tools: &[&str]) -> Manifest {
        Self::manifest(id, tools).with("init-ns", "probe").with("init-fn", "new")
    }

    pub fn process(id: &str, tools: &[&str]) -> Manifest {
        Self::manifest(id, tools).with("command", json!([binary("fixture"), "addon", "probe"]))
    }

    /// A linked one whose definitions have about this many bytes. The label is in each tool's description.
    pub fn large(id: &str, bytes: usize) -> Manifest {
        const LABEL_BYTES: usize = 50_000;
        let tools: Vec<_> = (0..bytes / LABEL_BYTES).map(|number| format!("{id}_{number}")).collect();
        Self::linked(id, &[]).config("tools", tools).config("label", "x".repeat(LABEL_BYTES))
    }

    fn manifest(id: &str, tools: &[&str]) -> Manifest {
        Manifest::new(id, "native")
            .config("label", id)
            .config("tools", tools)
            .config("journal", "{world}/journal")
    }
}

impl Manifest {
    pub fn new(id: &str, kind: &str) -> Self {
        Self { id: id.to_owned(), keys: json!({"id": id, "type": kind}) }
    }

    /// A bridge to npm's `@modelcontextprotocol/server-NAME`.
    pub fn npm_server(id: &str, name: &str, arguments: &[&Path]) -> Self {
        let script = tool(&format!("npm/node_modules/@modelcontextprotocol/server-{name}/dist/index.js"));
        let command: Vec<_> =
            [Path::new("node"), &script].into_iter().chain(arguments.iter().copied()).collect();
        Self::new(id, "mcp-bridge").with("command", json!(command))
    }

    /// In any text, `{world}` stands for the world's folder.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys[key] = value.into();
        self
    }

    pub fn config(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys["config"][key] = value.into();
        self
    }

    pub fn needs(self, dependencies: &[&str]) -> Self {
        self.with("dependencies", dependencies)
    }

    pub fn to_toml(&self, world: &World) -> String {
        let lines =
            self.keys.as_object().unwrap().iter().map(|(key, value)| format!("{key} = {}\n", toml(value)));
        lines.collect::<String>().replace("{world}/", world.path("").to_str().unwrap())
    }
}

fn toml(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(toml).collect::<Vec<_>>().join(", ")),
        Value::Object(members) => {
            let pairs: Vec<_> =
                members.iter().map(|(key, value)| format!("{key:?} = {}", toml(value))).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        other => other.to_string(),
    }
}
