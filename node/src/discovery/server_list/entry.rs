//! One entry of a server list, as a manifest's keys.

use std::io;
use std::path::Path;

use hivemesh_addon_sdk::{Value, json};
use serde_json::Map;

use super::ListedServer;
use super::variables::{Variables, literal};
use crate::discovery::inputs::Inputs;
use crate::discovery::this_node;
use crate::manifest::{Document, Problem, Severity, UnsetVariable, expand_text, nearest};

const KNOWN_KEYS: &[&str] = &["command", "args", "env", "envfile", "cwd", "url", "headers", "disabled"];
/// Keys that mean something only to a client. The transport is detected.
const IGNORED_KEYS: &[&str] = &[
    "type",
    "transport",
    "transporttype",
    "autoapprove",
    "alwaysallow",
    "timeout",
    "gallery",
    "dev",
    "name",
];

#[derive(Debug, thiserror::Error)]
enum ReadEnvFileError {
    #[error(transparent)]
    Expand(#[from] UnsetVariable),
    #[error(transparent)]
    Read(#[from] io::Error),
}

pub struct EntryReader<'a> {
    pub name: &'a str,
    pub line: usize,
    /// The path of the server list.
    pub list: &'a Path,
    pub variables: &'a Variables<'a>,
    pub inputs: &'a mut Inputs,
    pub problems: Vec<Problem>,
}

impl EntryReader<'_> {
    pub fn read(mut self, id: String, value: Value) -> ListedServer {
        let document = self.document(id, value);
        ListedServer { document, problems: self.problems }
    }

    fn report(&mut self, severity: Severity, what: &str, hint: &str) {
        let problem = Problem::error(self.line, format!("the server {:?} {what}", self.name), hint);
        self.problems.push(Problem { severity, ..problem });
    }

    /// `None` if the entry is left out.
    fn document(&mut self, id: String, value: Value) -> Option<Document> {
        let Value::Object(members) = value else {
            self.report(Severity::Warning, "is not an object", "it is left out");
            return None;
        };
        let set = members.into_iter().filter(|(_, value)| !value.is_null());
        let mut members: Map<_, _> = set.map(|(key, value)| (key.to_lowercase(), value)).collect();
        if take_flag(&mut members, "disabled") == Some(true)
            || take_flag(&mut members, "enabled") == Some(false)
        {
            return None;
        }

        let mut document = Document::default();
        let prefix = literal(if self.name.is_empty() { &id } else { self.name });
        document.push("id", self.line, id.into());
        document.push("type", self.line, json!("mcp-bridge"));
        document.push("prefix", self.line, prefix.into());
        for key in ["description", "version"] {
            if let Some(value) = members.remove(key) {
                document.push(key, self.line, value);
            }
        }

        let mut take = |key: &str| members.remove(key).map(|value| self.variables.rewrite(value));
        let url = ["url", "serverurl", "httpurl"].into_iter().find_map(&mut take);
        let command = take("command");
        let args = take("args");
        let cwd = take("cwd");
        let env = take("env");
        let env_file = take("envfile");
        let headers = take("headers");

        let command = command.filter(|command| command != "").map(|command| self.command(command, args));
        let words = command.iter().filter_map(Value::as_array).flatten().chain(&url);
        let words = words.filter_map(Value::as_str).map(|word| expanded(word).unwrap_or_default());
        if this_node::is_named_by(words) {
            self.report(Severity::Warning, "is hivemesh itself", "it is left out, or it would start a loop");
            return None;
        }
        if let Some(command) = command {
            document.push("command", self.line, command);
            document.push("env", self.line, self.environment(env, env_file));
            if let Some(cwd) = cwd {
                document.push("cwd", self.line, cwd);
            }
        } else if let Some(headers) = headers {
            document.push("headers", self.line, headers);
        }
        if let Some(url) = url
            && url != ""
        {
            document.push("url", self.line, url);
        }

        for key in members.keys().filter(|key| !IGNORED_KEYS.contains(&key.as_str())) {
            let hint = match nearest(key, KNOWN_KEYS.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "it is ignored".to_owned(),
            };
            self.report(Severity::Warning, &format!("has the unknown key `{key}`"), &hint);
        }
        Some(document)
    }

    /// The program and its arguments as one list. Cursor also takes a whole command line as `command`.
    fn command(&mut self, command: Value, args: Option<Value>) -> Value {
        let args = match args {
            Some(Value::Array(args)) => args,
            Some(single) => vec![single],
            None => Vec::new(),
        };
        let Some(line) = command.as_str().map(str::trim) else { return json!([command]) };
        let line = match line.strip_prefix("~/") {
            Some(rest) => format!("${{HOME}}/{rest}"),
            None => line.to_owned(),
        };
        if args.is_empty()
            && !expanded(&line).is_ok_and(|path| self.inputs.is_file(self.variables.workspace.join(path)))
            && let Some(words) = shlex::split(&line)
        {
            return words.into();
        }
        std::iter::once(Value::from(line)).chain(args).collect()
    }

    /// The variables of `envFile`, then `env`, then the one that lets a node detect that this list started it.
    fn environment(&mut self, env: Option<Value>, file: Option<Value>) -> Value {
        let mut all = Map::new();
        if let Some(name) = file.as_ref().and_then(Value::as_str) {
            match self.read_env_file(name) {
                Ok(text) => all.extend(text.lines().filter_map(assignment)),
                Err(why) => {
                    let what = format!("has an `envFile` that cannot be read: {why}");
                    self.report(Severity::Error, &what, "its path starts from the workspace");
                }
            }
        }
        match env {
            Some(Value::Object(env)) => all.extend(env),
            Some(malformed) => return malformed,
            None => {}
        }
        all.insert(this_node::PARENT_LISTS.to_owned(), this_node::parent_lists_with(self.list).into());
        all.into()
    }

    fn read_env_file(&mut self, name: &str) -> Result<String, ReadEnvFileError> {
        let path = self.variables.workspace.join(expanded(name)?);
        Ok(self.inputs.read_text(&path)?)
    }
}

/// Removes a member, and reads it as a boolean that may be in quotes and in any letter case.
fn take_flag(members: &mut Map<String, Value>, key: &str) -> Option<bool> {
    members.remove(key)?.to_string().trim_matches('"').to_ascii_lowercase().parse().ok()
}

fn expanded(text: &str) -> Result<String, UnsetVariable> {
    expand_text(text, &|name| std::env::var(name).ok(), &mut Vec::new())
}

/// A line of a `.env` file.
fn assignment(line: &str) -> Option<(String, Value)> {
    let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
    if name.starts_with('#') {
        return None;
    }
    Some((name.trim().to_owned(), literal(without_quotes_or_comment(value.trim())).into()))
}

fn without_quotes_or_comment(value: &str) -> &str {
    for quote in ['"', '\''] {
        if let Some(rest) = value.strip_prefix(quote)
            && let Some((quoted, _)) = rest.rsplit_once(quote)
        {
            return quoted;
        }
    }
    match value.split_once(" #") {
        Some((before_comment, _)) => before_comment.trim_end(),
        None => value,
    }
}
