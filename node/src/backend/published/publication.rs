//! From an addon's own definitions to those that are published: chosen, rewritten, prefixed and cut to length.

use std::collections::{HashMap, HashSet};

use hivemesh_addon_sdk::{Definitions, Json, Object};

use super::fixed::FixedArguments;
use crate::backend::tool_name;
use crate::manifest::{Flaw, Manifest, Selection, as_clients_spell, nearest};

#[derive(Clone, Default, PartialEq)]
pub struct Publication {
    prefix: Option<String>,
    selection: Selection,
    /// Without it, only a prefixed name is cut.
    max_name_length: Option<usize>,
    is_from_list: bool,
}

/// The way back from published names.
#[derive(Default)]
pub struct Originals {
    pub tools: HashMap<String, OriginalTool>,
    pub prompts: HashMap<String, String>,
    pub warnings: Vec<Flaw>,
}

pub struct OriginalTool {
    pub name: String,
    pub fixed: Option<FixedArguments>,
}

impl Publication {
    pub fn new(manifest: &Manifest, max_name_length: Option<usize>) -> Self {
        let Manifest { prefix, selection, is_from_list, .. } = manifest;
        Self {
            prefix: prefix.clone(),
            selection: selection.clone(),
            max_name_length,
            is_from_list: *is_from_list,
        }
    }

    pub fn changes_nothing(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_from_list(&self) -> bool {
        self.is_from_list
    }

    pub fn tool_name(&self, own: &str) -> String {
        let renamed = self.selection.rewrites.get(own).and_then(|rewrite| rewrite.name.as_deref());
        self.name(renamed.unwrap_or(own))
    }

    /// One that had to be altered ends in a tag that keeps it distinct. No other addon can change it.
    fn name(&self, name: &str) -> String {
        let (plain, max_length) = match (&self.prefix, self.max_name_length) {
            (Some(prefix), length) => (format!("{prefix}__{name}"), length.unwrap_or(tool_name::MAX_LENGTH)),
            (None, Some(length)) if name.len() > length => (name.to_owned(), length),
            (None, _) => return name.to_owned(),
        };
        let safe = as_clients_spell(&plain);
        if safe == plain && safe.len() <= max_length {
            safe
        } else {
            tool_name::tagged(&safe, &plain, max_length)
        }
    }

    pub fn apply(&self, definitions: &mut Definitions) -> Originals {
        let mut originals = Originals::default();
        let tools: Vec<_> = std::mem::take(&mut definitions.tools).into_iter().map(Named::new).collect();
        let own_names: Vec<_> = tools.iter().filter_map(|tool| tool.name.as_deref()).collect();
        let composites = definitions.commands.iter().map(|command| command.tool.as_str());
        originals.warnings = self.unmatched(&own_names, &composites.collect::<Vec<_>>());
        definitions.tools = self.publish_tools(tools, &mut originals);

        definitions.commands.retain(|command| self.selection.admits(&command.tool));
        for command in &definitions.commands {
            originals
                .tools
                .insert(command.tool.clone(), OriginalTool { name: command.tool.clone(), fixed: None });
        }
        for prompt in &mut definitions.prompts {
            if let Named { name: Some(own), members } = Named::new(prompt.clone()) {
                let name = self.name(&own);
                *prompt = members.with("name", Json::of(&name)).into();
                originals.prompts.insert(name, own);
            }
        }
        if let (Some(advice), Some(prefix)) = (&mut definitions.instructions, &self.prefix) {
            *advice = format!("The names of its tools and prompts begin with `{prefix}__`.\n\n{advice}");
        }
        definitions.shares_no_resources = self.is_from_list;
        originals
    }

    fn publish_tools(&self, mut tools: Vec<Named>, originals: &mut Originals) -> Vec<Json> {
        tools.retain(|tool| tool.name.as_ref().is_none_or(|own| self.selection.admits(own)));
        let new_name = |own: &String| self.selection.rewrites.get(own)?.name.as_ref();
        let given_names: HashSet<_> = tools.iter().filter_map(|tool| new_name(tool.name.as_ref()?)).collect();
        let mut published = Vec::new();
        for Named { name, mut members } in tools {
            // The catalog reports a tool that has no name.
            let Some(own) = name else {
                published.push(members.into());
                continue;
            };
            if new_name(&own).is_none() && given_names.contains(&own) {
                let message =
                    format!("its own tool {own} is left out, because `rewrite` gives another that name");
                originals.warnings.push(Flaw::warning("rewrite", message, "rename or exclude it"));
                continue;
            }
            let name = self.tool_name(&own);
            members.set("name", Json::of(&name));
            let fixed = self.rewrite(&own, &mut members, &mut originals.warnings);
            published.push(members.into());
            originals.tools.entry(name).or_insert(OriginalTool { name: own, fixed });
        }
        published
    }

    fn rewrite(&self, own: &str, tool: &mut Object, warnings: &mut Vec<Flaw>) -> Option<FixedArguments> {
        let rewrite = self.selection.rewrites.get(own)?;
        if let Some(description) = &rewrite.description {
            tool.set("description", Json::of(description));
        }
        if rewrite.arguments.is_empty() {
            return None;
        }
        let mut schema = tool.get("inputSchema").and_then(Json::object).unwrap_or_default();
        let fixed = FixedArguments::take_from(&mut schema, &rewrite.arguments);
        for name in fixed.undeclared() {
            let message =
                format!("`rewrite` fixes the argument {name}, which the tool {own} does not declare");
            warnings.push(Flaw::warning("rewrite", message, suggestion(&name, fixed.other_names())));
        }
        tool.set("inputSchema", schema);
        Some(fixed)
    }

    /// A warning for each pattern and rewrite that names none of the tools. A composite tool is not the addon's to rewrite.
    fn unmatched(&self, own_names: &[&str], composites: &[&str]) -> Vec<Flaw> {
        let Selection { include, exclude, rewrites, .. } = &self.selection;
        let mut unmatched = Vec::new();
        for (key, patterns) in [("include", include.as_deref().unwrap_or_default()), ("exclude", exclude)] {
            let unused = patterns
                .iter()
                .filter(|pattern| !own_names.iter().chain(composites).any(|name| pattern.matches(name)));
            unmatched.extend(unused.map(|pattern| (key, pattern.to_string())));
        }
        let unused = rewrites.keys().filter(|tool| !own_names.contains(&tool.as_str()));
        unmatched.extend(unused.map(|tool| ("rewrite", tool.clone())));
        let warning = |(key, text): (&'static str, String)| {
            let message = format!("`{key}` has {text:?}, which matches none of its tools");
            Flaw::warning(key, message, suggestion(&text, own_names.iter().copied()))
        };
        unmatched.into_iter().map(warning).collect()
    }
}

fn suggestion<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    match nearest(word, known) {
        Some(near) => format!("did you mean {near:?}?"),
        None => "use the addon's own names, with no prefix".to_owned(),
    }
}

struct Named {
    name: Option<String>,
    members: Object,
}

impl Named {
    fn new(definition: Json) -> Self {
        let members = definition.object().unwrap_or_default();
        Self { name: members.string("name").map(String::from), members }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn published(prefix: &str, name: &str, max_name_length: Option<usize>) -> String {
        Publication { prefix: Some(prefix.to_owned()), max_name_length, ..Publication::default() }.name(name)
    }

    #[test]
    fn an_ordinary_name_is_only_prefixed() {
        assert_eq!(published("acme", "read-file_2", None), "acme__read-file_2");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn every_name_is_one_that_clients_accept_and_stays_distinct(
            prefix in ".{1,70}",
            name in ".{0,70}",
            length in prop::option::of(16..=64usize),
        ) {
            let made = published(&prefix, &name, length);
            prop_assert!(made.len() <= length.unwrap_or(64));
            prop_assert!(made.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)));
            prop_assert_ne!(published(&prefix, &format!("{name}."), length), published(&prefix, &format!("{name}/"), length));
        }
    }
}
