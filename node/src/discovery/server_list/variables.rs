//! Rewrites the clients' spellings of variables as a manifest's, so that they are expanded in one place.

use std::io;
use std::path::Path;

use hivemesh_addon_sdk::Value;

use super::client::Client;
use super::folders::Folders;
use crate::discovery::inputs::Inputs;
use crate::manifest::{UnsetVariable, expand_text};

pub struct Variables<'a> {
    pub client: Client,
    pub folders: &'a Folders,
    /// The list's own folder.
    pub folder: &'a Path,
    /// VS Code's `inputs`: what it would ask the user for.
    pub prompts: &'a Value,
    pub inputs: &'a mut Inputs,
    /// Whether some text has named the workspace.
    pub uses_workspace: bool,
    /// The first file that some text has named and that cannot be read.
    pub unreadable: Option<io::Error>,
}

/// What a `$NAME` with no braces does if it is unset. Only Gemini CLI has those.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BareName {
    IsRequired,
    /// It may be meant for a shell.
    StaysText,
}

/// `text` as a manifest would have to spell it.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// A text in a manifest's spelling, with the values of its variables.
pub fn expanded(text: &str) -> Result<String, UnsetVariable> {
    expand_text(text, &|name| std::env::var(name).ok(), &mut Vec::new())
}

fn literal_path(path: &Path) -> String {
    literal(&path.to_string_lossy())
}

/// `text` with a leading `~` as the home folder.
pub fn with_home(text: &str) -> String {
    match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("${{HOME}}{rest}"),
        _ => text.to_owned(),
    }
}

/// `value` with each text changed, and without the members that are null.
pub fn map_texts(value: Value, change: &mut impl FnMut(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| map_texts(item, change)).collect(),
        Value::Object(members) => {
            let set = members.into_iter().filter(|(_, item)| !item.is_null());
            set.map(|(key, item)| (key, map_texts(item, change))).collect()
        }
        other => other,
    }
}

/// `text` with `replace` applied to the inside of each `START…}`, and `keep` to all between them.
fn replace_between(
    mut rest: &str,
    start: &str,
    keep: impl Fn(&str) -> String,
    mut replace: impl FnMut(&str) -> String,
) -> String {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once(start)
        && let Some((inside, after)) = after.split_once('}')
    {
        out += &keep(before);
        out += &replace(inside);
        rest = after;
    }
    out + &keep(rest)
}

fn with_braces(text: &str, bare: BareName) -> String {
    let mut pieces = text.split('$');
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece
            .split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()));
        out += &match bare {
            _ if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') => format!("${piece}"),
            BareName::IsRequired => format!("${{{name}}}{rest}"),
            BareName::StaysText => format!("${{{name}:-${name}}}{rest}"),
        };
    }
    out
}

fn variable_name(id: &str) -> String {
    id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

impl Variables<'_> {
    /// A value in the client's own spelling.
    pub fn rewrite(&mut self, value: Value, bare: BareName) -> Value {
        map_texts(value, &mut |text| match self.client {
            Client::Codex | Client::Zed => literal(text),
            Client::Opencode => self.rewrite_opencode(text),
            Client::Gemini => {
                replace_between(text, "${", |text| with_braces(text, bare), |inside| self.variable(inside))
            }
            _ => self.rewrite_text(text),
        })
    }

    /// A text in a manifest's spelling, which may also have the editors' variables.
    pub fn rewrite_text(&mut self, text: &str) -> String {
        replace_between(text, "${", str::to_owned, |inside| self.variable(inside))
    }

    fn rewrite_opencode(&mut self, text: &str) -> String {
        let with_variables =
            |text: &str| replace_between(text, "{env:", literal, |name| format!("${{{name}}}"));
        replace_between(text, "{file:", with_variables, |path| self.file_content(path))
    }

    fn file_content(&mut self, path: &str) -> String {
        let path = match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.folder.join(path),
        };
        match self.inputs.read_text(&path) {
            Ok(content) => literal(content.trim()),
            Err(error) => {
                self.unreadable.get_or_insert(error);
                String::new()
            }
        }
    }

    fn variable(&mut self, inside: &str) -> String {
        let (kind, argument) = match inside.split_once(':') {
            // `:-` begins a default, not an argument.
            Some((kind, argument)) if !argument.starts_with('-') => (kind, argument),
            Some((kind, _)) if kind.starts_with("CLAUDE_") => (kind, ""),
            _ => (inside, ""),
        };
        let Folders { workspace, root, .. } = self.folders;
        let workspace_name = workspace.file_name().unwrap_or_default();
        let is_set = || std::env::var_os(kind).is_some();
        match (kind, argument) {
            // With an argument, it names one of several folders.
            ("workspaceFolder" | "workspaceRoot" | "workspacePath", name)
                if name.is_empty() || name == workspace_name =>
            {
                self.workspace()
            }
            ("cwd", "") if self.client == Client::VsCode => self.workspace(),
            ("CLAUDE_PROJECT_DIR", _) if !is_set() => self.workspace(),
            ("workspaceFolderBasename", _) => literal_path(workspace_name.as_ref()),
            ("CLAUDE_PLUGIN_ROOT" | "extensionPath", _) => literal_path(root),
            ("pathSeparator" | "/", _) => "/".to_owned(),
            ("userHome", _) => "${HOME}".to_owned(),
            ("env", name) => format!("${{{name}}}"),
            ("file", path) if !path.is_empty() => self.file_content(path),
            ("input", id) => {
                let input = self.prompts.as_array().into_iter().flatten().find(|input| input["id"] == id);
                let default =
                    input.and_then(|input| input["default"].as_str()).map(|default| format!(":-{default}"));
                format!("${{INPUT_{}{}}}", variable_name(id), default.unwrap_or_default())
            }
            _ => match inside.strip_prefix("user_config.") {
                Some(key) => format!("${{CLAUDE_PLUGIN_OPTION_{}}}", variable_name(key)),
                None => format!("${{{inside}}}"),
            },
        }
    }

    fn workspace(&mut self) -> String {
        self.uses_workspace = true;
        literal_path(&self.folders.workspace)
    }
}
