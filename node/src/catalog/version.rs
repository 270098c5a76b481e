//! One set of an addon's definitions, checked. It is parsed once, and shared by every catalog that uses it.

use std::collections::HashSet;
use std::sync::Arc;

use hivemesh_addon_sdk::{Definitions, SchemaExtension};
use hivemesh_registry::Digest;

use super::definition::{Definition, Rejected};
use crate::mcp::List;

/// A name's definition, or why it cannot be used.
pub type Checked = Result<Arc<Definition>, Arc<str>>;

pub struct Version {
    pub digest: Digest,
    lists: [Vec<(Arc<str>, Checked)>; 4],
    pub instructions: Option<String>,
    pub extensions: Vec<SchemaExtension>,
    /// A sentence for each definition that was left out.
    pub problems: Vec<String>,
}

impl Version {
    pub fn new(digest: Digest, mut definitions: Definitions) -> Self {
        let mut problems = Vec::new();
        let lists = List::ALL.map(|list| {
            let (mut entries, mut names, noun) = (Vec::new(), HashSet::new(), list.noun());
            for (index, text) in std::mem::take(list.of(&mut definitions)).into_iter().enumerate() {
                let (name, checked) = match Definition::new(list, text) {
                    Ok(definition) => (definition.name.clone(), Ok(Arc::new(definition))),
                    Err(Rejected { name: Some(name), why }) => {
                        problems.push(format!("its {noun} {name:?} is left out: {why}"));
                        (name, Err(why.into()))
                    }
                    Err(Rejected { name: None, why }) => {
                        problems.push(format!("its {noun} number {} is left out: {why}", index + 1));
                        continue;
                    }
                };
                if names.insert(name.clone()) {
                    entries.push((name, checked));
                } else {
                    problems.push(format!("it defines the {noun} {name:?} twice, and the first counts"));
                }
            }
            entries
        });
        Self {
            digest,
            lists,
            instructions: definitions.instructions,
            extensions: definitions.schema_extensions,
            problems,
        }
    }

    /// In the addon's own order.
    pub fn entries(&self, list: List) -> &[(Arc<str>, Checked)] {
        &self.lists[list as usize]
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}
