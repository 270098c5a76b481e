//! Authentication, rules, mutual TLS, secrets and limits.

mod bridged;
mod limits;
mod mesh;
mod rules;
mod secrets;
pub mod tokens;

use hivemesh_e2e::harness::*;
use serde_json::Value;

/// An access file with a key for each of `alice` and `bob`, and the flags of a node that uses it.
pub struct Keys {
    entries: String,
    pub alice: String,
    pub bob: String,
}

pub const GUARDED: &[&str] = &["--access=access.toml", "--mesh-certs=certs/node", "--audit-log=audit.jsonl"];

impl Keys {
    pub async fn new(world: &World, rules: &str) -> Self {
        world.hivemesh(&["certs", "certs"]).await.text();
        let mut entries = String::new();
        let mut key = async |name| {
            let output = world.hivemesh(&["key", name]).await;
            entries += output.text();
            output.stderr.split_whitespace().find(|word| word.starts_with("hm_")).unwrap().to_owned()
        };
        let alice = key("alice").await;
        let bob = key("bob").await;
        let keys = Self { entries, alice, bob };
        keys.write(world, rules);
        keys
    }

    fn write(&self, world: &World, rules: &str) {
        world.write("access.toml", format!("{}\n{rules}", self.entries));
    }

    pub fn clients(&self, node: &Node) -> (Mcp, Mcp) {
        (node.mcp().with_token(&self.alice), node.mcp().with_token(&self.bob))
    }
}

/// Waits for an audit entry that has every member of `wanted`, and returns it.
pub async fn audited(world: &World, wanted: Value) -> Value {
    eventually(&format!("the audit log has {wanted}"), async || {
        let log = std::fs::read_to_string(world.path("audit.jsonl")).unwrap();
        let fits =
            |entry: &Value| wanted.as_object().unwrap().iter().all(|(key, value)| entry[key] == *value);
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).find(fits).ok_or(log)
    })
    .await
}
