use hivemesh_addon_sdk::{Result, addon};

#[derive(Default)]
struct Words;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Text {
    text: String,
}

#[addon("acme.words")]
impl Words {
    /// Count the words in a text.
    #[tool(read_only)]
    async fn count_words(&self, input: Text) -> Result<usize> {
        Ok(input.text.split_whitespace().count())
    }
}

hivemesh_addon_sdk::main!(Words);
