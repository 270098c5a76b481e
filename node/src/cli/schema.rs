//! `hivemesh schema`: JSON Schemas for editors, made from the same tables that the files are read with.

use clap::{Arg, ArgAction, Args, CommandFactory, ValueEnum};
use hivemesh_addon_sdk::{Value, json};

use super::{Command, config, print};
use crate::manifest::Manifest;

#[derive(Args)]
pub struct Schema {
    /// The kind of file
    of: FileKind,
}

#[derive(Clone, Copy, ValueEnum)]
enum FileKind {
    Manifest,
    Config,
}

impl Schema {
    pub fn run(self) {
        print::json(&self.of.schema());
    }
}

impl FileKind {
    fn schema(self) -> Value {
        let (title, mut schema) = match self {
            Self::Manifest => ("hivemesh addon manifest", Manifest::schema()),
            Self::Config => ("hivemesh node config", config_schema()),
        };
        schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
        schema["title"] = json!(title);
        schema
    }
}

fn config_schema() -> Value {
    let command = Command::command();
    let flags = command.find_subcommand("serve").into_iter().flat_map(clap::Command::get_arguments);
    let keys = flags.map(|flag| (config::key(flag), key_schema(flag))).filter(|(key, _)| key != "config");
    json!({"type": "object", "properties": keys.collect::<Value>(), "additionalProperties": false})
}

fn key_schema(flag: &Arg) -> Value {
    let choices: Vec<_> =
        flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    let mut single = json!({"type": ["string", "number"]});
    if !choices.is_empty() {
        single["examples"] = json!(choices);
    }
    let mut schema = match flag.get_action() {
        ArgAction::SetTrue => json!({"type": "boolean"}),
        ArgAction::Append => json!({"type": ["array", "string"], "items": single}),
        _ => single,
    };
    schema["description"] = json!(flag.get_help().map(ToString::to_string).unwrap_or_default());
    if let [default] = flag.get_default_values() {
        schema["default"] = json!(default.to_string_lossy());
    }
    schema
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::Document;

    fn accepts(file: FileKind, toml: &str) -> bool {
        let document = Document::from_toml(toml).unwrap();
        let keys: Value = document.iter().map(|(key, _, value)| (key, value.clone())).collect();
        jsonschema::is_valid(&file.schema(), &keys)
    }

    #[test]
    fn the_published_schemas_are_those_of_the_code() {
        for (file, name, published) in [
            (FileKind::Manifest, "manifest", include_str!("../../../schemas/manifest.json")),
            (FileKind::Config, "config", include_str!("../../../schemas/config.json")),
        ] {
            assert!(
                serde_json::from_str::<Value>(published).is_ok_and(|schema| schema == file.schema()),
                "a key has changed: run `cargo run -q -- schema {name} > schemas/{name}.json`"
            );
        }
    }

    #[test]
    fn the_schemas_accept_good_files_and_refuse_mistakes() {
        let manifest =
            "id = 'a'\ntype = 'mcp-bridge'\ncommand = ['a']\nqueue = '${QUEUE}'\nconcurrency = 2\n";
        assert!(accepts(FileKind::Manifest, manifest));
        assert!(!accepts(FileKind::Manifest, &manifest.replace("mcp-bridge", "bridge")));
        assert!(!accepts(FileKind::Manifest, &manifest.replace("['a']", "'a'")));
        assert!(!accepts(FileKind::Manifest, &manifest.replace("id = 'a'", "")));
        assert!(accepts(FileKind::Config, "addons = ['a']\nstdio = true\nroles = ['host']\nlease = '5s'"));
        assert!(!accepts(FileKind::Config, "lisen = 'localhost:80'"));
    }
}
