//! The keys of an entry that say where its server is: a program with its environment, or a URL with its headers.

use std::path::{Component, Path};
use std::{env, io};

use hivemesh_addon_sdk::{Value, json};
use serde_json::Map;

use super::client::Client;
use super::entry::EntryReader;
use super::env_file;
use super::variables::{BareName, expanded, literal, map_texts, with_home};
use crate::discovery::this_node;
use crate::manifest::{Severity, UnsetVariable};

#[derive(Debug, thiserror::Error)]
enum ReadEnvFileError {
    #[error(transparent)]
    Expand(#[from] UnsetVariable),
    #[error(transparent)]
    Read(#[from] io::Error),
}

/// `${NAME}`, if the variable has a value.
fn if_set(name: &str) -> Option<Value> {
    env::var(name).is_ok_and(|value| !value.trim().is_empty()).then(|| format!("${{{name}}}").into())
}

impl EntryReader<'_> {
    /// Returns `false` if the entry is left out.
    pub fn add_server(&mut self) -> bool {
        let mut command = self.members.take("command");
        // Zed's older form has all three inside `command`.
        if let Some(Value::Object(inner)) = command.take_if(|command| command.is_object()) {
            self.add_members(inner);
            command = self.members.take("path");
        }
        let command = command.filter(|command| command != "");
        let command = command.map(|command| self.variables.rewrite(command, BareName::StaysText));
        let urls = ["httpUrl", "url", "serverUrl"].map(|key| self.take(key, BareName::StaysText));
        let url = urls.into_iter().flatten().find(|url| url != "");
        if command.is_none() && url.is_none() && matches!(self.list.client, Client::Zed | Client::Opencode) {
            let hint = "it is left out; its client finds it in an extension, or in another file";
            self.report(Severity::Warning, "has no `command` or `url`", hint);
            return false;
        }

        let cwd = self.take("cwd", BareName::StaysText).map(|cwd| map_texts(cwd, &mut with_home));
        let args = self.take("args", BareName::StaysText);
        let command = command.map(|command| self.command(command, args, cwd.as_ref()));
        let words = command.iter().filter_map(Value::as_array).flatten().chain(&url);
        let words = words.filter_map(Value::as_str).map(|word| expanded(word).unwrap_or_default());
        if this_node::is_named_by(words) {
            self.report(Severity::Warning, "is hivemesh itself", "it is left out, or it would start a loop");
            return false;
        }
        let environment = self.environment(command.is_some());
        let headers = self.headers();
        // Gemini CLI does not use the program of an entry that has a URL too.
        match command.filter(|_| url.is_none() || self.list.client != Client::Gemini) {
            Some(command) => {
                self.refuse_home_as_dot(&command, cwd.as_ref());
                self.set("command", command);
                self.set("env", environment);
                cwd.into_iter().for_each(|cwd| self.set("cwd", cwd));
            }
            None => self.set("headers", headers),
        }
        url.into_iter().for_each(|url| self.set("url", url));
        true
    }

    fn take(&mut self, key: &str, bare: BareName) -> Option<Value> {
        self.members.take(key).map(|value| self.variables.rewrite(value, bare))
    }

    /// The program and its arguments as one list. Cursor also takes a whole command line as `command`.
    fn command(&mut self, command: Value, args: Option<Value>, cwd: Option<&Value>) -> Value {
        let as_list = |value| match value {
            Value::Array(items) => items,
            single => vec![single],
        };
        let mut words = as_list(command);
        words.extend(args.map(as_list).unwrap_or_default());
        if self.list.client == Client::VsCode {
            words = as_list(map_texts(words.into(), &mut with_home));
        }
        let Some(program) = words.first().and_then(Value::as_str) else { return words.into() };
        let mut program = with_home(program.trim());
        if let Some(cwd) = cwd.and_then(Value::as_str)
            && program.contains('/')
            && !program.starts_with(['/', '$'])
            && self.is_file(&format!("{cwd}/{program}"))
        {
            program = format!("{cwd}/{program}");
        }
        if words.len() == 1
            && !self.is_file(&program)
            && let Some(words) = shlex::split(&program)
        {
            return words.into();
        }
        words[0] = program.into();
        words.into()
    }

    fn is_file(&mut self, path: &str) -> bool {
        let folder = &self.variables.folders.working;
        expanded(path).is_ok_and(|path| self.variables.inputs.is_file(folder.join(path)))
    }

    /// The argument `.` hands a server its working folder, as a variable for the workspace does.
    fn refuse_home_as_dot(&mut self, command: &Value, cwd: Option<&Value>) {
        let is_dot = |path: &str| Path::new(path).components().all(|part| part == Component::CurDir);
        let text_of = |word: &Value| expanded(word.as_str()?).ok();
        let mut words = command.as_array().into_iter().flatten().filter_map(text_of);
        let has_dot =
            words.any(|word| word.rsplit('=').next().is_some_and(|value| !value.is_empty() && is_dot(value)));
        let folders = self.variables.folders;
        if has_dot
            && cwd.and_then(text_of).is_none_or(|cwd| is_dot(&cwd))
            && folders.holds_home(&folders.working)
        {
            let what = "has the argument `.`, which would be the whole home folder";
            self.report(Severity::Error, what, "start hivemesh in a project's folder, or name the folder");
        }
    }

    /// What the client passes on, then `envFile`, then `env`, then the variable that lets a node detect that this list
    /// started it.
    fn environment(&mut self, is_used: bool) -> Value {
        let mut all = self.variables_of_client();
        let file = self.take("envFile", BareName::StaysText).filter(|_| is_used);
        if let Some(name) = file.as_ref().and_then(Value::as_str) {
            match self.read_env_file(name) {
                Ok(text) => all.extend(
                    env_file::assignments(&text)
                        .map(|(name, value)| (name.to_owned(), literal(&value).into())),
                ),
                Err(why) => {
                    let what = format!("has an `envFile` that cannot be read: {why}");
                    self.report(
                        self.severity_of_missing_secrets(),
                        &what,
                        "its path starts from the workspace",
                    );
                }
            }
        }
        for key in ["env", "environment"] {
            let mut own = match self.take(key, BareName::IsRequired) {
                Some(Value::Object(own)) => own,
                Some(malformed) => return malformed,
                None => continue,
            };
            if self.list.client == Client::VsCode
                && let Some(Value::String(appended)) = own.get_mut("PATH")
            {
                let inherited = literal(&env::var("PATH").unwrap_or_default());
                *appended =
                    format!("{}:{appended}", all.get("PATH").and_then(Value::as_str).unwrap_or(&inherited));
            }
            all.extend(own);
        }
        all.insert(this_node::PARENT_LISTS.to_owned(), this_node::parent_lists_with(self.path).into());
        all.into()
    }

    fn variables_of_client(&mut self) -> Map<String, Value> {
        // Codex names them in the entry, and an extension of Gemini CLI in its `settings`.
        let named = self.members.take("env_vars").unwrap_or_default();
        let named =
            [&named, &self.list.settings["settings"]].into_iter().filter_map(Value::as_array).flatten();
        let names = named.filter_map(|item| item.get("envVar").or(item.get("name")).unwrap_or(item).as_str());
        let mut all: Map<_, _> = names.filter_map(|name| Some((name.to_owned(), if_set(name)?))).collect();
        let folders = self.variables.folders;
        if self.list.client == Client::ClaudeCode && !folders.holds_home(&folders.workspace) {
            all.insert("CLAUDE_PROJECT_DIR".to_owned(), literal(&folders.workspace.to_string_lossy()).into());
        }
        if self.list.client == Client::ClaudeCode && folders.is_plugin {
            all.insert("CLAUDE_PLUGIN_ROOT".to_owned(), literal(&folders.root.to_string_lossy()).into());
        }
        all
    }

    fn read_env_file(&mut self, name: &str) -> Result<String, ReadEnvFileError> {
        let path = self.variables.folders.working.join(expanded(name)?);
        Ok(self.variables.inputs.read_text(&path)?)
    }

    fn headers(&mut self) -> Value {
        let mut all = Map::new();
        for key in ["headers", "http_headers"] {
            match self.take(key, BareName::IsRequired) {
                Some(Value::Object(own)) => all.extend(own),
                Some(malformed) => return malformed,
                None => {}
            }
        }
        let by_variable = self.members.take("env_http_headers").unwrap_or_default();
        for (header, name) in by_variable.as_object().into_iter().flatten() {
            all.extend(name.as_str().and_then(if_set).map(|value| (header.clone(), value)));
        }
        if let Some(Value::String(name)) = self.members.take("bearer_token_env_var") {
            all.insert("Authorization".to_owned(), json!(format!("Bearer ${{{name}}}")));
        }
        all.into()
    }
}
