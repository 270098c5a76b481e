//! One set of an addon's definitions, checked. It is parsed once, and shared by every catalog that uses it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use hivemesh_addon_sdk::{Definitions, Json};
use hivemesh_registry::Digest;

use super::composite::{HELP, PARAMETER};
use super::definition::{Checker, Definition, Rejected};
use crate::mcp::List;

/// A name's definition, or why it cannot be used.
pub type Checked = Result<Arc<Definition>, Arc<str>>;

/// Names with their definitions, in the addon's own order.
pub type Entries = [(Arc<str>, Checked)];

pub struct Version {
    pub digest: Digest,
    lists: [Box<Entries>; 4],
    /// By composite tool.
    pub commands: BTreeMap<String, Box<Entries>>,
    /// All but the lists and the commands.
    pub rest: Definitions,
    /// A sentence for each definition that was left out.
    pub problems: Vec<String>,
}

impl Version {
    pub fn new(digest: Digest, mut rest: Definitions) -> Self {
        let mut problems = Vec::new();
        let checker = if rest.checks_own_arguments { Checker::Addon } else { Checker::Node };
        let lists = List::ALL.map(|list| {
            let definitions = std::mem::take(list.of(&mut rest))
                .into_iter()
                .map(|text| Definition::new(list, text, checker));
            collect_entries(list.noun(), definitions, &mut problems)
        });
        let mut by_tool = BTreeMap::<_, Vec<_>>::new();
        for command in std::mem::take(&mut rest.commands) {
            by_tool.entry(command.tool).or_default().push(command_definition(command.definition, checker));
        }
        let commands = by_tool
            .into_iter()
            .map(|(tool, commands)| (tool, collect_entries("command", commands, &mut problems)))
            .collect();
        Self { digest, lists, commands, rest, problems }
    }

    pub fn entries(&self, list: List) -> &Entries {
        &self.lists[list as usize]
    }
}

fn command_definition(text: Json, checker: Checker) -> Result<Definition, Rejected> {
    let definition = Definition::new(List::Tools, text, checker)?;
    if *definition.name == *HELP || definition.schema_part("properties").get(PARAMETER).is_some() {
        return Err(Rejected {
            name: None,
            why: format!("the command `{HELP}` and the parameter `{PARAMETER}` are the composite tool's own"),
        });
    }
    Ok(definition)
}

/// One entry for each name. Rejected and repeated definitions are reported in `problems`.
fn collect_entries(
    noun: &str,
    definitions: impl IntoIterator<Item = Result<Definition, Rejected>>,
    problems: &mut Vec<String>,
) -> Box<Entries> {
    let mut entries = Vec::new();
    let mut names = HashSet::new();
    for (definition, number) in definitions.into_iter().zip(1..) {
        let (name, checked) = match definition {
            Ok(definition) => (definition.name.clone(), Ok(Arc::new(definition))),
            Err(Rejected { name: Some(name), why }) => {
                problems.push(format!("its {noun} {name:?} is left out: {why}"));
                (name, Err(why.into()))
            }
            Err(Rejected { name: None, why }) => {
                problems.push(format!("its {noun} number {number} is left out: {why}"));
                continue;
            }
        };
        if names.insert(name.clone()) {
            entries.push((name, checked));
        } else {
            problems.push(format!("it defines the {noun} {name:?} twice, and the first counts"));
        }
    }
    entries.into()
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}
