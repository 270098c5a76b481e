//! One tool made of the commands that several addons contribute. Of two commands with one name, the later counts.

use std::collections::BTreeMap;
use std::fmt::Write;

use hivemesh_addon_sdk::{Json, Object, Value, json};

use super::claims::Claims;
use super::{Definition, Entry};

pub const PARAMETER: &str = "command";
pub const HELP: &str = "help";

pub struct Composite {
    pub tool: String,
    pub commands: Claims,
}

impl Composite {
    /// The listed commands that pass `allowed`.
    fn shown(&self, allowed: &dyn Fn(&Entry) -> bool) -> Vec<&Definition> {
        let commands = self.commands.entries().iter().filter(|command| allowed(command));
        commands.filter_map(Entry::listing).map(|definition| &**definition).collect()
    }

    pub fn names(&self, allowed: &dyn Fn(&Entry) -> bool) -> Vec<String> {
        self.shown(allowed).iter().map(|command| command.name.to_string()).chain([HELP.to_owned()]).collect()
    }

    /// The tool's definition, or `None` if it has no command to show.
    pub fn definition(&self, allowed: &dyn Fn(&Entry) -> bool) -> Option<Json> {
        let commands = self.shown(allowed);
        if commands.is_empty() {
            return None;
        }
        let mut description =
            format!("Runs the command that `{PARAMETER}` names. `{HELP}` shows each one's parameters.");
        let mut is_read_only = true;
        for command in &commands {
            let members = parsed(command);
            let summary = text(&members["description"]).lines().next().unwrap_or_default();
            write!(description, "\n- {}: {summary}", command.name).ok();
            is_read_only &= members["annotations"]["readOnlyHint"] == true;
        }
        let tool = Object::new()
            .with("name", Json::of(&self.tool))
            .with("description", Json::of(&description))
            .with("inputSchema", input_schema(&commands, &self.names(allowed)))
            .with("annotations", json!({"readOnlyHint": is_read_only}));
        Some(tool.into())
    }

    pub fn help(&self, allowed: &dyn Fn(&Entry) -> bool) -> String {
        let mut help = format!("The commands of {}:\n", self.tool);
        for command in self.shown(allowed).into_iter().map(parsed) {
            writeln!(help, "\n{}: {}", text(&command["name"]), text(&command["description"])).ok();
            let schema = &command["inputSchema"];
            for (name, property) in schema["properties"].as_object().into_iter().flatten() {
                let is_required =
                    schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
                let required = if is_required { ", required" } else { "" };
                let kind = property["type"].as_str().or(property["type"][0].as_str()).unwrap_or("any");
                let line = format!("  {name} ({kind}{required}) {}", text(&property["description"]));
                writeln!(help, "{}", line.trim_end()).ok();
            }
        }
        help
    }
}

/// Each parameter is optional here. A call is then checked against its own command's schema.
fn input_schema(commands: &[&Definition], names: &[String]) -> Object {
    let mut schemas_by_parameter = BTreeMap::<String, Vec<Json>>::new();
    let mut defs = Object::new();
    for command in commands {
        for (name, schema) in command.schema_part("properties").iter() {
            let schemas = schemas_by_parameter.entry(name.into_owned()).or_default();
            if !schemas.contains(schema) {
                schemas.push(schema.clone());
            }
        }
        for (name, schema) in command.schema_part("$defs").iter() {
            defs.set(name.into_owned(), schema.clone());
        }
    }
    let properties = schemas_by_parameter.into_iter().map(|(name, schemas)| match &schemas[..] {
        [only] => (name, only.clone()),
        _ => (name, Object::new().with("anyOf", Json::array_of(&schemas)).into()),
    });
    let properties = properties.collect::<Object>().with(PARAMETER, json!({"type": "string", "enum": names}));
    let mut schema = Object::new()
        .with("type", json!("object"))
        .with("properties", properties)
        .with("required", json!([PARAMETER]));
    if !defs.is_empty() {
        schema.set("$defs", defs);
    }
    schema
}

fn parsed(definition: &Definition) -> Value {
    definition.text.parse().unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
