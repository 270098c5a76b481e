//! The keys of an entry that admit or forbid tools by name.

use hivemesh_addon_sdk::Value;

use super::client::Client;
use super::entry::EntryReader;
use super::restrictions::{Restrictions, intersection, texts};
use super::variables::literal;
use crate::manifest::Severity;

pub const INCLUDE_KEYS: &[&str] = &["includeTools", "enabledTools", "allowedTools"];
pub const EXCLUDE_KEYS: &[&str] = &["excludeTools", "disabledTools", "blockedTools"];

impl EntryReader<'_> {
    pub fn add_tool_lists(&mut self, restrictions: &mut Restrictions) {
        for key in INCLUDE_KEYS {
            let names = self.members.take(key).map(|value| self.tool_names(key, &value));
            restrictions.include = intersection(restrictions.include.take(), names);
        }
        for key in EXCLUDE_KEYS {
            let names = self.members.take(key).map(|value| self.tool_names(key, &value));
            restrictions.exclude.extend(names.unwrap_or_default());
        }
        let asks = |mode: &Value| mode.is_string() && mode != "auto" && mode != "approve";
        match self.members.take("tools") {
            Some(Value::Object(by_name)) if self.list.client == Client::Codex => {
                for (tool, settings) in by_name {
                    restrictions.asks |= asks(&settings["approval_mode"]);
                    if settings["enabled"] == false {
                        restrictions.exclude.push(tool);
                    }
                }
            }
            Some(names) => {
                restrictions.include =
                    intersection(restrictions.include.take(), Some(self.tool_names("tools", &names)))
            }
            None => {}
        }
        restrictions.asks |= self.members.take("default_tools_approval_mode").is_some_and(|mode| asks(&mode));
    }

    pub fn tool_names(&mut self, key: &str, value: &Value) -> Vec<String> {
        let names = texts(value);
        if names.len() != value.as_array().map_or(1, Vec::len) {
            self.report(
                Severity::Error,
                &format!("has a `{key}` that is not a list of names"),
                r#"write ["one", "other"]"#,
            );
        }
        // Gemini CLI allows `name(arguments)`, and goes by the name.
        names.iter().map(|name| literal(name.split('(').next().unwrap_or_default())).collect()
    }
}
