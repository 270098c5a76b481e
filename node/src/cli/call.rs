//! `hivemesh call`: calls a tool as an MCP client would, with progress and logs on standard error.

use std::cell::RefCell;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use hivemesh_addon_sdk::{Json, Object, Value, json};
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};

use super::client::{Client, Connection};
use super::exit_code;
use super::print;
use super::progress::Progress;
use crate::admin::report::Tools;
use crate::mcp::headers::{self, Mirrored};
use crate::mcp::lines::Line;
use crate::mcp::sse::EventStream;
use crate::mcp::{self, Message, Revision, meta, sse};
use crate::memory::{Account, Intake};

const METHOD: &str = "tools/call";

#[derive(Args)]
pub struct Call {
    tool: String,

    /// One JSON object, `-` to read one from standard input, or key=value pairs typed by the tool's schema
    #[arg(value_name = "JSON | KEY=VALUE")]
    arguments: Vec<String>,

    #[command(flatten)]
    connection: Connection,
}

impl Call {
    pub async fn run(self) -> Result<ExitCode> {
        let client = self.connection.open().await?;
        let tool = client.submit::<Tools>("tool", &self.tool).await?.tools.pop();
        let schema = tool
            .and_then(|tool| tool.definition?.object()?.remove("inputSchema"))
            .unwrap_or(Json::EMPTY_OBJECT);
        let arguments = match arguments(&self.arguments, &schema.parse().unwrap_or_default()) {
            Ok(arguments) => arguments,
            Err(error) => {
                print::error(&error);
                return Ok(ExitCode::from(exit_code::USAGE));
            }
        };
        let progress = RefCell::default();
        let result = tokio::select! {
            result = self.send(&client, arguments, &schema, &progress) => result?,
            never = self.show_elapsed_time(&progress) => never,
        };
        drop(progress);
        if result.string("resultType").as_deref() == Some("input_required") {
            bail!("{} has questions for its client; call it from an MCP client", self.tool);
        }
        if self.connection.json {
            print::raw(result.to_json());
        } else {
            print_content(&result);
        }
        Ok(exit_code::failure_if(hivemesh_addon_sdk::Reply::Complete(result).is_failure()))
    }

    /// Shows the elapsed time each second. It never returns.
    async fn show_elapsed_time<T>(&self, progress: &RefCell<Progress>) -> T {
        let began = Instant::now();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            progress.borrow_mut().draw(&format!(
                "{}: running for {} s  ",
                self.tool,
                began.elapsed().as_secs()
            ));
        }
    }

    async fn send(
        &self,
        client: &Client,
        arguments: Json,
        schema: &Json,
        progress: &RefCell<Progress>,
    ) -> Result<Object> {
        let fixed = [
            (ACCEPT, "application/json, text/event-stream"),
            (CONTENT_TYPE, "application/json"),
            (headers::VERSION, Revision::MODERN.as_str()),
            (headers::METHOD, METHOD),
            (headers::NAME, &self.tool),
        ];
        let mut all: HeaderMap =
            fixed.into_iter().map(|(name, value)| (name, headers::encode(value))).collect();
        for mirrored in Mirrored::all_in(schema).unwrap_or_default().iter() {
            mirrored.write(Some(&arguments), &mut all);
        }
        let request_meta = json!({
            meta::VERSION: Revision::MODERN.as_str(),
            meta::CAPABILITIES: {},
            meta::PROGRESS_TOKEN: 1,
            meta::LOG_LEVEL: "info",
        });
        let params = Object::new()
            .with("name", Json::of(&self.tool))
            .with("arguments", arguments)
            .with("_meta", request_meta);
        let response = client
            .send(client.post("mcp").headers(all).body(mcp::request(&Json::of(&1), METHOD, &params)))
            .await?;

        if !sse::is_stream(&response) {
            return handle_message(Line::Whole(response.bytes().await?), progress)
                .context("the answer is not MCP")?;
        }
        let mut events = EventStream::new(response, Intake::new(Account::unlimited()));
        loop {
            let event = events.next().await.context("the node hung up without an answer")?;
            if let Some(outcome) = handle_message(event.data, progress) {
                return outcome;
            }
        }
    }
}

/// Prints a notification, or returns the outcome.
fn handle_message(message: Line, progress: &RefCell<Progress>) -> Option<Result<Object>> {
    let Line::Whole(text) = message else { return None };
    let params: Value = match Message::parse(&text).ok()? {
        Message::Response { outcome, .. } => return Some(outcome.map_err(|error| anyhow!(error.message))),
        Message::Notification { params, .. } | Message::Request { params, .. } => {
            params.to_json().parse().ok()?
        }
    };
    let text = |key: &str| {
        params.get(key).map(|value| value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    let note = match (text("progress"), text("total")) {
        (Some(done), Some(total)) => {
            format!("progress: {done} of {total} {}", text("message").unwrap_or_default())
        }
        (Some(done), None) => format!("progress: {done} {}", text("message").unwrap_or_default()),
        (None, _) => {
            progress.borrow_mut().erase();
            eprintln!("{}", print::plain(format!("{}: {}", text("level")?, text("data")?).trim_end()));
            return None;
        }
    };
    progress.borrow_mut().report(note.trim_end());
    None
}

fn print_content(result: &Object) {
    let blocks = result.get("content").and_then(Json::array).unwrap_or_default();
    let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
    for block in blocks.iter().filter_map(Json::object) {
        match (block.string("text"), block.string("data")) {
            (Some(text), _) if is_terminal => print::line(text),
            (Some(text), _) => print::raw(text),
            (_, Some(_)) => print::line(format!(
                "[{}: pass --json to get it]",
                block.string("mimeType").unwrap_or_default()
            )),
            _ => print::line(block.to_json()),
        }
    }
    if blocks.is_empty()
        && let Some(content) = result.get("structuredContent")
    {
        print::line(content);
    }
}

fn arguments(words: &[String], schema: &Value) -> Result<Json> {
    let whole = match words {
        [word] if word == "-" => Some(std::io::read_to_string(std::io::stdin())?),
        [word] if word.trim_start().starts_with(['{', '[']) => Some(word.clone()),
        _ => None,
    };
    if let Some(text) = whole {
        return Json::from_text(text.trim_start_matches('\u{feff}').to_owned())
            .context("the arguments are not valid JSON");
    }
    let mut members = Object::new();
    for word in words {
        let (key, text) = word
            .split_once('=')
            .with_context(|| format!("{word:?} is neither key=value nor a JSON object"))?;
        if members.get(key).is_some() {
            bail!("`{key}` is given twice; for a list, write {key}='[\"a\", \"b\"]'");
        }
        let value = match Json::from_text(text.to_owned()) {
            Ok(json) if !takes_text(&schema["properties"][key]) => json,
            _ => Json::of(text),
        };
        members.set(key.to_owned(), value);
    }
    Ok(members.into())
}

/// Where a string is allowed, `zip=01234` and `version=1.10` stay as they were typed.
fn takes_text(schema: &Value) -> bool {
    let among =
        |key: &str, test: fn(&Value) -> bool| schema[key].as_array().is_some_and(|all| all.iter().any(test));
    schema["type"] == "string"
        || among("type", |kind| kind == "string")
        || among("enum", Value::is_string)
        || among("anyOf", takes_text)
        || among("oneOf", takes_text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_are_typed_by_the_schema() {
        let schema = json!({"properties": {"v": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "n": {"type": "integer"}}});
        let words = ["v=1.10", "n=12345678901234567890123", "list=[1]", "other=a=b"].map(String::from);
        let expected = r#"{"v":"1.10","n":12345678901234567890123,"list":[1],"other":"a=b"}"#;
        assert_eq!(arguments(&words, &schema).unwrap().to_string(), expected);
    }
}
