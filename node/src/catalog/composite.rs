//! One tool made of the commands that several addons contribute. Of two commands with one name, the later counts.

use std::collections::BTreeMap;
use std::fmt::Write;

use hivemesh_addon_sdk::{Json, Object, Value, json};

use super::{Definition, Entry, Table};

pub const PARAMETER: &str = "command";
pub const HELP: &str = "help";

pub struct Composite {
    pub tool: String,
    pub commands: Table,
}

fn parsed(definition: &Definition) -> Value {
    definition.text.parse().unwrap_or_default()
}

impl Composite {
    /// The listed commands that pass `allowed`.
    fn shown<'a>(
        &'a self,
        allowed: &'a dyn Fn(&Entry) -> bool,
    ) -> impl Iterator<Item = &'a Definition> + Clone {
        self.commands
            .entries()
            .iter()
            .filter(|entry| allowed(entry))
            .filter_map(|entry| entry.listing().map(|it| &**it))
    }

    pub fn names(&self, allowed: &dyn Fn(&Entry) -> bool) -> Vec<String> {
        self.shown(allowed).map(|command| command.name.to_string()).chain([HELP.to_owned()]).collect()
    }

    /// The tool's definition, or `None` if it has no command to show. Each parameter is optional here, and a
    /// call is then checked against its own command's schema.
    pub fn definition(&self, allowed: &dyn Fn(&Entry) -> bool) -> Option<Json> {
        self.shown(allowed).next()?;
        let mut description =
            format!("Runs the command that `{PARAMETER}` names. `{HELP}` shows each one's parameters.");
        let (mut forms, mut shared) = (BTreeMap::<String, Vec<Json>>::new(), Object::new());
        for command in self.shown(allowed) {
            let summary = parsed(command)["description"]
                .as_str()
                .and_then(|text| text.lines().next())
                .map(String::from);
            write!(description, "\n- {}: {}", command.name, summary.unwrap_or_default()).ok();
            for (name, form) in command.schema_part("properties").iter() {
                let known = forms.entry(name.into_owned()).or_default();
                known.extend((!known.contains(form)).then(|| form.clone()));
            }
            command
                .schema_part("$defs")
                .iter()
                .for_each(|(name, form)| shared.set(name.into_owned(), form.clone()));
        }
        let merged = forms.into_iter().map(|(name, forms)| match &forms[..] {
            [only] => (name, only.clone()),
            _ => (name, Object::new().with("anyOf", Json::array_of(&forms)).into()),
        });
        let properties = merged
            .collect::<Object>()
            .with(PARAMETER, json!({"type": "string", "enum": self.names(allowed)}));
        let mut schema = Object::new()
            .with("type", json!("object"))
            .with("properties", properties)
            .with("required", json!([PARAMETER]));
        if !shared.is_empty() {
            schema.set("$defs", shared);
        }
        let is_read_only =
            self.shown(allowed).all(|command| parsed(command)["annotations"]["readOnlyHint"] == true);
        let tool =
            Object::new().with("name", Json::of(&self.tool)).with("description", Json::of(&description));
        Some(
            tool.with("inputSchema", schema)
                .with("annotations", json!({"readOnlyHint": is_read_only}))
                .into(),
        )
    }

    pub fn help(&self, allowed: &dyn Fn(&Entry) -> bool) -> String {
        let mut text = format!("The commands of {}:\n", self.tool);
        for command in self.shown(allowed).map(parsed) {
            let (words, schema) =
                (|value: &Value| value.as_str().unwrap_or_default().to_owned(), &command["inputSchema"]);
            writeln!(text, "\n{}: {}", words(&command["name"]), words(&command["description"])).ok();
            for (name, form) in schema["properties"].as_object().into_iter().flatten() {
                let is_required =
                    schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
                let kind = form["type"].as_str().or(form["type"][0].as_str()).unwrap_or("any");
                let line = format!(
                    "  {name} ({kind}{}) {}",
                    if is_required { ", required" } else { "" },
                    words(&form["description"])
                );
                writeln!(text, "{}", line.trim_end()).ok();
            }
        }
        text
    }
}
