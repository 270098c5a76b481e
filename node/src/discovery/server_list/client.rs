//! The clients whose lists are read, and where they differ.

use std::path::Path;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    VsCode,
    Gemini,
    Codex,
    Zed,
    Opencode,
    /// Or Roo Code.
    Cline,
    CopilotCli,
    /// It has `mcpServers`, in a file whose name and folder do not tell.
    Unknown,
}

/// What an entry's `timeout` means.
pub struct TimeoutRule {
    pub unit: Duration,
    pub limits_start: bool,
}

/// Where clients keep their settings, in a project or in the home folder.
const SETTINGS_FOLDERS: [(&str, Client); 12] = [
    (".claude", Client::ClaudeCode),
    (".claude-plugin", Client::ClaudeCode),
    (".codex", Client::Codex),
    (".copilot", Client::CopilotCli),
    (".cursor", Client::Cursor),
    (".devcontainer", Client::VsCode),
    (".gemini", Client::Gemini),
    (".kiro/settings", Client::Unknown),
    (".opencode", Client::Opencode),
    (".roo", Client::Cline),
    (".vscode", Client::VsCode),
    (".zed", Client::Zed),
];

/// The name that `folder` ends with, and its client, if it is one of those.
pub fn settings_folder(folder: &Path) -> Option<(&'static str, Client)> {
    SETTINGS_FOLDERS.into_iter().find(|(name, _)| folder.ends_with(name))
}

impl Client {
    pub fn of_path(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        match &*name {
            ".mcp.json" | ".claude.json" | "managed-mcp.json" => Self::ClaudeCode,
            "claude_desktop_config.json" => Self::ClaudeDesktop,
            "gemini-extension.json" => Self::Gemini,
            "opencode.json" | "opencode.jsonc" => Self::Opencode,
            "cline_mcp_settings.json" | "mcp_settings.json" => Self::Cline,
            "settings.json" if path.ends_with("zed/settings.json") => Self::Zed,
            "settings.json" | "mcp.json" if path.with_file_name("").ends_with("User") => Self::VsCode,
            _ => settings_folder(path.parent().unwrap_or(path)).map_or(Self::Unknown, |(_, client)| client),
        }
    }

    /// `None` if the client has no such key, so that its unit is anyone's guess.
    pub fn timeout_rule(self) -> Option<TimeoutRule> {
        let (unit, limits_start) = match self {
            Self::ClaudeCode | Self::CopilotCli => (Duration::from_millis(1), false),
            Self::Gemini | Self::Opencode => (Duration::from_millis(1), true),
            Self::Zed | Self::Cline => (Duration::from_secs(1), false),
            Self::ClaudeDesktop | Self::Cursor | Self::VsCode | Self::Codex | Self::Unknown => return None,
        };
        Some(TimeoutRule { unit, limits_start })
    }
}
