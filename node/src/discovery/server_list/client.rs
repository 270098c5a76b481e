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

impl Client {
    /// For a file that has `mcpServers`, or its servers at the top.
    pub fn of_path(path: &Path) -> Self {
        let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let folder = path.parent().map(name_of).unwrap_or_default();
        match (&*folder, &*name_of(path)) {
            (".cursor", _) => Self::Cursor,
            (".vscode", _) => Self::VsCode,
            (".claude" | ".claude-plugin", _) | (_, ".mcp.json" | ".claude.json" | "managed-mcp.json") => {
                Self::ClaudeCode
            }
            (".gemini", _) | (_, "settings.json" | "gemini-extension.json") => Self::Gemini,
            (".roo", _) | (_, "cline_mcp_settings.json" | "mcp_settings.json") => Self::Cline,
            (".copilot", _) => Self::CopilotCli,
            (_, "claude_desktop_config.json") => Self::ClaudeDesktop,
            _ => Self::Unknown,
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
