//! `hivemesh dev`: a node that starts an addon afresh on each save, with a prompt for trying its tools.

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::watch;

use super::{Command, print};
use crate::serve::{self, Settings};

const HELP: &str =
    "Type a tool's name and its arguments, as in `hello name=Ada`, or: tools, status, why NAME, help, quit.";

pub async fn run(mut settings: Settings) -> Result<()> {
    ensure!(!settings.stdio, "`dev` needs standard input for its prompt; connect the client over HTTP");
    if settings.paths.is_empty() {
        settings.paths.push(".".into());
    }
    let (opened, url) = watch::channel(None);
    settings.dev = Some(opened);
    tokio::select! {
        outcome = serve::run(settings) => outcome,
        outcome = prompt(url) => outcome,
    }
}

/// At the end of input the node goes on serving, so that `dev` also works in the background.
async fn prompt(mut url: watch::Receiver<Option<String>>) -> Result<()> {
    let url = url.wait_for(Option::is_some).await.ok().and_then(|url| url.clone());
    if let Some(url) = url {
        read_commands(&url).await?;
    }
    std::future::pending().await
}

/// Runs each line of standard input, until it ends or says to quit.
async fn read_commands(url: &str) -> Result<()> {
    print::line(HELP);
    let mut lines = BufReader::new(tokio::io::stdin()).split(b'\n');
    loop {
        if std::io::stdin().is_terminal() {
            write!(std::io::stdout(), "> ").and_then(|()| std::io::stdout().flush())?;
        }
        let Some(line) = lines.next_segment().await? else { return Ok(()) };
        match String::from_utf8_lossy(&line).trim() {
            line if line.is_empty() || line.starts_with('#') => {}
            "help" | "?" => print::line(HELP),
            "quit" | "exit" => {
                // The node shuts down as it does for any SIGTERM.
                rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM)?;
                return Ok(());
            }
            line => {
                if let Err(error) = run_line(line, url).await {
                    print::line(format!("{error:#}"));
                }
            }
        }
    }
}

/// Runs a line as a subcommand that talks to a node, or else as the arguments of `hivemesh call`.
async fn run_line(line: &str, url: &str) -> Result<()> {
    let mut words = match line.split_once(" {") {
        Some((before, json)) if !before.contains('=') => {
            before.split_whitespace().map(String::from).chain([format!("{{{json}")]).collect()
        }
        _ => shlex::split(line).filter(|words| !words.is_empty()).context("a quote is not closed")?,
    };
    let talks_to_a_node =
        |command: &clap::Command| command.get_arguments().any(|flag| flag.get_id() == "url");
    if !Command::command().find_subcommand(&words[0]).is_some_and(talks_to_a_node) {
        words.insert(0, "call".to_owned());
    }
    let command = Command::try_parse_from(
        ["hivemesh"].into_iter().chain(words.iter().map(String::as_str)).chain(["--url", url]),
    )?;
    Box::pin(command.run()).await?;
    Ok(())
}
