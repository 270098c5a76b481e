//! `hivemesh tools`: each tool with its owner and the addons that it overrides.

use anyhow::Result;
use hivemesh_addon_sdk::Json;

use super::client::Connection;
use super::print::{self, joined};
use super::table;
use crate::admin::report::{Tool, Tools};

const MAX_DESCRIPTION_WIDTH: usize = 70;

pub async fn run(connection: &Connection) -> Result<()> {
    let tools: Tools = connection.open().await?.read("tools").await?;
    if connection.json {
        print::json(&tools);
    } else {
        table::print(["TOOL", "ADDON", "OVERRIDES", "DESCRIPTION"], tools.tools.iter().map(tool_row));
    }
    Ok(())
}

fn tool_row(tool: &Tool) -> [String; 4] {
    let mut description = match tool.definition.as_ref().and_then(Json::object) {
        Some(definition) => {
            let whole = definition.string("description").unwrap_or_default();
            whole.trim().lines().next().unwrap_or_default().to_owned()
        }
        None => format!("(reserved, not listed: see `hivemesh why {}`)", tool.name),
    };
    if tool.listed {
        description = print::truncated(&description, MAX_DESCRIPTION_WIDTH);
    }
    [tool.name.to_string(), tool.addon.to_string(), joined(&tool.shadows), description]
}
