//! Matches URIs against RFC 6570 templates.

use percent_encoding::percent_decode_str;

/// The values of a template's variables in a URI that [`matches()`] it, percent-decoded.
/// Each value runs up to the first occurrence of the text that follows it in the template.
pub fn variables<'a>(template: &'a str, uri: &'a str) -> impl Iterator<Item = (&'a str, String)> {
    let prefix = template.split('{').next().unwrap_or_default();
    let uri = uri.strip_prefix(prefix).unwrap_or(uri);
    let (path, query) = match uri.split_once('?') {
        Some(parts) if template.contains("{?") => parts,
        _ => (uri, ""),
    };
    // The path's variables come last, so that the query cannot replace one.
    let encoded = query_variables(template, query).into_iter().chain(path_variables(template, path));
    encoded.map(|(name, value)| (name, percent_decode_str(value).decode_utf8_lossy().into_owned()))
}

/// The text inside each pair of braces, with the literal text that follows it.
fn expressions(template: &str) -> impl Iterator<Item = (&str, &str)> {
    template.split('{').skip(1).filter_map(|part| part.split_once('}'))
}

/// `path` starts where the template's first expression does.
fn path_variables<'a>(template: &'a str, path: &'a str) -> Vec<(&'a str, &'a str)> {
    let mut variables = Vec::new();
    let mut rest = path;
    let mut parts =
        expressions(template).filter(|(expression, _)| !expression.starts_with(['?', '&'])).peekable();
    while let Some((expression, literal)) = parts.next() {
        let prefix = prefix_of(expression);
        rest = rest.strip_prefix(prefix).unwrap_or(rest);
        let (values, after) = match parts.peek() {
            None => (rest.strip_suffix(literal).unwrap_or(rest), ""),
            Some((next, _)) if literal.is_empty() => {
                rest.split_at(rest.find(prefix_of(next)).unwrap_or(rest.len()))
            }
            Some(_) => rest.split_once(literal).unwrap_or((rest, "")),
        };
        variables.extend(split_values(expression, values));
        rest = after;
    }
    variables
}

/// The character that the expression's text starts with, if it has one.
fn prefix_of(expression: &str) -> &str {
    if expression.starts_with(['#', '/', '.', ';']) { &expression[..1] } else { "" }
}

/// Pairs the names of one expression with the parts of its text. The last name takes all that is left.
fn split_values<'a>(expression: &'a str, text: &'a str) -> Vec<(&'a str, &'a str)> {
    let prefix = prefix_of(expression);
    let names = expression[prefix.len()..].trim_start_matches('+').split(',');
    let names: Vec<_> = names.map(|name| name.split(['*', ':']).next().unwrap_or(name)).collect();
    match prefix {
        ";" => {
            let parameters = text.split(';').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
            parameters.filter(|(name, _)| names.contains(name)).collect()
        }
        "/" | "." => names.iter().copied().zip(text.splitn(names.len(), prefix)).collect(),
        _ => names.iter().copied().zip(text.splitn(names.len(), ',')).collect(),
    }
}

/// The query's parameters that the template declares. A name that ends with `*` allows any parameter.
fn query_variables<'a>(template: &str, query: &'a str) -> Vec<(&'a str, &'a str)> {
    let declared: Vec<_> = expressions(template)
        .filter_map(|(expression, _)| expression.strip_prefix(['?', '&']))
        .flat_map(|names| names.split(','))
        .collect();
    let allows_any = declared.iter().any(|name| name.ends_with('*'));
    let parameters = query.split('&').filter_map(|pair| pair.split_once('='));
    parameters.filter(|(name, _)| allows_any || declared.contains(name)).collect()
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

/// Marks every position that the expression can reach from a marked one. The expression may match nothing.
fn expand(expression: &str, uri: &[u8], ends: &mut [bool]) {
    let (prefix, forbidden): (Option<u8>, &[u8]) = match expression.bytes().next() {
        Some(b'+') => (None, b""),
        Some(b'#') => (Some(b'#'), b""),
        Some(prefix @ (b'?' | b'&')) => (Some(prefix), b"#"),
        Some(b'/') => (Some(b'/'), b"?#"),
        Some(prefix @ (b'.' | b';')) => (Some(prefix), b"/?#"),
        // Servers commonly write `{path*}` for several segments.
        _ if expression.ends_with('*') => (None, b"?#"),
        _ => (None, b"/?#"),
    };
    let mut inside = false;
    let mut may_enter = ends[0];
    for (at, byte) in uri.iter().enumerate() {
        let is_allowed = !forbidden.contains(byte);
        inside = (inside && is_allowed) || (may_enter && prefix.map_or(is_allowed, |prefix| prefix == *byte));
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
    fn adjacent_expressions_and_those_with_several_names_give_each_its_value() {
        for (template, uri) in [
            ("s://h{/a}{/b}", "s://h/x/y"),
            ("s://h{/a,b}", "s://h/x/y"),
            ("s://{a,b}", "s://x,y"),
            ("s://{a}{.b}", "s://x.y"),
            ("s://h{;a,b}", "s://h;a=x;other=z;b=y"),
            ("s://{a:3}/{b*}", "s://x/y"),
        ] {
            let found: Vec<_> = variables(template, uri).collect();
            assert_eq!(found, [("a", "x".to_owned()), ("b", "y".to_owned())], "{template}");
        }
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
