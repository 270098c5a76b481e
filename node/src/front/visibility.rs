//! What one caller may see of the catalog.

use std::hash::{DefaultHasher, Hash, Hasher};

use hivemesh_addon_sdk::{AddonId, Json, Object, Result};

use crate::access::Caller;
use crate::catalog::{Catalog, Entry};
use crate::mcp::{List, Revision};

/// Rules know a command as `TOOL/COMMAND` and as `TOOL`, of the addon that contributes it.
pub fn command_name(tool: &str, command: &Entry) -> String {
    format!("{tool}/{}", command.name)
}

pub fn may_use_command(caller: &Caller, tool: &str, command: &Entry) -> bool {
    !caller.is_restricted() || caller.may(&command.owner, &[&command_name(tool, command), tool])
}

fn shown(caller: &Caller, entry: &Entry, revision: Revision) -> Option<Json> {
    let definition = entry.listing()?;
    match &entry.composite {
        Some(composite) => composite.definition(&|command| may_use_command(caller, &entry.name, command)),
        None => caller.may(&entry.owner, &[&entry.name]).then(|| definition.text_for(revision).clone()),
    }
}

/// A tool's definition, if the caller's list has it.
pub fn tool(caller: &Caller, catalog: &Catalog, name: &str) -> Option<Json> {
    shown(caller, catalog.table(List::Tools).get(name)?, Revision::MODERN)
}

pub fn page(
    caller: &Caller,
    catalog: &Catalog,
    list: List,
    cursor: Option<&str>,
    revision: Revision,
) -> Result<Object> {
    match caller.is_restricted() {
        true => catalog.table(list).page_of(cursor, |entry| shown(caller, entry, revision)),
        false => catalog.table(list).page(cursor, revision),
    }
}

/// Each changes exactly when that list of the caller's does.
pub fn fingerprints(caller: &Caller, catalog: &Catalog) -> [u64; 4] {
    List::ALL.map(|list| {
        let mut hasher = DefaultHasher::new();
        for entry in catalog.table(list).entries() {
            match (&entry.composite, entry.listing()) {
                (Some(_), _) => {
                    shown(caller, entry, Revision::MODERN).iter().for_each(|text| text.hash(&mut hasher))
                }
                (None, Some(definition)) if caller.may(&entry.owner, &[&entry.name]) => {
                    hasher.write_u64(definition.fingerprint)
                }
                _ => {}
            }
        }
        hasher.finish()
    })
}

/// The advice of the addons that the caller may use something of.
pub fn instructions(caller: &Caller, catalog: &Catalog) -> Option<String> {
    let entries = || List::ALL.into_iter().flat_map(|list| catalog.table(list).entries());
    let uses =
        |addon: &AddonId| entries().any(|entry| entry.owner == *addon && caller.may(addon, &[&entry.name]));
    catalog.instructions(|addon| !caller.is_restricted() || uses(addon))
}
