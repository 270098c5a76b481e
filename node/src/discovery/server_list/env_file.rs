//! An entry's `envFile`, as the editors read it: with no expansion, and no value of several lines.

pub fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
        if name.starts_with('#') {
            return None;
        }
        Some((name.trim(), without_quotes_or_comment(value.trim())))
    })
}

fn without_quotes_or_comment(value: &str) -> &str {
    for quote in ['"', '\'', '`'] {
        if let Some(rest) = value.strip_prefix(quote)
            && let Some((quoted, _)) = rest.rsplit_once(quote)
        {
            return quoted;
        }
    }
    match value.split_once(" #") {
        Some((before_comment, _)) => before_comment.trim_end(),
        None => value,
    }
}
