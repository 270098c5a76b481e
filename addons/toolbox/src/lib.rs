//! Things that models get wrong by themselves: counting, hashing and the time.

use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};
use hivemesh_addon_sdk::{Result, addon};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Toolbox;

#[derive(Deserialize, JsonSchema)]
struct Text {
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Message {
    message: String,
}

#[derive(Serialize, JsonSchema)]
struct Counts {
    words: usize,
    lines: usize,
    characters: usize,
}

#[addon("toolbox")]
impl Toolbox {
    /// Count the words, lines and characters in a text.
    #[tool(read_only)]
    async fn count_words(&self, Text { text }: Text) -> Result<Counts> {
        Ok(Counts {
            words: text.split_whitespace().count(),
            lines: text.lines().count(),
            characters: text.chars().count(),
        })
    }

    /// The SHA-256 digest of a text, in hexadecimal.
    #[tool(read_only)]
    async fn sha256(&self, Text { text }: Text) -> Result<String> {
        Ok(digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// The current time in UTC, as RFC 3339.
    #[tool(read_only)]
    async fn now(&self) -> Result<String> {
        Ok(humantime::format_rfc3339_seconds(SystemTime::now()).to_string())
    }

    /// Return a message unchanged, to test a connection.
    #[tool(read_only)]
    async fn echo(&self, input: Message) -> Result<String> {
        Ok(input.message)
    }
}
