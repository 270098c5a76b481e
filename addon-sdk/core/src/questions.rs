//! Questions for the client. A handler runs again from its start for each round, so the answers so far travel in
//! the call's state, and a question that has been answered is not asked again.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Call, Error, InputRequired, Json, Object, Result, code, typed};

/// The state of a call that goes over several rounds.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Rounds {
    answers: BTreeMap<String, Json>,
    /// The key of the question, or of the nested call, that has just asked.
    pub asked: Option<String>,
    /// The answers and state of each nested call that has asked. Without them it would ask again in every round.
    pub nested: BTreeMap<String, Resumed>,
}

/// The answers and state that a nested call gets in the next round.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Resumed {
    pub answers: Option<Json>,
    pub state: Option<String>,
}

impl Rounds {
    /// The call's state, with the client's latest answer added. Only an answer to the question that was just asked
    /// is accepted, so a client cannot skip a question by answering in advance.
    pub fn of(call: &Call) -> Self {
        let mut rounds: Self =
            call.state.as_ref().and_then(|state| serde_json::from_str(state).ok()).unwrap_or_default();
        let Some(key) = rounds.asked.take() else { return rounds };
        if let Some(nested) = rounds.nested.get_mut(&key) {
            nested.answers = call.answers.clone();
        } else if let Some(mut answers) = call.answers.as_ref().and_then(Json::object)
            && let Some(answer) = answers.remove(&key)
        {
            rounds.answers.insert(key, answer);
        }
        rounds
    }

    pub fn into_state(self) -> Option<String> {
        Some(Json::of(&self).to_string())
    }
}

impl InputRequired {
    pub(crate) fn into_error(self) -> Error {
        Error::coded(code::QUESTION, "the call needs an answer from its client")
            .with_data(Json::of(&(self.questions.to_json(), self.state)))
    }

    pub(crate) fn from_error(error: &Error) -> Self {
        let parts: Option<(Json, Option<String>)> = error.data.as_ref().and_then(|data| data.parse().ok());
        let Some((questions, state)) = parts else { return Self::default() };
        Self { questions: questions.object().unwrap_or_default(), state, ..Self::default() }
    }
}

impl Call {
    /// Asks the user to fill in a `T`, a struct of strings, numbers and booleans. `None` if they decline.
    ///
    /// Follow it with `?`, in a method under `#[addon]`. The first time that ends the method, which
    /// runs again from its start once there is an answer. Nested calls are not made again, but ask before
    /// doing anything else that must happen only once.
    pub fn ask<T: DeserializeOwned + JsonSchema>(&self, message: &str) -> Result<Option<T>> {
        let mut schema = typed::input_schema::<T>();
        schema["properties"] =
            schema["properties"].as_object().into_iter().flatten().map(form_field).collect();
        let answer =
            self.request("elicitation/create", json!({"message": message, "requestedSchema": schema}))?;
        if answer["action"] != "accept" {
            return Ok(None);
        }
        let content = answer.get("content").cloned().unwrap_or(json!({}));
        Ok(Some(serde_json::from_value(content)?))
    }

    /// Asks the client's model. It works like [`Call::ask`].
    pub fn sample(&self, prompt: &str, max_tokens: u32) -> Result<String> {
        let messages = json!([{"role": "user", "content": {"type": "text", "text": prompt}}]);
        let answer =
            self.request("sampling/createMessage", json!({"messages": messages, "maxTokens": max_tokens}))?;
        let text = answer["content"]["text"].as_str().or(answer["content"][0]["text"].as_str());
        text.map(String::from).ok_or_else(|| Error::new("the model's answer is not text"))
    }

    /// Makes any request that MCP lets a server make, such as `roots/list`. It works like [`Call::ask`].
    pub fn request(&self, method: &str, params: Value) -> Result<Value> {
        self.client.require(method.split('/').next().unwrap_or_default())?;
        let question = json!({"method": method, "params": params});
        // An answer holds for this question on these arguments only: a "yes" cannot be moved to another call.
        let key = fingerprint(&question.to_string(), &self.name, self.arguments.as_ref());
        let rounds = Rounds::of(self);
        if let Some(answer) = rounds.answers.get(&key) {
            return Ok(answer.parse()?);
        }
        if let Some(journal) = &self.mesh.journal {
            journal.note_restart();
        }
        let state = Rounds { asked: Some(key.clone()), ..rounds }.into_state();
        Err(InputRequired { questions: Object::new().with(key, question), state, ..InputRequired::default() }
            .into_error())
    }
}

/// A hash of `subject`, a call's name and its arguments. Whitespace in the arguments does not change it.
pub(crate) fn fingerprint(subject: &str, name: &str, arguments: Option<&Json>) -> String {
    use sha2::Digest;
    let text = arguments.cloned().unwrap_or(Json::EMPTY_OBJECT);
    let arguments = text.parse::<Value>().map_or(text, Json::from);
    let parts = [subject.as_bytes(), name.as_bytes(), arguments.as_bytes()];
    sha2::Sha256::digest(parts.join(&0))[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Forms allow one type for a field, and a format only on a string.
fn form_field((name, schema): (&String, &Value)) -> (String, Value) {
    let mut schema = schema.clone();
    if let Some(first) = schema["type"].get(0).cloned() {
        schema["type"] = first;
    }
    if let Some(members) = schema.as_object_mut()
        && members.get("type").is_some_and(|kind| kind != "string")
    {
        members.remove("format");
    }
    if let Some(choices) = schema.get_mut("enum").and_then(Value::as_array_mut) {
        choices.retain(|choice| !choice.is_null());
    }
    (name.clone(), schema)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::Bench;
    use crate::{Addon, Call, Definitions, Identity, Reply, Result, async_trait, typed};

    struct Both;

    #[async_trait]
    impl Addon for Both {
        fn identity(&self) -> Identity {
            Identity::native("both")
        }

        async fn definitions(&self) -> Result<Definitions> {
            Ok(Definitions::default())
        }

        async fn call(&self, call: Call) -> Result<Reply> {
            let both = async {
                let first: String = call.tool("model", "ask", json!({"n": 1})).await?.value()?;
                let own = call.sample("Between?", 1)?;
                let second: String = call.tool("model", "ask", json!({"n": 2})).await?.value()?;
                Ok(Reply::text([first, own, second].join(" ")))
            };
            typed::finish(call.method, both.await)
        }
    }

    #[tokio::test]
    async fn each_of_several_nested_calls_that_ask_is_answered_once() {
        let ask = |call: &Call| typed::finish(call.method, call.sample("What?", 1).map(Reply::text));
        let mut bench = Bench::default();
        for text in ["one", "two", "three"] {
            bench = bench.answering(json!({"content": {"text": text}}));
        }
        let both = bench.tool("model", "ask", ask).start(Both).await.unwrap();
        assert_eq!(both.call::<String>("both", json!({})).await.unwrap(), "one two three");
    }
}
