//! One entry of a server list, as a manifest's keys.

use std::path::Path;

use crate::manifest::{Document, Problem, Severity, expand_text, nearest};
use hivemesh_addon_sdk::{Value, json};
use serde_json::Map;

use super::variables::{Variables, literal};
use crate::discovery::this_node;
use crate::text_file::read_text;

const READ: &[&str] = &["command", "args", "env", "envfile", "cwd", "url", "headers", "disabled"];
/// Keys that mean something only to a client. The transport is detected.
const PASSED_OVER: &[&str] = &[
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

pub struct Entry<'a> {
    pub name: &'a str,
    pub line: usize,
    pub variables: &'a Variables<'a>,
    pub problems: Vec<Problem>,
}

impl Entry<'_> {
    pub fn read(mut self, id: String, value: Value, list: &Path) -> (Option<Document>, Vec<Problem>) {
        let document = self.keys(id, value, list).map(|keys| {
            let mut document = Document::default();
            keys.into_iter().for_each(|(key, value)| document.push(key, self.line, value));
            document
        });
        (document, self.problems)
    }

    fn report(&mut self, severity: Severity, what: &str, hint: &str) {
        let problem = Problem::error(self.line, format!("the server {:?} {what}", self.name), hint);
        self.problems.push(Problem { severity, ..problem });
    }

    fn keys(&mut self, id: String, value: Value, list: &Path) -> Option<Vec<(&'static str, Value)>> {
        let Value::Object(members) = value else {
            self.report(Severity::Warning, "is not an object", "it is left out");
            return None;
        };
        let set = members.into_iter().filter(|(_, value)| !value.is_null());
        let mut members: Map<_, _> = set.map(|(key, value)| (key.to_lowercase(), value)).collect();
        let mut says = |key, word: &str| {
            members.remove(key).is_some_and(|it| it.to_string().trim_matches('"').eq_ignore_ascii_case(word))
        };
        if says("disabled", "true") || says("enabled", "false") {
            return None;
        }

        let prefix = literal(if self.name.is_empty() { &id } else { self.name });
        let mut keys = vec![("id", id.into()), ("type", json!("mcp-bridge")), ("prefix", prefix.into())];
        keys.extend(
            ["description", "version"].into_iter().filter_map(|key| Some((key, members.remove(key)?))),
        );
        let mut take = |key: &str| members.remove(key).map(|value| self.variables.rewrite(value));
        let url = ["url", "serverurl", "httpurl"].into_iter().find_map(&mut take);
        let [command, args, cwd, env, env_file, headers] =
            ["command", "args", "cwd", "env", "envfile", "headers"].map(take);
        let command = command.filter(|it| it != "").map(|command| self.command(command, args));
        let words = command.iter().filter_map(Value::as_array).flatten().chain(&url);
        if this_node::is_named_by(words.filter_map(Value::as_str).map(|it| expanded(it).unwrap_or_default()))
        {
            self.report(Severity::Warning, "is hivemesh itself", "it is left out, or it would start a loop");
            return None;
        }
        match command {
            Some(command) => {
                keys.extend([("command", command), ("env", self.environment(env, env_file, list))]);
                keys.extend(cwd.map(|cwd| ("cwd", cwd)));
            }
            None => keys.extend(headers.map(|headers| ("headers", headers))),
        }
        keys.extend(url.filter(|it| it != "").map(|url| ("url", url)));

        for key in members.keys().filter(|key| !PASSED_OVER.contains(&key.as_str())) {
            let hint = nearest(key, READ.iter().copied()).map(|near| format!("did you mean `{near}`?"));
            let hint = hint.as_deref().unwrap_or("it is ignored");
            self.report(Severity::Warning, &format!("has the unknown key `{key}`"), hint);
        }
        Some(keys)
    }

    /// Cursor also takes a whole command line as `command`.
    fn command(&self, command: Value, args: Option<Value>) -> Value {
        let args =
            args.map(|args| args.as_array().cloned().unwrap_or_else(|| vec![args])).unwrap_or_default();
        let Some(line) = command.as_str().map(str::trim) else { return json!([command]) };
        let line =
            line.strip_prefix("~/").map_or_else(|| line.to_owned(), |rest| format!("${{HOME}}/{rest}"));
        let is_file = expanded(&line).is_ok_and(|path| self.variables.workspace.join(path).is_file());
        match shlex::split(&line).filter(|_| args.is_empty() && !is_file) {
            Some(words) => words.into(),
            None => [line.into()].into_iter().chain(args).collect::<Vec<Value>>().into(),
        }
    }

    /// `env` over the lines of `envFile`, and the mark by which a node that this list starts knows it.
    fn environment(&mut self, env: Option<Value>, file: Option<Value>, list: &Path) -> Value {
        let mut all = Map::new();
        if let Some(name) = file.as_ref().and_then(Value::as_str) {
            let path = expanded(name).map_err(|name| format!("the variable {name} is not set"));
            let read = |path| read_text(&self.variables.workspace.join(path)).map_err(|it| it.to_string());
            match path.and_then(read) {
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
        all.insert(this_node::LISTS_ABOVE.to_owned(), this_node::lists_down_to(list).into());
        all.into()
    }
}

fn expanded(text: &str) -> Result<String, String> {
    expand_text(text, &|name| std::env::var(name).ok(), &mut Vec::new())
}

/// A line of a `.env` file.
fn assignment(line: &str) -> Option<(String, Value)> {
    let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
    let value = value.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.rsplit_once(quote));
    let value =
        quoted.or(value.split_once(" #").map(|(it, rest)| (it.trim_end(), rest))).map_or(value, |it| it.0);
    (!name.starts_with('#')).then(|| (name.trim().to_owned(), literal(value).into()))
}
