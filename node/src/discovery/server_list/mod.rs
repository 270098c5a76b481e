//! The server lists of Claude Desktop, Claude Code, Cursor and VS Code. Each entry becomes a bridge's manifest.

mod entry;
mod variables;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use crate::manifest::{Document, Problem};
use hivemesh_addon_sdk::{AddonId, Value};
use hivemesh_registry::Digest;
use jsonc_parser::ast;
use jsonc_parser::common::Ranged;

use self::entry::Entry;
use self::variables::Variables;

const HINT: &str = r#"a server list looks like {"mcpServers": {"NAME": {"command": "npx", "args": []}}}"#;

pub struct ServerList {
    /// The project that the list belongs to, where its servers run.
    pub workspace: PathBuf,
    /// Each entry's manifest, unless it is left out, and what is wrong with the entry.
    pub servers: Vec<(Option<Document>, Vec<Problem>)>,
}

pub fn read(text: &str, path: &Path, folder: &Path) -> Result<ServerList, Problem> {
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

    let is_settings = folder.ends_with(".vscode") || folder.ends_with(".cursor");
    let workspace = folder.parent().filter(|_| is_settings).unwrap_or(folder).to_owned();
    let inputs = top.take("inputs").map(|it| Value::from(it.value)).unwrap_or_default();
    let variables = Variables { workspace: &workspace, inputs: &inputs };
    let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    // Of a repeated name the last counts, as it does for the clients.
    let entries: BTreeMap<_, _> = (lists.into_iter().flat_map(|list| list.properties))
        .map(|it| (breaks.partition_point(|&at| at < it.start()) + 1, it))
        .map(|(line, it)| (it.name.into_string(), (line, it.value)))
        .collect();
    let mut uses = HashMap::<_, usize>::new();
    entries.keys().for_each(|name| *uses.entry(slug(name)).or_default() += 1);

    let servers = entries.into_iter().map(|(name, (line, value))| {
        let id = match slug(&name) {
            slug if slug == name || (!slug.is_empty() && uses[&slug] == 1) => slug,
            slug => format!("{slug:.100}-{:.8}", Digest::of(name.as_bytes())),
        };
        let id = if id.is_empty() || id.starts_with('-') { format!("server{id}") } else { id };
        Entry { name: &name, line, variables: &variables, problems: Vec::new() }.read(id, value.into(), path)
    });
    let servers = servers.collect();
    Ok(ServerList { workspace, servers })
}

/// As much of a name as an id can hold.
fn slug(name: &str) -> String {
    if name.parse::<AddonId>().is_ok() {
        return name.to_owned();
    }
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("{:.128}", words.collect::<Vec<_>>().join("-"))
}
