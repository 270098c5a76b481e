//! Every key that a manifest may have. Reading, hints and the JSON Schema all come from these tables.

use serde_json::{Value, json};

use super::{Document, Manifest};

/// A key of a manifest, or of a table in one.
pub(super) struct Key {
    pub name: &'static str,
    /// In TOML. The schema takes the key's type from it.
    pub example: &'static str,
    pub about: &'static str,
    /// The key's value is stored in the registry, so variables are not expanded in it.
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
    private("validate", "true", "Whether arguments are checked against the server's schemas before it gets them"),
    private("sharing", r#""shared""#, "Whether callers use one session with the server, or one each: per-caller"),
    private("oauth", r#"{ token-url = "https://id.example.com/token", client-id = "mesh", client-secret = "${SECRET}" }"#, "OAuth client credentials for the server"),
    private("tools", r#"[{ name = "uptime", run = ["uptime"] }]"#, "Tools that each run a program or send a request"),
    private("openapi", r#""openapi.yaml""#, "The file or URL of an OpenAPI or Swagger document"),
    private("base-url", r#""https://api.example.com/v1""#, "Takes the place of the document's servers"),
    private("credentials", r#"{ api_key = "${ACME_KEY}" }"#, "By the names of the document's security schemes"),
    private("tags", r#"["issues"]"#, "Chooses the operations with these tags"),
    private("operations", r#"["getPet"]"#, "Chooses operations, or gRPC services and methods, by name"),
    private("grpc", r#""127.0.0.1:50051""#, "Where a gRPC server of any kind runs"),
    private("descriptor-set", r#""api.binpb""#, "Describes that server, in place of reflection"),
    private("max-output", r#""1MiB""#, "The most that one call of an external addon may produce"),
    private("prefix", r#""acme""#, "Tools and prompts become PREFIX__NAME"),
    private("include", r#"["read_*", "search"]"#, "The tools to publish, by the addon's own names"),
    private("exclude", r#"["*_secret"]"#, "The tools to leave out, even if they are included"),
    private("rewrite", r#"{ search = { name = "search_wiki" } }"#, "Changes to tools, by the addon's own names"),
    private("instances", "1", "The most instances in the cluster"),
    private("timeout", r#""5m""#, "For one call, waiting included"),
    private("start-timeout", r#""2m""#, "For one attempt to start"),
    private("health-interval", r#""5s""#, "Between health checks"),
    private("concurrency", "64", "Calls that one instance runs at once"),
    private("queue", "1024", "Calls that may wait for their turn"),
    private("config", r#"{ region = "eu" }"#, "Handed to the addon when it starts"),
];

#[rustfmt::skip]
pub(super) const TOOL_KEYS: &[Key] = &[
    public("name", r#""count_lines""#, "The tool's name"),
    public("description", r#""Counts the lines of a file""#, "Tells the model what the tool does"),
    public("input-schema", r#"{ properties = { path = { type = "string" } } }"#, "A JSON Schema of its arguments"),
    public("read-only", "true", "The tool changes nothing, so a call may be repeated"),
    private("run", r#"["wc", "-l", "--", "{path}"]"#, "The program, then each argument"),
    private("stdin", r#""{text}""#, "The program's standard input"),
    private("output", r#""json""#, "What the program prints: text or json"),
    private("exit-codes", "[0, 1]", "The statuses that mean success"),
    private("http", r#"{ url = "https://example.com/users/{id}" }"#, "The request to send"),
];

#[rustfmt::skip]
pub(super) const HTTP_KEYS: &[Key] = &[
    private("method", r#""PUT""#, "GET by default, or POST with a body"),
    private("url", r#""https://example.com/users/{id}""#, "Arguments may come after the host"),
    private("query", r#"{ q = "{words}" }"#, "A parameter is left out if its argument is"),
    private("headers", r#"{ Accept-Language = "{language}" }"#, "A header is left out if its argument is"),
    private("body", r#"{ title = "{title}" }"#, "Sent as JSON, unless a Content-Type header says otherwise"),
];

#[rustfmt::skip]
pub(super) const REWRITE_KEYS: &[Key] = &[
    public("name", r#""search_wiki""#, "The tool's new name"),
    public("description", r#""Search the company wiki""#, "The tool's new description"),
    private("arguments", r#"{ space = "${WIKI_SPACE}" }"#, "Taken out of the schema, and set on every call"),
];

/// Whether a manifest, one of its tools or a tool's request has a key of this name.
pub fn is_key(name: &str) -> bool {
    [KEYS, TOOL_KEYS, HTTP_KEYS, REWRITE_KEYS].into_iter().flatten().any(|key| key.name == name)
}

/// Whether a manifest's key of this name is stored in the registry.
pub fn is_public_key(name: &str) -> bool {
    KEYS.iter().any(|key| key.name == name && key.public)
}

impl Manifest {
    /// A JSON Schema of a manifest's keys, for editors.
    pub fn schema() -> Value {
        let mut schema = table_schema(KEYS, &["id", "type"]);
        schema["properties"]["type"]["enum"] = json!(["native", "mcp-bridge", "external"]);
        let mut tool = table_schema(TOOL_KEYS, &["name"]);
        let mut http = table_schema(HTTP_KEYS, &["url"]);
        http["properties"]["body"]["type"] = json!(["object", "array", "string"]);
        http["description"] = tool["properties"]["http"]["description"].take();
        tool["properties"]["http"] = http;
        schema["properties"]["tools"]["items"] = tool;
        schema["properties"]["rewrite"]["additionalProperties"] = table_schema(REWRITE_KEYS, &[]);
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
