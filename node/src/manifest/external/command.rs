//! A tool's `run`: a program, and the words that a call's arguments fill.

use std::path::Path;

use serde_json::Value;

use super::template::{Template, Templates};
use crate::manifest::read::resolved;
use crate::manifest::value::{ValueError, count, text, texts};
use crate::manifest::{Program, Severity};

/// Programs that take code on their command line, with the letters of the options that bring it.
const INTERPRETERS: &[(&[&str], &str)] = &[
    (&["sh", "ash", "bash", "dash", "zsh", "ksh", "fish", "python"], "c"),
    (&["node", "nodejs", "bun"], "ep"),
    (&["perl", "ruby"], "eE"),
];

/// A program that is run once for each call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// With no arguments yet.
    pub program: Program,
    /// Its arguments.
    pub args: Vec<Words>,
    /// Its standard input.
    pub stdin: Template,
    /// Its output is JSON.
    pub prints_json: bool,
    /// The statuses that mean success.
    pub exit_codes: Vec<u32>,
}

/// Words that are left out together if an argument in them is absent, and repeated together for a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Words {
    /// They are also left out if this argument is absent or false.
    pub when: Option<String>,
    /// Each is one argument of the program.
    pub words: Vec<Template>,
}

impl Words {
    /// Whether the group may get its meaning from its place: it is no option, and no `name=value`. A word after an
    /// option counts, as in `-r src`, unless the two are one group.
    pub fn is_positional(&self) -> bool {
        self.words.first().is_some_and(|first| !first.head().starts_with('-') && !first.head().contains('='))
    }

    /// Whether the group at `index` may be the value of an option at the end of the group before it.
    pub fn follows_option(groups: &[Self], index: usize) -> bool {
        let Some(word) = groups[..index].last().and_then(|group| group.words.last()) else { return false };
        let head = word.head();
        word.slots().next().is_none() && head.starts_with('-') && head != "--" && !head.contains('=')
    }
}

/// An optional argument that a call cannot always leave out, because a later word would take its place.
fn misleading_optional<'a>(args: &'a [Words], optional: &[String]) -> Option<&'a str> {
    for (index, group) in args.iter().enumerate() {
        if group.when.is_some() || !group.is_positional() {
            continue;
        }
        let mut later = args[index + 1..].iter();
        let is_shifted = later.any(|later| Words::follows_option(args, index) || later.is_positional());
        let mut slots = group.words.iter().flat_map(Template::slots);
        if is_shifted && let Some(name) = slots.find(|name| optional.iter().any(|optional| optional == name))
        {
            return Some(name);
        }
    }
    None
}

/// `surroundings` is a program with only its `env` and `cwd`.
pub(super) fn read(templates: &mut Templates, folder: &Path, surroundings: Program) -> Option<Command> {
    let groups = templates.fields.take_unexpanded("run", |value| match value {
        Value::Array(items) => items.into_iter().map(group).collect::<Result<Vec<_>, _>>(),
        _ => Err(ValueError::Expected("a list: the program, then each argument")),
    })?;
    let mut args = Vec::new();
    for (when, words) in groups {
        when.iter().try_for_each(|name| templates.require("run", name))?;
        let words = words.iter().map(|word| templates.read("run", word)).collect::<Option<_>>()?;
        args.push(Words { when, words });
    }
    if let Some((why, hint)) = flaw(&args) {
        templates.fields.error("run", format!("`run` {why}"), hint);
        return None;
    }
    let program = resolved(args.remove(0).words[0].head(), folder);
    if let Some(name) = misleading_optional(&args, templates.optional) {
        let message = format!(
            "`{name}` is optional, but a call that leaves it out is refused if a later word would take its place"
        );
        let hint = format!(
            r#"make it `required`, give it a `default`, group each later option with its value as in ["-n", "5"], or if its place does not matter write {{ when = "{name}", add = ["{{{name}}}"] }}"#
        );
        templates.fields.report(Severity::Warning, "run", message, hint);
    }
    let stdin = templates.fields.take_unexpanded("stdin", text).unwrap_or_default();
    let prints_json = templates.fields.take("output", |value| match &*text(value)?.to_lowercase() {
        kind @ ("text" | "json") => Ok(kind == "json"),
        _ => Err(ValueError::Expected("text or json")),
    });
    let codes = |value| texts(value)?.into_iter().map(|code| count(code.into())).collect();
    Some(Command {
        program: Program { program, ..surroundings },
        args,
        prints_json: prints_json.unwrap_or(false),
        exit_codes: templates.fields.take("exit-codes", codes).unwrap_or(vec![0]),
        stdin: templates.read("stdin", &stdin)?,
    })
}

fn group(value: Value) -> Result<(Option<String>, Vec<String>), ValueError> {
    match value {
        Value::Array(_) => Ok((None, texts(value)?)),
        Value::Object(mut members) => match (members.remove("when"), members.remove("add"), members.len()) {
            (Some(when), Some(words), 0) => Ok((Some(text(when)?), texts(words)?)),
            _ => Err(ValueError::InvalidWordGroup),
        },
        word => Ok((None, vec![text(word)?])),
    }
}

/// A command line in which an argument could be more than a value.
fn flaw(args: &[Words]) -> Option<(&'static str, &'static str)> {
    let has_slots = |word: &Template| word.slots().next().is_some();
    let is_program = |it: &Words| {
        it.when.is_none() && matches!(&it.words[..], [word] if !has_slots(word) && !word.head().is_empty())
    };
    if !args.first().is_some_and(is_program) {
        return Some(("must begin with a program", "a call cannot choose the program"));
    }
    let words: Vec<_> = args.iter().flat_map(|group| &group.words).collect();
    if words.iter().any(|word| has_slots(word) && ["-", "--"].contains(&word.head())) {
        return Some(("lets an argument name an option", "spell the option out, as in --lines={n}"));
    }
    (0..words.len()).filter_map(|start| script(&words[start..])).any(has_slots).then_some((
        "puts an argument into a script",
        r#"pass it after the script: ["sh", "-c", "echo \"$1\"", "--", "{text}"]"#,
    ))
}

/// The word that is code, if `words` run an interpreter on one.
fn script<'a>(words: &[&'a Template]) -> Option<&'a Template> {
    let name = words[0].head().rsplit('/').next()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let (_, letters) = INTERPRETERS.iter().find(|(names, _)| names.contains(&name))?;
    let brings_code = |option: &str| match option.strip_prefix("--") {
        Some(long) => ["eval", "print", "command"].contains(&long.trim_end_matches('=')),
        None => option.starts_with('-') && option.contains(|c| letters.contains(c)),
    };
    let start = words.iter().position(|word| brings_code(word.head()))?;
    let is_option = |at: usize| {
        let takes_a_value = |option: &str| option.starts_with(['-', '+']) && option.ends_with(['o', 'O']);
        words[at].head().starts_with(['-', '+']) || takes_a_value(words[at - 1].head())
    };
    // After a file, the options are that file's own. An argument may be absent, so it counts as no file.
    if words.get(1).is_some_and(|word| word.slots().next().is_none() && !word.head().starts_with(['-', '+']))
    {
        return None;
    }
    let is_code = |&at: &usize| !is_option(at) || words[at].slots().next().is_some();
    (start..words.len()).find(is_code).map(|at| words[at])
}
