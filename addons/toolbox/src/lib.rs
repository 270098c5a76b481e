//! Things that models get wrong by themselves: counting, hashing and the time.

use std::time::SystemTime;

use hivemesh_addon_sdk::{Addon, Call, Definitions, Identity, Reply, Result, Value, async_trait, json};
use serde::Deserialize;

#[derive(Default)]
pub struct Toolbox;

hivemesh_addon_sdk::link!("toolbox", "new", Toolbox::default);

#[derive(Deserialize)]
struct Text {
    #[serde(alias = "message")]
    text: String,
}

fn tool(name: &str, description: &str, parameter: Option<&str>) -> Value {
    let properties: Value = parameter.iter().map(|name| (*name, json!({"type": "string"}))).collect();
    json!({
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": Vec::from_iter(parameter)},
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    })
}

#[async_trait]
impl Addon for Toolbox {
    fn identity(&self) -> Identity {
        Identity::native("toolbox")
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(Definitions::tools([
            tool("count_words", "Count the words, lines and characters in a text.", Some("text")),
            tool("sha256", "The SHA-256 digest of a text, in hexadecimal.", Some("text")),
            tool("now", "The current time in UTC, as RFC 3339.", None),
            tool("echo", "Return a message unchanged, to test a connection.", Some("message")),
        ]))
    }

    async fn call(&self, call: Call) -> Result<Reply> {
        let text = || call.input::<Text>().map(|input| input.text);
        Ok(match call.name.as_str() {
            "count_words" => {
                let text = text()?;
                let (words, lines) = (text.split_whitespace().count(), text.lines().count());
                Reply::structured(
                    &json!({"words": words, "lines": lines, "characters": text.chars().count()}),
                )
            }
            "sha256" => {
                let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text()?.as_bytes());
                Reply::text(digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>())
            }
            "now" => Reply::text(humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
            "echo" => Reply::text(text()?),
            _ => return Err(call.unknown()),
        })
    }
}
