//! The server lists of MCP clients. Each entry becomes a bridge's manifest.
//!
//! ```text
//! list_file (client) -> folders, surroundings -> restrictions -> entry -> Document
//! entry uses: server (variables, env_file), timeouts, tool_lists, other_keys
//! ```

mod client;
mod entry;
mod env_file;
mod folders;
mod list_file;
mod other_keys;
mod restrictions;
mod server;
mod surroundings;
#[cfg(test)]
mod tests;
mod timeouts;
mod tool_lists;
mod variables;

use std::collections::HashMap;
use std::path::PathBuf;

use hivemesh_addon_sdk::AddonId;
use hivemesh_registry::Digest;

use self::entry::{EntryReader, Members};
use self::folders::Folders;
pub use self::folders::User;
pub use self::list_file::ListFile;
use self::restrictions::{Restrictions, Subject};
use self::surroundings::Surroundings;
use self::variables::Variables;
use super::inputs::Inputs;
use super::locate::ManifestFile;
use crate::manifest::{Document, Problem, Severity, Unset};

pub struct ServerList {
    /// Where its servers run.
    pub folder: PathBuf,
    pub servers: Vec<ListedServer>,
}

pub enum ListedServer {
    Entry(ListedEntry),
    /// With its name. It also turns off an earlier list's entry of that name.
    Disabled(String),
    Skipped(Vec<Problem>),
}

pub struct ListedEntry {
    pub document: Document,
    pub extras: EntryExtras,
}

/// What an entry has beside its manifest's keys. The default is for a manifest that is no entry.
#[derive(Default)]
pub struct EntryExtras {
    pub name: Option<String>,
    pub problems: Vec<Problem>,
    pub exclude_if_present: Vec<String>,
    /// One of its own keys is wrong, which may be a restriction.
    pub is_forbidden: bool,
}

pub fn read(
    list: &ListFile,
    file: &ManifestFile,
    user: &User,
    unset: Unset,
    inputs: &mut Inputs,
) -> ServerList {
    let folders = Folders::new(file, list, user);
    let surroundings = Surroundings::read(list, file, &folders, user, inputs);
    let mut slug_counts = HashMap::new();
    for name in list.entries.keys() {
        *slug_counts.entry(slug(name)).or_default() += 1;
    }

    let mut servers = Vec::new();
    for (name, entry) in &list.entries {
        let variables = Variables {
            client: list.client,
            folders: &folders,
            folder: &file.folder,
            prompts: &list.prompts,
            inputs,
            uses_workspace: false,
            unreadable: None,
        };
        let reader = EntryReader {
            name,
            line: entry.line,
            path: &file.path,
            list,
            variables,
            unset,
            members: Members::default(),
            document: Document::default(),
            problems: Vec::new(),
        };
        let restrictions =
            Restrictions::of(&Subject { name, entry: &entry.value }, &surroundings, &user.start);
        let mut server = reader.read(addon_id(name, &slug_counts), entry.value.clone(), restrictions);
        if let (ListedServer::Entry(read), Some(why)) = (&mut server, &surroundings.unreadable) {
            read.extras.problems.push(Problem::error(entry.line, why, "mend that file"));
        }
        servers.push(server);
    }
    if list.entries.is_empty() {
        let problem = Problem::error(1, "it has no servers", "see Server lists in docs/existing-files.md");
        servers.push(ListedServer::Skipped(vec![Problem { severity: Severity::Warning, ..problem }]));
    }
    if list.other_projects > 0 {
        let message = format!("the servers of {} of its `projects` are left out", list.other_projects);
        let problem = Problem::error(1, message, "those of the folder that hivemesh is started in count");
        servers.push(ListedServer::Skipped(vec![Problem { severity: Severity::Warning, ..problem }]));
    }
    ServerList { folder: folders.working, servers }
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
