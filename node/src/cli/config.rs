//! Makes every flag of `serve` a `HIVEMESH_*` variable and a key of the config file.
//! The file's values become the flags' defaults, so all three pass through the same parsers.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgMatches, CommandFactory, ValueHint};
use hivemesh_addon_sdk::Value;

use super::Command;
use crate::manifest::{Document, nearest};
use crate::text_file::read_text;

/// The key for the PATHs of `serve`.
const PATHS: &str = "addons";

/// The default values of flags, by key.
type Defaults = HashMap<String, Vec<OsString>>;

pub fn key(flag: &Arg) -> String {
    flag.get_id().as_str().replace('_', "-")
}

fn variable(flag: &Arg) -> String {
    format!("HIVEMESH_{}", flag.get_id().as_str().to_uppercase())
}

/// Parses the process's arguments. A mistake in them ends the process.
pub fn arguments() -> Result<ArgMatches> {
    let with_variable = |flag: Arg| {
        let name = variable(&flag);
        // A variable that a template has left empty is not set.
        let is_empty = env::var_os(&name).is_some_and(|value| value.is_empty());
        if flag.is_positional() || is_empty { flag } else { flag.env(name).hide_env_values(true) }
    };
    let command = Command::command().mut_subcommand("serve", |serve| serve.mut_args(with_variable));
    // A lenient first parse finds the config file, whose values the real parse needs.
    let first_pass = command.clone().ignore_errors(true).get_matches();
    let file = first_pass.subcommand_matches("serve").and_then(|serve| serve.get_one::<PathBuf>("config"));
    let serve = command.find_subcommand("serve").context("there is no `serve` command")?;
    let mut defaults = match file {
        Some(file) => read(file, serve)?,
        None => Defaults::new(),
    };
    if let Some(paths) = env::var_os("HIVEMESH_ADDONS").filter(|paths| !paths.is_empty()) {
        let paths = env::split_paths(&paths).map(OsString::from).filter(|path| !path.is_empty());
        defaults.insert(PATHS.to_owned(), paths.collect());
    }
    let with_default = |flag: Arg| match defaults.get(&key(&flag)) {
        Some(values) => {
            // The help shows no default for a switch, and clap refuses to be told so.
            let is_shown = flag.get_action().takes_values();
            flag.default_values(values).hide_default_value(is_shown)
        }
        None => flag,
    };
    Ok(command.mut_subcommand("serve", |serve| serve.mut_args(with_default)).get_matches())
}

fn read(file: &Path, serve: &clap::Command) -> Result<Defaults> {
    let text = read_text(file).with_context(|| format!("cannot read {}", file.display()))?;
    let at = |line: usize| format!("{}:{line}", file.display());
    let document = Document::from_toml(&text)
        .map_err(|problem| anyhow!("{}: {} ({})", at(problem.line), problem.message, problem.hint))?;
    let keys: Vec<_> = serve.get_arguments().map(key).filter(|key| key != "config").collect();
    let mut settings = Defaults::new();
    for (name, line, value) in document.iter() {
        let Some(flag) = serve.get_arguments().find(|flag| key(flag) == name && name != "config") else {
            let hint =
                nearest(name, keys.iter().map(String::as_str)).map(|near| format!("did you mean `{near}`?"));
            bail!(
                "{}: unknown key `{name}` ({})",
                at(line),
                hint.as_deref().unwrap_or("see `hivemesh serve --help`")
            );
        };
        if settings.contains_key(name) {
            bail!("{}: `{name}` is given twice", at(line));
        }
        let values = values(flag, value, file.parent().unwrap_or(Path::new("")));
        let values = values.with_context(|| format!("{}: `{name}` is invalid", at(line)))?;
        settings.insert(name.to_owned(), values);
    }
    Ok(settings)
}

/// A value as the words of a flag. Paths in a file are relative to that file.
fn values(flag: &Arg, value: &Value, folder: &Path) -> Result<Vec<OsString>> {
    let is_list = matches!(flag.get_action(), clap::ArgAction::Append);
    let is_path =
        matches!(flag.get_value_hint(), ValueHint::AnyPath | ValueHint::DirPath | ValueHint::FilePath);
    let items = match value {
        Value::Array(items) if is_list => items,
        _ => std::slice::from_ref(value),
    };
    let word = |item: &Value| {
        let word = match item {
            Value::String(text) if is_path => folder.join(text).into_os_string(),
            Value::String(text) => text.into(),
            Value::Bool(_) | Value::Number(_) => item.to_string().into(),
            _ => bail!("it must be {}", if is_list { "a list of texts" } else { "one value" }),
        };
        validate(flag, &word)?;
        Ok(word)
    };
    items.iter().map(word).collect()
}

/// Runs the flag's parser on one word, so that a mistake is reported with its line in the file.
fn validate(flag: &Arg, word: &OsString) -> Result<()> {
    let argument = Arg::new("value")
        .value_parser(flag.get_value_parser().clone())
        .value_delimiter(flag.get_value_delimiter())
        .ignore_case(true);
    let command = clap::Command::new("").arg(argument);
    let Err(error) = command.try_get_matches_from(["".into(), "--".into(), word.clone()]) else {
        return Ok(());
    };
    match std::error::Error::source(&error) {
        Some(cause) => bail!("{cause}"),
        None => bail!("{}", error.kind()),
    }
}
