//! A tool that runs a program once for each call, with no shell. Dropping the call kills all that it started.

mod argv;

use async_trait::async_trait;
use hivemesh_addon_sdk::local::UntilExit;
use hivemesh_addon_sdk::{Call, Json, Object, Reply, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::error::ToolError;
use super::toolset::Tool;
use super::{ToolContext, values};
use crate::backend::Output;
use crate::backend::child::{self, Child, Exit};
use crate::manifest::Program;
use crate::manifest::external::Command;
use crate::memory::Intake;

const INITIAL_BUFFER: usize = 8 << 10;

pub struct CommandTool {
    command: Command,
}

impl CommandTool {
    pub fn new(command: Command) -> Result<Self> {
        if !command.program.exists() {
            return Err(child::missing(&command.program));
        }
        Ok(Self { command })
    }
}

#[async_trait]
impl Tool for CommandTool {
    async fn call(&self, arguments: &Object, call: &Call, context: &ToolContext) -> Result<Reply, ToolError> {
        let command = &self.command;
        let mut program = Program { args: argv::fill(&command.args, arguments)?, ..command.program.clone() };
        program.env.extend(values::trace(call).map(|(name, value)| (name.to_uppercase(), value.to_owned())));
        let input = values::filled(&command.stdin, arguments).as_ref().map(values::text).unwrap_or_default();
        let stderr = Output::of_one_run(context.identity.id.clone(), context.secrets.clone());
        let Finished { stdout, exit } = run(&program, input, &stderr, context).await?;
        let text = String::from_utf8_lossy(&stdout[..stdout.len().min(context.max_output)]);
        let scrubbed_lines = text.lines().map(|line| context.secrets.scrub(line));
        let Some(exit) = exit else {
            let mut lines: Vec<_> = scrubbed_lines.collect();
            lines.push(format!("[{}, so it was stopped]", context.output_limit_message()));
            return Err(ToolError::Failed(lines.join("\n")));
        };
        if !command.exit_codes.iter().any(|code| exit.code.map(i64::from) == Some(i64::from(*code))) {
            let mut lines = vec![exit.description];
            lines.extend(stderr.lines());
            lines.extend(scrubbed_lines);
            return Err(ToolError::Failed(lines.join("\n")));
        }
        if !command.prints_json {
            return Ok(Reply::text(text));
        }
        match Json::from_text(text.trim_start_matches('\u{feff}').to_owned()) {
            Ok(json) => Ok(values::structured(json)),
            Err(error) => {
                Err(ToolError::Failed(format!("`{}` printed no valid JSON: {error}", program.name())))
            }
        }
    }
}

struct Finished {
    stdout: Vec<u8>,
    /// `None` if the program was stopped for printing more than `max-output`.
    exit: Option<Exit>,
}

/// Runs a program to its end. Its process group is killed as this returns.
async fn run(
    program: &Program,
    input: String,
    stderr: &Output,
    context: &ToolContext,
) -> Result<Finished, ToolError> {
    let (child, mut stdin, pipe) =
        Child::piped(program, stderr).map_err(|error| ToolError::Failed(error.message))?;
    let feed = async move {
        // A program need not read its input.
        stdin.write_all(input.as_bytes()).await.ok();
        drop(stdin);
        std::future::pending().await
    };
    let read = async {
        let limit = context.max_output;
        let mut pipe = UntilExit::new(pipe, child.exit()).take(limit as u64 + 1);
        let mut stdout = Vec::with_capacity(INITIAL_BUFFER);
        let mut intake = Intake::new(context.results.clone());
        loop {
            match pipe.read_buf(&mut stdout).await {
                Ok(0) => break,
                Ok(_) => intake.wait_for_room(stdout.len(), limit).await,
                Err(error) => return Err(ToolError::Failed(format!("its output cannot be read: {error}"))),
            }
        }
        let exit = if stdout.len() > limit { None } else { Some(child.exit().await) };
        Ok(Finished { stdout, exit })
    };
    tokio::select! {
        outcome = read => outcome,
        never = feed => never,
    }
}
