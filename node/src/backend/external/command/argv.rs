//! From a call's arguments to a program's. A value stays inside one word, and never becomes an option.

use std::collections::HashMap;

use hivemesh_addon_sdk::Object;

use crate::backend::external::error::ArgumentError;
use crate::backend::external::values::{given, items, text};
use crate::manifest::external::{Template, Words};

/// Bounds what lists can multiply to.
const MAX_COMMAND_LINE: usize = 1 << 20;

pub fn fill(groups: &[Words], arguments: &Object) -> Result<Vec<String>, ArgumentError> {
    let mut line = CommandLine::default();
    // The first positional argument that is absent. A later positional word would take its position.
    let mut first_absent = None;
    // An absent argument after an option, which would take any next word as its value.
    let mut absent_value = None;
    for (index, group) in groups.iter().enumerate() {
        if !is_enabled(group, arguments) {
            continue;
        }
        if group.is_positional() {
            match (absent_argument(group, arguments), first_absent) {
                (Some(name), _) if group.when.is_none() => {
                    first_absent.get_or_insert(name);
                    if Words::follows_option(groups, index) {
                        absent_value.get_or_insert(name);
                    }
                }
                (None, Some(name)) => return Err(ArgumentError::WouldShift(name.to_owned())),
                _ => {}
            }
        }
        let Some(values) = GroupValues::of(group, arguments) else { continue };
        for repetition in 0..values.repetitions()? {
            for template in &group.words {
                if let Some(name) = absent_value {
                    return Err(ArgumentError::WouldShift(name.to_owned()));
                }
                line.push(template, template.fill(|name| values.item(name, repetition))?)?;
            }
        }
    }
    Ok(line.words)
}

/// Whether the group has no `when`, or the argument that it names is given and is not `false`.
fn is_enabled(group: &Words, arguments: &Object) -> bool {
    let Some(name) = &group.when else { return true };
    given(arguments, name).is_some_and(|value| value.as_bytes() != b"false")
}

/// The first of the group's arguments that is not given, or is an empty list.
fn absent_argument<'a>(group: &'a Words, arguments: &Object) -> Option<&'a str> {
    let mut names = group.words.iter().flat_map(Template::slots);
    names.find(|name| given(arguments, name).is_none_or(|value| items(value).is_empty()))
}

/// The arguments that a group uses, each as a list of texts. A list repeats the group once for each item.
struct GroupValues<'a> {
    by_name: HashMap<&'a str, Vec<String>>,
}

impl<'a> GroupValues<'a> {
    /// `None` if an argument is not given, which leaves the group out.
    fn of(group: &'a Words, arguments: &Object) -> Option<Self> {
        let mut by_name = HashMap::new();
        for name in group.words.iter().flat_map(Template::slots) {
            by_name.insert(name, items(given(arguments, name)?).iter().map(text).collect());
        }
        Some(Self { by_name })
    }

    fn repetitions(&self) -> Result<usize, ArgumentError> {
        let mut lengths = self.by_name.values().map(Vec::len).filter(|&length| length != 1);
        let repetitions = lengths.next().unwrap_or(1);
        if lengths.any(|length| length != repetitions) {
            return Err(ArgumentError::ListLengthsDiffer);
        }
        Ok(repetitions)
    }

    /// A single value is used in every repetition.
    fn item(&self, name: &str, repetition: usize) -> Result<String, ArgumentError> {
        let list = &self.by_name[name];
        let item = if list.len() == 1 { &list[0] } else { &list[repetition] };
        if item.contains('\0') {
            return Err(ArgumentError::HasNul(name.to_owned()));
        }
        Ok(item.clone())
    }
}

#[derive(Default)]
struct CommandLine {
    words: Vec<String>,
    bytes: usize,
    /// A literal `--` has been added, so the program takes no later word for an option.
    options_ended: bool,
}

impl CommandLine {
    /// `word` is `template` with its arguments filled in.
    fn push(&mut self, template: &Template, word: String) -> Result<(), ArgumentError> {
        match template.slots().next() {
            Some(name) if !self.options_ended => check_not_an_option(name, template.head(), &word)?,
            None if word == "--" => self.options_ended = true,
            _ => {}
        }
        self.bytes += word.len() + 1;
        if self.bytes > MAX_COMMAND_LINE {
            return Err(ArgumentError::CommandLineTooLong { limit: MAX_COMMAND_LINE });
        }
        self.words.push(word);
        Ok(())
    }
}

/// `head` is the literal text that `word` begins with, before the argument `name`.
fn check_not_an_option(name: &str, head: &str, word: &str) -> Result<(), ArgumentError> {
    if head.is_empty() && word.starts_with('-') {
        Err(ArgumentError::LooksLikeOption(name.to_owned()))
    } else if word == head && head.starts_with('-') && !head.contains('=') {
        Err(ArgumentError::EmptyOptionValue(name.to_owned()))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use hivemesh_addon_sdk::Json;
    use proptest::prelude::*;

    use super::*;
    use crate::manifest::external::Piece;

    fn word(piece: Piece) -> Words {
        Words { when: None, words: vec![Template(vec![piece])] }
    }

    #[test]
    fn an_absent_argument_is_refused_only_where_a_later_word_would_take_its_place() {
        let given = Object::new().with("b", Json::of("B")).with("none", Json::array_of([]));
        for (line, expected) in [
            ("{a} {b}", None),
            ("{none} {b}", None),
            ("{a} -- {b}", None),
            ("{a} file", None),
            ("-o {a} --dry-run", None),
            ("-v {a}", Some("-v")),
            ("{b} {a}", Some("B")),
            ("{a} -r src", None),
            ("{a} -r", Some("-r")),
            ("{a} --b={b}", Some("--b=B")),
            ("if={a} of={b} {b}", Some("of=B B")),
        ] {
            let groups = line.split(' ').map(|text| {
                let pieces = text.split_inclusive('=').map(|part| match part.strip_prefix('{') {
                    Some(name) => Piece::Slot(name.trim_end_matches('}').to_owned()),
                    None => Piece::Text(part.to_owned()),
                });
                Words { when: None, words: vec![Template(pieces.collect())] }
            });
            let argv = fill(&groups.collect::<Vec<_>>(), &given);
            assert_eq!(argv.ok().map(|argv| argv.join(" ")).as_deref(), expected, "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn each_value_is_one_whole_argument_and_no_option(values in prop::collection::vec("[-a '\"$;{}\n]{0,4}", 0..4)) {
            let arguments = Object::new().with("v", Json::of(&values));
            let slot = word(Piece::Slot("v".into()));
            let is_safe = values.iter().all(|value| !value.starts_with('-'));
            prop_assert_eq!(fill(std::slice::from_ref(&slot), &arguments).ok(), is_safe.then(|| values.clone()));
            prop_assert_eq!(&fill(&[word(Piece::Text("--".into())), slot], &arguments).unwrap()[1..], values);
        }
    }
}
