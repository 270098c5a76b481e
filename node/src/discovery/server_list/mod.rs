//! The server lists of Claude Desktop, Claude Code, Cursor and VS Code. Each entry becomes a bridge's manifest.

mod entry;
mod variables;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use hivemesh_addon_sdk::{AddonId, Value};
use hivemesh_registry::Digest;
use jsonc_parser::ast;
use jsonc_parser::common::Ranged;

use self::entry::EntryReader;
use self::variables::Variables;
use super::inputs::Inputs;
use super::locate::ManifestFile;
use crate::manifest::{Document, Problem};
use crate::text_file::LineIndex;

const HINT: &str = r#"a server list looks like {"mcpServers": {"NAME": {"command": "npx", "args": []}}}"#;

pub struct ServerList {
    /// The project that the list belongs to, where its servers run.
    pub workspace: PathBuf,
    pub servers: Vec<ListedServer>,
}

pub struct ListedServer {
    /// The entry as a manifest, unless it is left out.
    pub document: Option<Document>,
    pub problems: Vec<Problem>,
}

pub fn read(text: &str, file: &ManifestFile, inputs: &mut Inputs) -> Result<ServerList, Problem> {
    let tree =
        jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default()).map_err(|error| {
            Problem::error(error.line_display(), format!("invalid JSON: {}", error.kind()), HINT)
        })?;
    let no_list = || Problem::error(1, "it has no `mcpServers` or `servers` object", HINT);
    let Some(ast::Value::Object(mut top)) = tree.value else { return Err(no_list()) };
    // VS Code's settings.json has the list one level down.
    let mut top = top.take_object("mcp").unwrap_or(top);
    let lists: Vec<_> =
        ["servers", "mcpServers"].into_iter().filter_map(|key| top.take_object(key)).collect();
    if lists.is_empty() {
        return Err(no_list());
    }

    let is_settings = file.folder.ends_with(".vscode") || file.folder.ends_with(".cursor");
    let workspace = match file.folder.parent() {
        Some(project) if is_settings => project.to_owned(),
        _ => file.folder.clone(),
    };
    let prompts = top.take("inputs").map(|property| Value::from(property.value)).unwrap_or_default();
    let variables = Variables { workspace: &workspace, inputs: &prompts };

    let lines = LineIndex::new(text);
    // Of a repeated name the last counts, as it does for the clients.
    let mut entries = BTreeMap::new();
    for property in lists.into_iter().flat_map(|list| list.properties) {
        let line = lines.line_at(property.start());
        entries.insert(property.name.into_string(), (line, property.value));
    }
    let mut slug_counts = HashMap::new();
    for name in entries.keys() {
        *slug_counts.entry(slug(name)).or_default() += 1;
    }

    let mut servers = Vec::new();
    for (name, (line, value)) in entries {
        let reader = EntryReader {
            name: &name,
            line,
            list: &file.path,
            variables: &variables,
            inputs,
            problems: Vec::new(),
        };
        servers.push(reader.read(addon_id(&name, &slug_counts), value.into()));
    }
    Ok(ServerList { workspace, servers })
}

/// The name's slug. A digest of the name is added if the slug is empty or another name has it too.
fn addon_id(name: &str, slug_counts: &HashMap<String, usize>) -> String {
    let mut id = slug(name);
    if id != name && (id.is_empty() || slug_counts[&id] > 1) {
        id = format!("{id:.100}-{:.8}", Digest::of(name.as_bytes()));
    }
    if id.is_empty() || id.starts_with('-') { format!("server{id}") } else { id }
}

/// As much of a name as an id can hold.
fn slug(name: &str) -> String {
    if name.parse::<AddonId>().is_ok() {
        return name.to_owned();
    }
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("{:.128}", words.collect::<Vec<_>>().join("-"))
}
