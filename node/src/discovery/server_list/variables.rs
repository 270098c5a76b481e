//! Rewrites the clients' spellings of variables as a manifest's, so that they are expanded in one place.

use std::path::Path;

use hivemesh_addon_sdk::Value;

pub struct Variables<'a> {
    pub workspace: &'a Path,
    /// VS Code's `inputs`: what it would ask the user for.
    pub inputs: &'a Value,
}

/// `text` as a manifest would have to spell it.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

impl Variables<'_> {
    pub fn rewrite(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.rewrite_text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.rewrite(item)).collect(),
            Value::Object(members) => {
                let set = members.into_iter().filter(|(_, item)| !item.is_null());
                set.map(|(key, item)| (key, self.rewrite(item))).collect()
            }
            other => other,
        }
    }

    pub fn rewrite_text(&self, mut rest: &str) -> String {
        let mut out = String::new();
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inside, after)) = after.split_once('}')
        {
            out.extend([before, &self.variable(inside)]);
            rest = after;
        }
        out + rest
    }

    fn variable(&self, inside: &str) -> String {
        let (kind, argument) = match inside.split_once(':') {
            // `:-` begins a default, not an argument.
            Some((kind, argument)) if !argument.starts_with('-') => (kind, argument),
            _ => (inside, ""),
        };
        match (kind, argument) {
            ("workspaceFolder" | "workspaceRoot", _) => literal(&self.workspace.to_string_lossy()),
            ("workspaceFolderBasename", _) => {
                literal(&self.workspace.file_name().unwrap_or_default().to_string_lossy())
            }
            ("pathSeparator" | "/", _) => "/".to_owned(),
            ("userHome", _) => "${HOME}".to_owned(),
            ("env", name) => format!("${{{name}}}"),
            ("input", id) => {
                let input = self.inputs.as_array().into_iter().flatten().find(|input| input["id"] == id);
                let default =
                    input.and_then(|input| input["default"].as_str()).map(|default| format!(":-{default}"));
                let name = id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                format!("${{INPUT_{name}{}}}", default.unwrap_or_default())
            }
            _ => format!("${{{inside}}}"),
        }
    }
}
