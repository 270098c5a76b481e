//! `hivemesh status` and `hivemesh tools`.

use anyhow::Result;
use hivemesh_addon_sdk::Json;

use super::client::Connection;
use super::print::{self, joined};
use crate::admin::report::{Addon, Instance, Node, Status, Tool, Tools};

const LONGEST_DESCRIPTION: usize = 70;

pub async fn status(connection: &Connection) -> Result<()> {
    let status: Status = connection.open().await?.read("status").await?;
    if connection.json {
        print::json(&status);
        return Ok(());
    }
    if let Some(why) = &status.registry_error {
        print::line(format!("The registry is away, so this is the state as last seen: {why}\n"));
    }
    match status.addons.is_empty() {
        true => print::line("There are no addons."),
        false => print::table(
            ["ADDON", "VERSION", "STATE", "NODES", "REASON"],
            status.addons.iter().map(addon_row),
        ),
    }
    for addon in &status.addons {
        addon.problems.iter().for_each(|problem| print::line(format!("{}: {problem}", addon.identity.id)));
    }
    print::line("");
    print::table(
        ["NODE", "ROLES", "ADDRESS", "GROUP", "NOTE"],
        status.nodes.iter().map(|node| node_row(node, &status)),
    );
    Ok(())
}

fn addon_row(addon: &Addon) -> [String; 5] {
    let place = |it: &Instance| {
        if it.state == addon.state { it.node.to_string() } else { format!("{} ({})", it.node, it.state) }
    };
    let (version, reason) =
        (addon.identity.version.clone().unwrap_or_default(), addon.reason.clone().unwrap_or_default());
    [
        addon.identity.id.to_string(),
        version,
        addon.state.to_string(),
        joined(addon.instances.iter().map(place)),
        reason,
    ]
}

fn node_row(node: &Node, status: &Status) -> [String; 5] {
    let roles = node.roles.iter().map(|role| format!("{role:?}").to_lowercase());
    let notes = [
        (status.coordinator.as_ref() == Some(&node.name), "elected"),
        (node.draining, "draining"),
        (!node.answers, "does not answer"),
    ];
    let notes = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note));
    [
        node.name.to_string(),
        joined(roles),
        node.address.clone().unwrap_or_default(),
        node.group.clone(),
        joined(notes),
    ]
}

pub async fn tools(connection: &Connection) -> Result<()> {
    let tools: Tools = connection.open().await?.read("tools").await?;
    match connection.json {
        true => print::json(&tools),
        false => {
            print::table(["TOOL", "ADDON", "OVERRIDES", "DESCRIPTION"], tools.tools.iter().map(tool_row))
        }
    }
    Ok(())
}

fn tool_row(tool: &Tool) -> [String; 4] {
    let description = tool.definition.as_ref().and_then(Json::object).map_or_else(
        || format!("(reserved, not listed: see `hivemesh why {}`)", tool.name),
        |it| {
            it.string("description").unwrap_or_default().trim().lines().next().unwrap_or_default().to_owned()
        },
    );
    let description = match description.char_indices().nth(LONGEST_DESCRIPTION).filter(|_| tool.listed) {
        Some((at, _)) => format!("{}…", &description[..at]),
        None => description,
    };
    [tool.name.to_string(), tool.addon.to_string(), joined(&tool.shadows), description]
}
