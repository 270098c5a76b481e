//! Finds the entries in a client's file, whatever else it holds.

use std::collections::BTreeMap;
use std::path::Path;

use hivemesh_addon_sdk::Value;
use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::de::DeTable;

use super::client::Client;
use crate::manifest::{Document, Problem};
use crate::text_file::LineIndex;

const HINT: &str = r#"a server list looks like {"mcpServers": {"NAME": {"command": "npx", "args": []}}}"#;

/// The keys that lead to a list, and the client that they give away. Of two lists in one file, the later counts.
const PLACES: [(&[&str], Option<Client>); 6] = [
    (&["customizations", "vscode", "mcp", "servers"], Some(Client::VsCode)),
    (&["settings", "mcp", "servers"], Some(Client::VsCode)),
    (&["mcp", "servers"], Some(Client::VsCode)),
    (&["servers"], Some(Client::VsCode)),
    (&["context_servers"], Some(Client::Zed)),
    (&["mcpServers"], None),
];

pub struct ListFile {
    pub client: Client,
    /// By name. Of a repeated name the last counts, as it does for the clients.
    pub entries: BTreeMap<String, RawEntry>,
    /// The whole file.
    pub settings: Value,
    /// VS Code's `inputs`: what it would ask the user for.
    pub prompts: Value,
    /// opencode's `tools` and then its `permission`, in the file's order.
    pub tool_rules: Vec<(String, Value)>,
    /// Its servers are at the top, as a plugin's may be.
    pub is_bare: bool,
    /// Of Claude Code's, how many have servers that are not read.
    pub other_projects: usize,
}

pub struct RawEntry {
    pub line: usize,
    pub value: Value,
}

/// A key as it is compared: letter case and separators make no difference.
pub fn plain_key(key: &str) -> String {
    key.replace(['_', '-'], "").to_lowercase()
}

/// The last member of that name, even if it is not an object.
fn member<'a, 'b>(object: &'a ast::Object<'b>, key: &str) -> Option<&'a ast::ObjectProp<'b>> {
    let key = plain_key(key);
    object.properties.iter().rfind(|property| plain_key(property.name.as_str()) == key)
}

fn member_at<'a, 'b>(top: &'a ast::Object<'b>, keys: &[&str]) -> Option<&'a ast::ObjectProp<'b>> {
    let (last, parents) = keys.split_last()?;
    let parent = parents.iter().try_fold(top, |object, key| member(object, key)?.value.as_object())?;
    member(parent, last)
}

fn object_at<'a, 'b>(top: &'a ast::Object<'b>, keys: &[&str]) -> Option<&'a ast::Object<'b>> {
    member_at(top, keys)?.value.as_object()
}

/// Whether some member says where a server is.
fn holds_servers(list: &ast::Object) -> bool {
    let mut entries = list.properties.iter().filter_map(|property| property.value.as_object());
    entries.any(|entry| {
        ["command", "url", "httpUrl", "serverUrl"].iter().any(|key| member(entry, key).is_some())
    })
}

pub fn parse_json(text: &str) -> Result<Option<ast::Value<'_>>, Problem> {
    match jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default()) {
        Ok(tree) => Ok(tree.value),
        Err(error) => {
            Err(Problem::error(error.line_display(), format!("invalid JSON: {}", error.kind()), HINT))
        }
    }
}

impl ListFile {
    fn new(client: Client, settings: Value) -> Self {
        Self {
            client,
            entries: BTreeMap::new(),
            settings,
            prompts: Value::Null,
            tool_rules: Vec::new(),
            is_bare: false,
            other_projects: 0,
        }
    }

    /// `start` is the folder that the node was started in.
    pub fn from_json(text: &str, path: &Path, start: &Path) -> Result<Self, Problem> {
        let no_list = || Problem::error(1, "it has no `mcpServers` or `servers` object", HINT);
        let Some(ast::Value::Object(top)) = parse_json(text)? else { return Err(no_list()) };
        let lines = LineIndex::new(text);
        let mut file = Self::new(Client::of_path(path), ast::Value::Object(top.clone()).into());
        let mut lists = Vec::new();
        let client_by_path = file.client;
        for (keys, client) in PLACES.into_iter().filter(|_| client_by_path != Client::Opencode) {
            let Some(property) = member_at(&top, keys) else { continue };
            match &property.value {
                ast::Value::Object(list) => lists.push(list),
                _ if client.is_some() => continue,
                _ => {
                    let message = "its `mcpServers` is not an object";
                    let hint = format!("if it names a file, give that as the PATH; {HINT}");
                    return Err(Problem::error(lines.line_at(property.start()), message, hint));
                }
            }
            // People copy VS Code's `servers` into other clients' files.
            if matches!(client_by_path, Client::Unknown | Client::ClaudeCode) {
                file.client = client.unwrap_or(client_by_path);
            }
            let beside = [&keys[..keys.len() - 1], &["inputs"]].concat();
            if let Some(inputs) = member_at(&top, &beside) {
                file.prompts = inputs.value.clone().into();
            }
        }

        let projects = object_at(&top, &["projects"]).filter(|_| file.client == Client::ClaudeCode);
        for project in projects.iter().flat_map(|projects| &projects.properties) {
            let Some(list) = project.value.as_object().and_then(|own| object_at(own, &["mcpServers"])) else {
                continue;
            };
            if Path::new(project.name.as_str()) == start {
                lists.push(list);
            } else if !list.properties.is_empty() {
                file.other_projects += 1;
            }
        }
        if lists.is_empty() && projects.is_none() {
            lists.extend(file.unwrapped_list(&top));
            if lists.is_empty() && client_by_path == Client::Unknown {
                return Err(no_list());
            }
        }
        if file.client == Client::Opencode {
            file.add_tool_rules(&top);
        }
        for property in lists.iter().flat_map(|list| &list.properties) {
            let name = property.name.as_str();
            if !(file.is_bare && name == "$schema") {
                let entry =
                    RawEntry { line: lines.line_at(property.start()), value: property.value.clone().into() };
                file.entries.insert(name.to_owned(), entry);
            }
        }
        Ok(file)
    }

    fn add_tool_rules(&mut self, top: &ast::Object) {
        for property in ["tools", "permission"].into_iter().filter_map(|key| member(top, key)) {
            let Some(rules) = property.value.as_object() else {
                self.tool_rules.push(("*".to_owned(), property.value.clone().into()));
                continue;
            };
            for rule in &rules.properties {
                self.tool_rules.push((rule.name.as_str().to_owned(), rule.value.clone().into()));
            }
        }
    }

    /// opencode's list, or the top itself.
    fn unwrapped_list<'a, 'b>(&mut self, top: &'a ast::Object<'b>) -> Option<&'a ast::Object<'b>> {
        if let Some(list) = object_at(top, &["mcp"])
            && matches!(self.client, Client::Opencode | Client::Unknown)
        {
            self.client = Client::Opencode;
            return Some(list);
        }
        let is_entry = |property: &ast::ObjectProp| {
            property.value.as_object().is_some() || property.name.as_str() == "$schema"
        };
        self.is_bare = top.properties.iter().all(is_entry) && holds_servers(top);
        self.is_bare.then_some(top)
    }

    /// A plugin's repository may have a list for the people who work on it, under the same name.
    pub fn is_for_plugin(&self) -> bool {
        self.is_bare || self.settings.to_string().contains("${CLAUDE_PLUGIN_")
    }

    /// `None` unless the TOML `text`, which is `document`, is Codex's configuration.
    pub fn from_toml(text: &str, document: &Document, path: &Path) -> Option<Self> {
        if document.iter().any(|(key, ..)| key == "id") {
            return None;
        }
        let mut file = Self::new(Client::Codex, Value::Null);
        let Some((_, line, servers)) = document.iter().find(|(key, ..)| *key == "mcp-servers") else {
            let has_other_settings = document.iter().next().is_some();
            return (has_other_settings && Client::of_path(path) == Client::Codex).then_some(file);
        };
        let lines = LineIndex::new(text);
        let top = DeTable::parse(text).ok()?;
        let (_, spanned) = top.get_ref().iter().find(|(key, _)| plain_key(key.get_ref()) == "mcpservers")?;
        for name in spanned.get_ref().as_table()?.keys() {
            let value = servers[name.get_ref().as_ref()].clone();
            let entry = RawEntry { line: lines.line_at(name.span().start).max(line), value };
            file.entries.insert(name.get_ref().to_string(), entry);
        }
        Some(file)
    }
}
