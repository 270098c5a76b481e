//! The headers of a response that a caller needs: where the next page is, where something was created, and when to
//! try again. The service's own address is left out of them.

use http::HeaderMap;
use reqwest::Url;

use crate::manifest::Secrets;

const WITH_URL: [&str; 2] = ["Location", "Operation-Location"];
const PLAIN: [&str; 8] = [
    "Retry-After",
    "Content-Range",
    "X-Next-Page",
    "X-Next-Cursor",
    "X-Total",
    "X-Total-Count",
    "X-Total-Pages",
    "X-Ms-Continuation",
];

/// A line for each such header. `url` is the one that has answered.
pub fn lines(headers: &HeaderMap, url: &Url, secrets: &Secrets) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, value) in headers {
        let is_named = |known: &&str| name.as_str().eq_ignore_ascii_case(known);
        let value = || String::from_utf8_lossy(value.as_bytes());
        if is_named(&"Link") {
            lines.extend(links(&value(), url));
        } else if let Some(name) = WITH_URL.into_iter().find(is_named) {
            lines.push(format!("{name}: {}", shown(&value(), url)));
        } else if let Some(name) = PLAIN.into_iter().find(is_named) {
            lines.push(format!("{name}: {}", value()));
        }
    }
    lines.iter().map(|line| secrets.scrub(line)).collect()
}

/// `target` without its origin, if that is the one of `base`.
pub fn shown(target: &str, base: &Url) -> String {
    match base.join(target) {
        Ok(url) if url.origin() == base.origin() => match url.query() {
            Some(query) => format!("{}?{query}", url.path()),
            None => url.path().to_owned(),
        },
        _ => target.to_owned(),
    }
}

fn links(header: &str, base: &Url) -> Vec<String> {
    let mut lines = Vec::new();
    for (target, parameters) in header.split('<').filter_map(|link| link.split_once('>')) {
        let parameters = parameters.trim_end_matches([',', ' ']);
        lines.push(format!("Link: <{}>{parameters}", shown(target, base)));
        if is_next(parameters)
            && let Ok(next) = base.join(target)
        {
            lines.extend(next_page_advice(base, &next));
        }
    }
    lines
}

fn is_next(parameters: &str) -> bool {
    let parameters = parameters.to_lowercase();
    let relations = parameters.split(';').find_map(|parameter| parameter.trim().strip_prefix("rel="));
    relations
        .is_some_and(|relations| relations.trim_matches('"').split(' ').any(|relation| relation == "next"))
}

/// A caller cannot send a URL, so this names the parameters that differ, with their values decoded.
fn next_page_advice(current: &Url, next: &Url) -> Option<String> {
    let changed = next.query_pairs().filter(|pair| !current.query_pairs().any(|old| old == *pair));
    let changed: Vec<_> = changed.map(|(name, value)| format!("{name} = {value}")).collect();
    (!changed.is_empty()).then(|| format!("For the next page, call again with {}", changed.join(", ")))
}
