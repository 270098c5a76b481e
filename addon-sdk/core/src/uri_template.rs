//! Matches URIs against RFC 6570 templates.

/// The values of a template's variables in a URI that [`matches()`] it, percent-decoded.
/// Each value runs up to the first occurrence of the text that follows it in the template.
pub fn variables<'a>(template: &'a str, mut uri: &'a str) -> impl Iterator<Item = (&'a str, String)> {
    let mut parts = template.split('{');
    uri = uri.strip_prefix(parts.next().unwrap_or_default()).unwrap_or(uri);
    let (path, query) = uri.split_once('?').filter(|_| template.contains("{?")).unwrap_or((uri, ""));
    let (mut rest, mut found) = (path, Vec::new());
    let mut parts = parts
        .filter_map(|part| part.split_once('}'))
        .filter(|(it, _)| !it.starts_with(['?', '&']))
        .peekable();
    while let Some((expression, literal)) = parts.next() {
        let split = if parts.peek().is_some() {
            rest.split_once(literal)
        } else {
            rest.strip_suffix(literal).zip(Some(""))
        };
        let (value, after) = split.unwrap_or((rest, ""));
        let name = expression.trim_start_matches(['+', '#', '/', '.', ';']).trim_end_matches('*');
        found.push((
            name,
            value.strip_prefix(|c| expression.starts_with(c) && "#/.;".contains(c)).unwrap_or(value),
        ));
        rest = after;
    }
    // A query sets only what the template offers there. The path's variables come last, so that none is replaced.
    let offered =
        template.split('{').skip(1).filter_map(|part| part.split_once('}')?.0.strip_prefix(['?', '&']));
    let offered: Vec<_> = offered.flat_map(|names| names.split(',')).collect();
    let is_offered = move |name: &str| offered.iter().any(|it| *it == name || it.ends_with('*'));
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    let all = pairs.filter(move |(name, _)| is_offered(name)).chain(found);
    all.map(|(name, value)| {
        (name, percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned())
    })
}

/// Whether `uri` could have come from `template`. It takes time in proportion to their two lengths.
pub fn matches(template: &str, uri: &str) -> bool {
    let uri = uri.as_bytes();
    // `ends[n]` says that the template so far can produce the first `n` bytes of the URI.
    let mut ends = vec![false; uri.len() + 1];
    ends[0] = true;
    let mut rest = template;
    while !rest.is_empty() && ends.contains(&true) {
        if let Some((expression, after)) = rest.strip_prefix('{').and_then(|inside| inside.split_once('}')) {
            expand(expression, uri, &mut ends);
            rest = after;
        } else {
            let length =
                rest.char_indices().skip(1).find(|(_, c)| *c == '{').map_or(rest.len(), |(at, _)| at);
            let (literal, after) = rest.split_at(length);
            for end in (0..ends.len()).rev() {
                ends[end] = uri[..end].ends_with(literal.as_bytes()) && ends[end - length];
            }
            rest = after;
        }
    }
    ends[uri.len()]
}

/// Lets each end run on over what the expression can produce, which may be nothing.
fn expand(expression: &str, uri: &[u8], ends: &mut [bool]) {
    let (lead, barred): (Option<u8>, &[u8]) = match expression.bytes().next() {
        Some(b'+') => (None, b""),
        Some(b'#') => (Some(b'#'), b""),
        Some(lead @ (b'?' | b'&')) => (Some(lead), b"#"),
        Some(b'/') => (Some(b'/'), b"?#"),
        Some(lead @ (b'.' | b';')) => (Some(lead), b"/?#"),
        // Servers commonly write `{path*}` for several segments.
        _ if expression.ends_with('*') => (None, b"?#"),
        _ => (None, b"/?#"),
    };
    let (mut inside, mut may_enter) = (false, ends[0]);
    for (at, byte) in uri.iter().enumerate() {
        let fits = !barred.contains(byte);
        inside = (inside && fits) || (may_enter && lead.map_or(fits, |lead| lead == *byte));
        may_enter = ends[at + 1];
        ends[at + 1] |= inside;
    }
}

#[cfg(test)]
mod tests {
    use super::{matches, variables};

    #[test]
    fn the_templates_variables_and_no_others_are_cut_out_and_decoded() {
        let found: Vec<_> =
            variables("db://{table}/rows/{+id}.json{?q}", "db://a%20b/rows/7/8.json.json?q=1&admin=1")
                .collect();
        assert_eq!(
            found,
            [("q", "1"), ("table", "a b"), ("id", "7/8.json")].map(|(name, value)| (name, value.to_owned()))
        );
    }

    #[test]
    fn each_operator_matches_what_it_can_expand_to() {
        for (template, yes, no) in [
            ("db://{table}/rows/{id}", "db://users/rows/é7", "db://a/b/rows/7"),
            ("file:///{+path}", "file:///a/b?c", "files:///a"),
            ("s://a{/parts*}.txt", "s://a/b/c.txt", "s://ab.txt"),
            ("s://a{?x,y}", "s://a?x=1&y=/2", "s://ab"),
            ("s://a{?x}", "s://a", "s://"),
            ("s://{unclosed", "s://{unclosed", "s://a"),
        ] {
            assert!(matches(template, yes) && !matches(template, no), "{template}");
        }
    }
}
