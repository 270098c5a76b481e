//! `hivemesh status` and `hivemesh tools`.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use hivemesh_addon_sdk::Json;

use super::client::{Connection, Unreachable};
use super::print::{self, Progress, joined};
use crate::admin::report::{Addon, Instance, Node, Status, Tool, Tools};
use crate::plan::State;

const LONGEST_DESCRIPTION: usize = 70;
const POLL: Duration = Duration::from_millis(500);
const NOT_READY: u8 = 4;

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
        let status = match self.wait {
            _ if self.watch => return self.follow().await,
            Some(patience) => self.once_ready(patience).await?,
            None => self.read().await?,
        };
        match self.connection.json {
            true => print::json(&status),
            false => print::raw(tables(&status)),
        }
        Ok(ExitCode::from(if self.wait.is_some() && awaited(&status).is_some() { NOT_READY } else { 0 }))
    }

    async fn read(&self) -> Result<Status> {
        self.connection.open().await?.read("status").await
    }

    async fn once_ready(&self, patience: Duration) -> Result<Status> {
        let (began, mut progress) = (Instant::now(), Progress::default());
        loop {
            let outcome = self.read().await;
            let news = match &outcome {
                Ok(status) => awaited(status),
                Err(error) => error.is::<Unreachable>().then(|| "waiting for a node to answer".to_owned()),
            };
            news.iter().for_each(|news| progress.report(news));
            if news.is_none() || began.elapsed() >= patience {
                return outcome;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// It outlasts a node's restart, and ends when its reader has gone.
    async fn follow(&self) -> Result<ExitCode> {
        let (mut shown, mut progress) = (String::new(), Progress::default());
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
            tokio::time::sleep(POLL).await;
            progress.erase();
        }
    }
}

/// What is not ready yet, if anything.
fn awaited(status: &Status) -> Option<String> {
    if status.registry_error.is_some() || status.nodes.is_empty() {
        return Some("waiting for the registry".to_owned());
    }
    let late: Vec<_> =
        status.addons.iter().filter(|it| it.state != State::Ready).map(|it| &it.identity.id).collect();
    let (all, names) = (status.addons.len(), print::fitted(&joined(&late), LONGEST_DESCRIPTION));
    (!late.is_empty()).then(|| format!("{} of {all} addons are ready; waiting for {names}", all - late.len()))
}

fn tables(status: &Status) -> String {
    let away = status
        .registry_error
        .iter()
        .map(|why| format!("The registry is away, so this is the state as last seen: {why}\n"));
    let addons = match status.addons.is_empty() {
        true => "There are no addons.".to_owned(),
        false => print::columned(
            ["ADDON", "VERSION", "STATE", "NODES", "REASON"],
            status.addons.iter().map(addon_row),
        ),
    };
    let problems = status
        .addons
        .iter()
        .flat_map(|it| it.problems.iter().map(|problem| format!("{}: {problem}", it.identity.id)));
    let nodes = print::columned(
        ["NODE", "ROLES", "ADDRESS", "GROUP", "NOTE"],
        status.nodes.iter().map(|node| node_row(node, status)),
    );
    let plain = |text: String| print::plain(&text);
    away.map(plain)
        .chain([addons])
        .chain(problems.map(plain))
        .chain([String::new(), nodes])
        .collect::<Vec<_>>()
        .join("\n")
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
    let description =
        if tool.listed { print::fitted(&description, LONGEST_DESCRIPTION) } else { description };
    [tool.name.to_string(), tool.addon.to_string(), joined(&tool.shadows), description]
}
