//! The settings that can restrict a list's servers: its own, and those in other files of its client.

use std::collections::BTreeSet;
use std::path::Path;

use hivemesh_addon_sdk::Value;

use super::client::Client;
use super::folders::{Folders, User};
use super::list_file::{ListFile, parse_json};
use crate::discovery::inputs::Inputs;
use crate::discovery::locate::ManifestFile;

/// Claude Code's settings in a project or in the home folder.
const CLAUDE_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

pub struct Surroundings {
    pub client: Client,
    /// The whole content of each file.
    pub settings: Vec<Value>,
    /// opencode's, in PATH order.
    pub tool_rules: Vec<(String, Value)>,
    /// Why one of the files cannot be read. No server may start without its restrictions.
    pub unreadable: Option<String>,
}

impl Surroundings {
    pub fn read(
        list: &ListFile,
        file: &ManifestFile,
        folders: &Folders,
        user: &User,
        inputs: &mut Inputs,
    ) -> Self {
        let mut surroundings =
            Self { client: list.client, settings: Vec::new(), tool_rules: Vec::new(), unreadable: None };
        for path in user.paths.iter().take(file.path_index) {
            surroundings.add_other_path(path, user, inputs);
        }
        surroundings.add_list(list);
        for path in user.paths.iter().skip(file.path_index + 1) {
            surroundings.add_other_path(path, user, inputs);
        }
        match list.client {
            Client::ClaudeCode => {
                for folder in BTreeSet::from([&user.home, &folders.root, &folders.workspace]) {
                    CLAUDE_SETTINGS
                        .iter()
                        .for_each(|name| surroundings.add_file(&folder.join(name), user, inputs));
                }
            }
            Client::VsCode
                if file.path.ends_with("mcp.json")
                    && Client::of_path(&file.whole_path()) == Client::VsCode =>
            {
                surroundings.add_file(&file.folder.join("settings.json"), user, inputs);
            }
            _ => {}
        }
        surroundings
    }

    fn add_list(&mut self, list: &ListFile) {
        self.settings.push(list.settings.clone());
        self.tool_rules.extend_from_slice(&list.tool_rules);
    }

    /// These clients merge the user's file with the project's.
    fn add_other_path(&mut self, path: &Path, user: &User, inputs: &mut Inputs) {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let is_of_client = Client::of_path(&path) == self.client;
        let restricts_others = match self.client {
            Client::Gemini | Client::Opencode | Client::Zed => is_of_client,
            Client::VsCode => is_of_client && path.ends_with("settings.json"),
            Client::ClaudeCode => path.ends_with(".claude.json"),
            _ => false,
        };
        if restricts_others {
            self.add_file(&path, user, inputs);
        }
    }

    /// One that is missing, or has only comments, restricts nothing.
    fn add_file(&mut self, path: &Path, user: &User, inputs: &mut Inputs) {
        if !inputs.is_file(path.to_owned()) {
            return;
        }
        let parse = |text: String| {
            parse_json(&text)?.map(|_| ListFile::from_json(&text, path, &user.start)).transpose()
        };
        let why = match inputs.read_text(path).map(parse) {
            Ok(Ok(other)) => return other.iter().for_each(|other| self.add_list(other)),
            Ok(Err(problem)) => format!("line {}: {}", problem.line, problem.message),
            Err(error) => error.to_string(),
        };
        // The message may be stored in the registry, so it has no more of the path than this.
        let name = path.strip_prefix(path.ancestors().nth(2).unwrap_or(path)).unwrap_or(path).display();
        self.unreadable.get_or_insert(format!("{name}, which may restrict it, cannot be read: {why}"));
    }
}
