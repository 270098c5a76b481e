//! The folders that a list's entries refer to. A project's list has its project. A list of the user's, or of a plugin,
//! serves every project, so its workspace is the folder that the node was started in.

use std::env;
use std::path::{Path, PathBuf};

use super::client::{Client, settings_folder};
use super::list_file::ListFile;
use crate::discovery::locate::ManifestFile;

/// Where the node is run.
pub struct User {
    pub home: PathBuf,
    /// The folder that the node was started in.
    pub start: PathBuf,
    /// Where programs keep the user's settings, beside the hidden folders in `home`.
    pub config: Vec<PathBuf>,
    /// All the PATHs that the node was given.
    pub paths: Vec<PathBuf>,
}

pub struct Folders {
    /// Where servers run, and what relative paths start from.
    pub working: PathBuf,
    pub workspace: PathBuf,
    /// The project, plugin or extension that the list is in.
    pub root: PathBuf,
    pub is_plugin: bool,
    home: PathBuf,
}

impl User {
    pub fn of_this_process(paths: &[PathBuf]) -> Self {
        let home = env::home_dir().map(|home| real(&home)).unwrap_or_else(|| "/".into());
        let config = env::var_os("XDG_CONFIG_HOME").map(|folder| real(folder.as_ref()));
        Self {
            start: env::current_dir().unwrap_or_else(|_| "/".into()),
            config: config.into_iter().chain([home.join("Library")]).collect(),
            home,
            paths: paths.to_vec(),
        }
    }

    fn keeps_settings_in(&self, folder: &Path) -> bool {
        let is_hidden = |inside: &Path| inside.as_os_str().as_encoded_bytes().starts_with(b".");
        folder.strip_prefix(&self.home).is_ok_and(is_hidden)
            || self.config.iter().any(|config| folder.starts_with(config))
    }
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

impl Folders {
    pub fn new(file: &ManifestFile, list: &ListFile, user: &User) -> Self {
        let name = file.path.file_name().unwrap_or_default();
        let settings_folder = settings_folder(&file.folder);
        let levels = settings_folder.map_or(0, |(name, _)| name.split('/').count());
        let root = file.folder.ancestors().nth(levels).unwrap_or(&file.folder).to_owned();
        let real_root = real(&root);

        let is_plugin = name == "gemini-extension.json"
            || file.folder.ends_with(".claude-plugin")
            || (name == ".mcp.json" && real_root.starts_with(user.home.join(".claude")))
            || (name == ".mcp.json" && root.join(".claude-plugin").is_dir() && list.is_for_plugin());
        let is_of_project = settings_folder.is_some() || name == ".mcp.json";
        let is_users =
            user.home.starts_with(&real_root) || (!is_of_project && user.keeps_settings_in(&real_root));
        let workspace = match list.settings["folders"][0]["path"].as_str() {
            Some(first) if list.client == Client::VsCode => root.join(first),
            _ if is_plugin || is_users => user.start.clone(),
            _ => root.clone(),
        };
        // These have no project, so relative paths in their lists can only mean the list's folder.
        let has_no_projects = matches!(list.client, Client::ClaudeDesktop | Client::Unknown);
        let working = if has_no_projects { root.clone() } else { workspace.clone() };
        Self { working, workspace, root, is_plugin, home: user.home.clone() }
    }

    /// Whether handing a server this folder would hand it all of the user's files.
    pub fn holds_home(&self, folder: &Path) -> bool {
        self.home.starts_with(real(folder))
    }
}
