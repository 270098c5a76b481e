//! The settings that can restrict a list's servers: its own, and those in other files of its client.

use std::collections::BTreeSet;
use std::path::Path;

use hivemesh_addon_sdk::Value;

use super::client::Client;
use super::folders::{Folders, User};
use super::list_file::{ListFile, parse_json};
use crate::discovery::inputs::Inputs;
use crate::discovery::locate::ManifestFile;
use crate::manifest::Problem;

/// Claude Code's settings in a project or in the home folder.
const CLAUDE_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

pub struct Surroundings {
    pub client: Client,
    /// The whole content of each file.
    pub settings: Vec<Value>,
    /// opencode's, in PATH order.
    pub tool_rules: Vec<(String, Value)>,
}

impl Surroundings {
    /// Fails if one of the files cannot be read, because its restrictions would be lifted.
    pub fn read(
        list: &ListFile,
        file: &ManifestFile,
        folders: &Folders,
        user: &User,
        inputs: &mut Inputs,
    ) -> Result<Self, Problem> {
        let mut surroundings = Self { client: list.client, settings: Vec::new(), tool_rules: Vec::new() };
        let (earlier, later) = user.paths.split_at(file.path_index.min(user.paths.len()));
        for path in earlier {
            surroundings.add_other_list(path, user, inputs)?;
        }
        surroundings.add_list(list);
        for path in later.iter().skip(1) {
            surroundings.add_other_list(path, user, inputs)?;
        }
        if list.client == Client::ClaudeCode {
            for project in BTreeSet::from([&folders.root, &folders.workspace]) {
                for name in CLAUDE_SETTINGS {
                    let settings =
                        read_with(
                            &project.join(name),
                            inputs,
                            |text| Ok(parse_json(text)?.map(Value::from)),
                        )?;
                    surroundings.settings.extend(settings.flatten());
                }
            }
        }
        Ok(surroundings)
    }

    fn add_list(&mut self, list: &ListFile) {
        self.settings.push(list.settings.clone());
        self.tool_rules.extend_from_slice(&list.tool_rules);
    }

    /// These clients merge the user's file with the project's.
    fn add_other_list(&mut self, path: &Path, user: &User, inputs: &mut Inputs) -> Result<(), Problem> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let restricts_others = match self.client {
            Client::Gemini | Client::Opencode | Client::Zed => Client::of_path(&path) == self.client,
            Client::ClaudeCode => path.ends_with(".claude.json"),
            _ => false,
        };
        if restricts_others
            && let Some(other) =
                read_with(&path, inputs, |text| ListFile::from_json(text, &path, &user.start))?
        {
            self.add_list(&other);
        }
        Ok(())
    }
}

/// `None` if there is no such file.
fn read_with<T>(
    path: &Path,
    inputs: &mut Inputs,
    parse: impl FnOnce(&str) -> Result<T, Problem>,
) -> Result<Option<T>, Problem> {
    if !inputs.is_file(path.to_owned()) {
        return Ok(None);
    }
    let why = match inputs.read_text(path).map(|text| parse(&text)) {
        Ok(Ok(parsed)) => return Ok(Some(parsed)),
        Ok(Err(problem)) => format!("line {}: {}", problem.line, problem.message),
        Err(error) => error.to_string(),
    };
    // The message may be stored in the registry, so it has no more of the path than this.
    let name = path.strip_prefix(path.ancestors().nth(2).unwrap_or(path)).unwrap_or(path).display();
    Err(Problem::error(
        1,
        format!("{name}, which may restrict its servers, cannot be read: {why}"),
        "mend that file",
    ))
}
