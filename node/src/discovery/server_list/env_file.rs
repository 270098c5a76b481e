//! An entry's `envFile`, as the editors read it: with no expansion, and each value on one line.

pub fn assignments(text: &str) -> impl Iterator<Item = (&str, String)> {
    text.lines().filter_map(|line| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once(['=', ':'])?;
        if name.starts_with('#') {
            return None;
        }
        Some((name.trim(), without_quotes_or_comment(value.trim())))
    })
}

fn without_quotes_or_comment(value: &str) -> String {
    for quote in ['"', '\'', '`'] {
        let Some(rest) = value.strip_prefix(quote) else { continue };
        let ends_value = |&(at, _): &(usize, &str)| {
            rest[at + 1..].trim_start().chars().next().is_none_or(|next| next == '#')
        };
        if let Some((end, _)) = rest.match_indices(quote).find(ends_value) {
            let quoted = &rest[..end];
            return if quote == '"' {
                quoted.replace("\\n", "\n").replace("\\r", "\r")
            } else {
                quoted.to_owned()
            };
        }
    }
    value.split(" #").next().unwrap_or_default().trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_ends_at_its_quote_or_its_comment() {
        let text = r#"A="x" # say "hi"
            B: a:b=c
            C="one\ntwo"
            D='it's\n'"#;
        let values: Vec<_> = super::assignments(text).map(|(_, value)| value).collect();
        assert_eq!(values, ["x", "a:b=c", "one\ntwo", r"it's\n"]);
    }
}
