//! A tool that runs a program once for each call, with no shell. Dropping the call kills all that it started.

mod argv;

use crate::manifest::Program;
use crate::manifest::external::Command;
use async_trait::async_trait;
use hivemesh_addon_sdk::local::UntilExit;
use hivemesh_addon_sdk::{Call, Json, Object, Reply, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::toolset::{Tool, ToolError};
use super::{Terms, values};
use crate::backend::Output;
use crate::backend::child::{self, Child, Exit};
use crate::memory::Intake;

const FIRST_READ: usize = 8 << 10;

pub struct Run(Command);

impl Run {
    pub fn new(command: Command) -> Result<Self> {
        if child::exists(&command.program) {
            Ok(Self(command))
        } else {
            Err(child::missing(&command.program))
        }
    }
}

#[async_trait]
impl Tool for Run {
    async fn call(&self, arguments: &Object, call: &Call, terms: &Terms) -> Result<Reply, ToolError> {
        let Self(command) = self;
        let mut program = Program { args: argv::fill(&command.args, arguments)?, ..command.program.clone() };
        program.env.extend(values::trace(call).map(|(name, value)| (name.to_uppercase(), value.to_owned())));
        let input = values::filled(&command.stdin, arguments).as_ref().map(values::text).unwrap_or_default();
        let errors = Output::of_one_run(terms.identity.id.clone(), terms.secrets.clone());
        let (printed, end) = run(&program, input, &errors, terms).await?;
        let text = String::from_utf8_lossy(&printed[..printed.len().min(terms.max_output)]);
        let shown = || text.lines().map(|line| terms.secrets.scrub(line));
        let Some(end) = end else {
            let note = format!("[{}, so it was stopped]", terms.too_much());
            return Err(shown().chain([note]).collect::<Vec<_>>().join("\n").into());
        };
        if !command.exit_codes.iter().any(|code| end.code.map(i64::from) == Some(i64::from(*code))) {
            return Err([end.description]
                .into_iter()
                .chain(errors.lines())
                .chain(shown())
                .collect::<Vec<_>>()
                .join("\n")
                .into());
        }
        if !command.prints_json {
            return Ok(Reply::text(text));
        }
        let json = Json::from_text(text.trim_start_matches('\u{feff}').to_owned());
        json.map(values::structured)
            .map_err(|error| format!("`{}` printed no valid JSON: {error}", child::name(&program)).into())
    }
}

/// What the program printed, and how it ended. One that prints more than `max-output` is stopped, and has no end.
/// Its process group is killed as this returns.
async fn run(
    program: &Program,
    input: String,
    errors: &Output,
    terms: &Terms,
) -> Result<(Vec<u8>, Option<Exit>), String> {
    let (child, mut stdin, stdout) = Child::piped(program, errors).map_err(|error| error.message)?;
    let feed = async move {
        // A program need not read its input.
        stdin.write_all(input.as_bytes()).await.ok();
        drop(stdin);
        std::future::pending().await
    };
    let read = async {
        let limit = terms.max_output;
        let mut stdout = UntilExit::new(stdout, child.exit()).take(limit as u64 + 1);
        let (mut printed, mut intake) = (Vec::with_capacity(FIRST_READ), Intake::new(terms.results.clone()));
        while stdout
            .read_buf(&mut printed)
            .await
            .map_err(|error| format!("its output cannot be read: {error}"))?
            > 0
        {
            intake.wait_for_room(printed.len(), limit).await;
        }
        let end = if printed.len() > limit { None } else { Some(child.exit().await) };
        Ok((printed, end))
    };
    tokio::select! {
        outcome = read => outcome,
        never = feed => never,
    }
}
