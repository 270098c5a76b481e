//! From a call's arguments to a program's. A value stays inside one word, and never becomes an option.

use crate::manifest::external::{Template, Words};
use hivemesh_addon_sdk::Object;

use crate::backend::external::values::{given, items, text, would_shift};

/// Bounds what lists can multiply to.
const LONGEST_LINE: usize = 1 << 20;

pub fn fill(groups: &[Words], arguments: &Object) -> Result<Vec<String>, String> {
    let (mut argv, mut takes_options, mut length) = (Vec::new(), true, 0);
    // An absent argument whose place the next positional word would take.
    let mut gap = None;
    // An absent argument after an option, which would take any next word as its value.
    let mut missing_value = None;
    for (index, Words { when, words }) in groups.iter().enumerate() {
        let is_on = |name: &String| given(arguments, name).is_some_and(|value| value.as_bytes() != b"false");
        let value = |name| Some((name, items(given(arguments, name)?).iter().map(text).collect::<Vec<_>>()));
        let values: Option<Vec<_>> = words.iter().flat_map(Template::slots).map(value).collect();
        let is_positional = Words::is_positional(groups, index);
        let is_empty = |name: &&str| given(arguments, name).is_none_or(|value| items(value).is_empty());
        let absent = words.iter().flat_map(Template::slots).find(is_empty);
        if let Some(name) = absent.filter(|_| is_positional && when.is_none())
            && Words::follows_option(groups, index)
        {
            missing_value.get_or_insert(name);
        }
        match (absent, gap) {
            (Some(name), None) if is_positional && when.is_none() => gap = Some(name),
            (None, Some(name)) if is_positional && when.as_ref().is_none_or(is_on) => {
                return Err(would_shift(name));
            }
            _ => {}
        }
        let Some(values) = values.filter(|_| when.as_ref().is_none_or(is_on)) else { continue };

        let mut lengths = values.iter().map(|(_, list)| list.len()).filter(|&length| length != 1);
        let rounds = lengths.next().unwrap_or(1);
        if lengths.any(|length| length != rounds) {
            return Err("lists that are passed together must be of the same length".to_owned());
        }
        for round in 0..rounds {
            let item = |name: &str| {
                let list = values.iter().find(|(it, _)| *it == name).map(|(_, list)| list);
                let item =
                    list.and_then(|list| list.get(round).or(list.first())).filter(|it| !it.contains('\0'));
                item.cloned().ok_or_else(|| format!("`{name}` must not hold a NUL character"))
            };
            for template in words {
                if let Some(name) = missing_value {
                    return Err(would_shift(name));
                }
                let word = template.fill(item)?;
                match template.slots().next() {
                    Some(name) if takes_options => stays_a_value(name, template.head(), &word)?,
                    Some(_) => {}
                    None => takes_options &= word != "--",
                }
                length += word.len() + 1;
                if length > LONGEST_LINE {
                    return Err(format!("the command line would be longer than {} MiB", LONGEST_LINE >> 20));
                }
                argv.push(word);
            }
        }
    }
    Ok(argv)
}

fn stays_a_value(name: &str, head: &str, word: &str) -> Result<(), String> {
    if head.is_empty() && word.starts_with('-') {
        Err(format!("`{name}` must not begin with `-`: the program would take it for an option"))
    } else if word == head && head.starts_with('-') && !head.contains('=') {
        Err(format!("`{name}` must not be empty: its option would take the next argument instead"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::manifest::external::Piece;
    use hivemesh_addon_sdk::Json;
    use proptest::prelude::*;

    use super::*;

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
            ("{a} -name x", Some("-name x")),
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
            let (arguments, slot) = (Object::new().with("v", Json::of(&values)), word(Piece::Slot("v".into())));
            let is_safe = values.iter().all(|value| !value.starts_with('-'));
            prop_assert_eq!(fill(std::slice::from_ref(&slot), &arguments).ok(), is_safe.then(|| values.clone()));
            prop_assert_eq!(&fill(&[word(Piece::Text("--".into())), slot], &arguments).unwrap()[1..], values);
        }
    }
}
