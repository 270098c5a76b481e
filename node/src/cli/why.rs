//! `hivemesh why`: follows an addon's dependencies to the root cause of its state.

use anyhow::{Result, bail};
use clap::Args;
use hivemesh_addon_sdk::AddonId;
use serde::Serialize;

use super::client::Connection;
use super::print::{self, joined};
use crate::admin::report::{Addon, Status, Tool, Tools};
use crate::manifest::nearest;

#[derive(Args)]
pub struct Why {
    #[arg(value_name = "ADDON-OR-TOOL")]
    name: String,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Explanation<'a> {
    tool: Option<Tool>,
    /// The addon, then each dependency that explains the one before.
    chain: Vec<&'a Addon>,
}

impl Why {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.open().await?;
        let status: Status = client.read("status").await?;
        let find = |id: &str| status.addons.iter().find(|addon| addon.identity.id.as_str() == id);
        let mut matching: Tools = client.submit("tool", &self.name).await?;
        // If an addon and a tool have the same name, the addon is meant.
        let tool = if find(&self.name).is_some() { None } else { matching.tools.pop() };
        let first = find(tool.as_ref().map_or(&self.name, |tool| tool.addon.as_str()));
        if first.is_none() && tool.is_none() {
            let tools: Tools = client.read("tools").await?;
            let known =
                status.order.iter().map(AddonId::as_str).chain(tools.tools.iter().map(|tool| &*tool.name));
            let hint =
                nearest(&self.name, known).map(|near| format!("; did you mean {near}?")).unwrap_or_default();
            bail!("there is no addon or tool named {}{hint}", self.name);
        }
        let chain = std::iter::successors(first, |addon| find(addon.cause.as_ref()?.as_str()))
            .take(status.addons.len());
        let explanation = Explanation { tool, chain: chain.collect() };
        if self.connection.json {
            print::json(&explanation);
        } else {
            explanation.print();
        }
        Ok(())
    }
}

impl Explanation<'_> {
    fn print(&self) {
        if let Some(tool) = &self.tool {
            let overrides = if tool.shadows.is_empty() {
                String::new()
            } else {
                format!(", which comes after {} in load order", joined(&tool.shadows))
            };
            let listing = if tool.listed { "" } else { " It is reserved, but not listed." };
            print::line(format!("The tool {} belongs to {}{overrides}.{listing}", tool.name, tool.addon));
        }
        for (depth, addon) in self.chain.iter().enumerate() {
            let indent = if depth == 0 { "" } else { "  " };
            let is_root_cause = depth + 1 == self.chain.len();
            let reason = match &addon.cause {
                Some(cause) if !is_root_cause => format!(": it needs {cause}"),
                _ => reason_suffix(addon.reason.as_deref()),
            };
            print::line(format!("{indent}{} is {}{reason}", addon.identity.id, addon.state));
            if is_root_cause {
                print_instances(addon, indent);
            }
            for problem in &addon.problems {
                print::line(format!("{indent}  {problem}"));
            }
        }
    }
}

fn print_instances(addon: &Addon, indent: &str) {
    for instance in &addon.instances {
        if addon.instances.len() > 1 {
            let reason = reason_suffix(instance.reason.as_deref());
            print::line(format!("{indent}  on {} it is {}{reason}", instance.node, instance.state));
        }
        if !instance.output.is_empty() {
            print::line(format!("{indent}  its last output on {}:", instance.node));
            for line in &instance.output {
                print::line(format!("{indent}    {line}"));
            }
        }
    }
}

fn reason_suffix(reason: Option<&str>) -> String {
    reason.map(|reason| format!(": {reason}")).unwrap_or_default()
}
