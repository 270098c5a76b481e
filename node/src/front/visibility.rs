//! What one caller may see of the catalog.

use hivemesh_addon_sdk::{AddonId, Json, Object, Result};

use crate::access::Caller;
use crate::catalog::{Catalog, Definition, Entry};
use crate::mcp::{List, Revision};

/// Rules know a command as `TOOL/COMMAND` and as `TOOL`, of the addon that contributes it.
pub fn command_name(tool: &str, command: &Entry) -> String {
    format!("{tool}/{}", command.name)
}

pub fn may_use_command(caller: &Caller, tool: &str, command: &Entry) -> bool {
    !caller.is_restricted() || caller.may(&command.owner, &[&command_name(tool, command), tool])
}

fn visible_definition(caller: &Caller, entry: &Entry, revision: Revision) -> Option<Json> {
    let definition = entry.listing()?;
    match &entry.composite {
        Some(composite) => composite.definition(&|command| may_use_command(caller, &entry.name, command)),
        None if caller.may(&entry.owner, &[&entry.name]) => Some(definition.text_for(revision).clone()),
        None => None,
    }
}

/// A tool's definition, if the caller's list has it.
pub fn tool(caller: &Caller, catalog: &Catalog, name: &str) -> Option<Json> {
    visible_definition(caller, catalog.table(List::Tools).get(name)?, Revision::MODERN)
}

pub fn page(
    caller: &Caller,
    catalog: &Catalog,
    list: List,
    cursor: Option<&str>,
    revision: Revision,
) -> Result<Object> {
    let table = catalog.table(list);
    if caller.is_restricted() {
        table.page_of(cursor, |entry| visible_definition(caller, entry, revision))
    } else {
        table.page(cursor, revision)
    }
}

/// A fingerprint of each list, which changes exactly when the caller's view of that list does.
pub fn fingerprints(caller: &Caller, catalog: &Catalog) -> [u64; 4] {
    if !caller.is_restricted() {
        return List::ALL.map(|list| catalog.table(list).fingerprint());
    }
    List::ALL.map(|list| {
        let mut sum = 0_u64;
        for entry in catalog.table(list).entries() {
            let fingerprint = match (&entry.composite, entry.listing()) {
                (Some(_), _) => visible_definition(caller, entry, Revision::MODERN)
                    .as_ref()
                    .map_or(0, Definition::fingerprint_of),
                (None, Some(definition)) if caller.may(&entry.owner, &[&entry.name]) => {
                    definition.fingerprint
                }
                _ => 0,
            };
            sum = sum.wrapping_add(fingerprint);
        }
        sum
    })
}

/// The instructions of each addon that has an entry which the caller may use.
pub fn instructions(caller: &Caller, catalog: &Catalog) -> Option<String> {
    let entries = || List::ALL.into_iter().flat_map(|list| catalog.table(list).entries());
    let uses =
        |addon: &AddonId| entries().any(|entry| entry.owner == *addon && caller.may(addon, &[&entry.name]));
    catalog.instructions(|addon| !caller.is_restricted() || uses(addon))
}
