//! `hivemesh status`: every addon's state, and the nodes.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use hivemesh_addon_sdk::Json;

use super::client::{Connection, Unreachable};
use super::print::{self, joined};
use super::progress::Progress;
use super::{exit_code, table};
use crate::admin::report::{Addon, Instance, Node, Status};
use crate::plan::State;

/// For the list of addons that are not ready.
const MAX_NAMES_WIDTH: usize = 70;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Show {
    /// Keep it up to date. A pipe gets each change, with --json as one line
    #[arg(long, short)]
    watch: bool,

    /// First wait, this long at most, until every addon is ready. Exit with 4 if they are not
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "1m", value_parser = humantime::parse_duration, conflicts_with = "watch")]
    wait: Option<Duration>,

    #[command(flatten)]
    connection: Connection,
}

impl Show {
    pub async fn run(self) -> Result<ExitCode> {
        if self.watch {
            return self.follow().await;
        }
        let status = match self.wait {
            Some(timeout) => self.wait_until_ready(timeout).await?,
            None => self.read().await?,
        };
        if self.connection.json {
            print::json(&status);
        } else {
            print::raw(tables(&status));
        }
        if has_registry_trouble(&status) || (self.wait.is_some() && waiting_message(&status).is_some()) {
            return Ok(ExitCode::from(exit_code::NOT_READY));
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn read(&self) -> Result<Status> {
        self.connection.open().await?.read("status").await
    }

    /// The first status in which everything is ready, or the last one before the timeout.
    async fn wait_until_ready(&self, timeout: Duration) -> Result<Status> {
        let began = Instant::now();
        let mut progress = Progress::default();
        loop {
            let outcome = self.read().await;
            let message = match &outcome {
                Ok(status) => waiting_message(status),
                Err(error) if error.is::<Unreachable>() => Some("waiting for a node to answer".to_owned()),
                Err(_) => None,
            };
            let Some(message) = message else { return outcome };
            progress.report(&message);
            if began.elapsed() >= timeout {
                return outcome;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Prints each change. It continues across a node's restart, and ends when standard output is closed.
    async fn follow(&self) -> Result<ExitCode> {
        let mut shown = String::new();
        let mut progress = Progress::default();
        loop {
            let text = match self.read().await {
                Ok(status) if self.connection.json => Json::of(&status).to_string(),
                Ok(status) if print::is_screen() => format!("\x1b[H\x1b[2J{}", tables(&status)),
                Ok(status) => tables(&status) + "\n",
                Err(error) if error.is::<Unreachable>() && !shown.is_empty() => {
                    progress.report("the node does not answer");
                    shown.clone()
                }
                Err(error) => return Err(error),
            };
            if text != shown && writeln!(std::io::stdout(), "{text}").is_err() {
                return Ok(ExitCode::SUCCESS);
            }
            shown = text;
            tokio::time::sleep(POLL_INTERVAL).await;
            progress.erase();
        }
    }
}

fn has_registry_trouble(status: &Status) -> bool {
    status.registry_error.is_some() || status.write_error.is_some()
}

/// What is not ready yet, if anything.
fn waiting_message(status: &Status) -> Option<String> {
    if has_registry_trouble(status) || status.nodes.is_empty() {
        return Some("waiting for the registry".to_owned());
    }
    let late: Vec<_> = status
        .addons
        .iter()
        .filter(|addon| addon.state != State::Ready)
        .map(|addon| &addon.identity.id)
        .collect();
    if late.is_empty() {
        return None;
    }
    let total = status.addons.len();
    let names = print::truncated(&joined(&late), MAX_NAMES_WIDTH);
    Some(format!("{} of {total} addons are ready; waiting for {names}", total - late.len()))
}

fn tables(status: &Status) -> String {
    let mut lines = Vec::new();
    if let Some(why) = &status.registry_error {
        lines
            .push(print::plain(&format!("The registry is away, so this is the state as last seen: {why}\n")));
    }
    if let Some(why) = &status.write_error {
        lines.push(print::plain(&format!("The registry cannot be written: {why}\n")));
    }
    if status.addons.is_empty() {
        lines.push("There are no addons.".to_owned());
    } else {
        let rows = status.addons.iter().map(addon_row);
        lines.push(table::render(["ADDON", "VERSION", "STATE", "NODES", "REASON"], rows));
    }
    for addon in &status.addons {
        for problem in &addon.problems {
            lines.push(print::plain(&format!("{}: {problem}", addon.identity.id)));
        }
    }
    lines.push(String::new());
    let rows = status.nodes.iter().map(|node| node_row(node, status));
    lines.push(table::render(["NODE", "VERSION", "ROLES", "ADDRESS", "GROUP", "NOTE"], rows));
    lines.join("\n")
}

fn addon_row(addon: &Addon) -> [String; 5] {
    let node_label = |instance: &Instance| {
        if instance.state == addon.state {
            instance.node.to_string()
        } else {
            format!("{} ({})", instance.node, instance.state)
        }
    };
    [
        addon.identity.id.to_string(),
        addon.identity.version.clone().unwrap_or_default(),
        addon.state.to_string(),
        joined(addon.instances.iter().map(node_label)),
        addon.reason.clone().unwrap_or_default(),
    ]
}

fn node_row(node: &Node, status: &Status) -> [String; 6] {
    let roles = node.roles.iter().map(|role| format!("{role:?}").to_lowercase());
    let mut notes = Vec::new();
    if status.coordinator.as_ref() == Some(&node.name) {
        notes.push("elected");
    }
    if node.draining {
        notes.push("draining");
    }
    if !node.answers {
        notes.push("does not answer");
    }
    [
        node.name.to_string(),
        node.version.clone(),
        joined(roles),
        node.address.clone().unwrap_or_default(),
        node.group.clone(),
        joined(notes),
    ]
}
