//! Every key that a manifest may have. Reading, hints and the JSON Schema all come from these tables.

use serde_json::{Value, json};

use super::{Document, Manifest};

/// A key of a manifest, or of a table in one.
pub(super) struct Key {
    pub name: &'static str,
    /// In TOML. The schema takes the key's type from it.
    pub example: &'static str,
    pub about: &'static str,
    /// A public key is stored in the registry, so variables are not expanded in it.
    pub public: bool,
}

const fn public(name: &'static str, example: &'static str, about: &'static str) -> Key {
    Key { name, example, about, public: true }
}

const fn private(name: &'static str, example: &'static str, about: &'static str) -> Key {
    Key { name, example, about, public: false }
}

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    public("id", r#""acme.search""#, "The addon's name, unique in the cluster"),
    public("type", r#""mcp-bridge""#, "The kind of addon"),
    public("version", r#""1.2.0""#, "Shown to operators"),
    public("description", r#""Searches the wiki""#, "Shown to operators"),
    public("author", r#""Acme""#, "Shown to operators"),
    public("license", r#""MIT""#, "Shown to operators"),
    public("capabilities", r#"["tools"]"#, "Shown to operators"),
    public("dependencies", r#"["acme.index"]"#, "Addons that must be ready first, on any node"),
    public("overrides", r#"["search"]"#, "Names that are reserved before the first start"),
    private("init-ns", r#""acme""#, "The namespace of a constructor that is linked into the node"),
    private("init-fn", r#""new""#, "The name of that constructor"),
    private("command", r#"["npx", "-y", "acme-search"]"#, "The program to start, then each argument"),
    private("env", r#"{ API_KEY = "${ACME_KEY}" }"#, "The program's variables"),
    private("cwd", r#""data""#, "The program's working folder"),
    private("endpoint", r#""127.0.0.1:50051""#, "Where a gRPC addon already runs"),
    private("url", r#""https://example.com/mcp""#, "A Streamable HTTP or HTTP+SSE MCP server"),
    private("headers", r#"{ Authorization = "Bearer ${TOKEN}" }"#, "Sent with every request"),
    private("protocol", r#""2025-11-25""#, "The MCP revision to speak, instead of detecting it"),
    private("roots", "true", "Whether remote clients' roots reach the server"),
    private("sharing", r#""shared""#, "Whether callers use one session with the server, or one each: per-caller"),
    private("oauth", r#"{ token-url = "https://id.example.com/token", client-id = "mesh", client-secret = "${SECRET}" }"#, "OAuth client credentials for the server"),
    private("prefix", r#""acme""#, "Tools and prompts become PREFIX__NAME"),
    private("instances", "1", "The most instances in the cluster"),
    private("timeout", r#""5m""#, "For one call, waiting included"),
    private("start-timeout", r#""2m""#, "For one attempt to start"),
    private("health-interval", r#""5s""#, "Between health checks"),
    private("concurrency", "64", "Calls that one instance runs at once"),
    private("queue", "1024", "Calls that may wait for their turn"),
    private("config", r#"{ region = "eu" }"#, "Handed to the addon when it starts"),
];

impl Manifest {
    /// A JSON Schema of a manifest's keys, for editors.
    pub fn schema() -> Value {
        let mut schema = table_schema(KEYS, &["id", "type"]);
        schema["properties"]["type"]["enum"] = json!(["native", "mcp-bridge", "external"]);
        schema
    }
}

fn table_schema(keys: &[Key], required: &[&str]) -> Value {
    let properties: Value = keys.iter().map(|key| (key.name, key.schema())).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

impl Key {
    fn schema(&self) -> Value {
        let mut document =
            Document::from_toml(&format!("key = {}", self.example)).expect("an example is TOML");
        let example = document.entries.remove(0).value;
        // A variable can stand for a number or a flag.
        let types = match example {
            Value::Bool(_) => json!(["boolean", "string"]),
            Value::Number(_) => json!(["integer", "string"]),
            Value::Array(_) => json!("array"),
            Value::Object(_) => json!("object"),
            _ => json!("string"),
        };
        json!({"description": self.about, "type": types, "examples": [example]})
    }
}
