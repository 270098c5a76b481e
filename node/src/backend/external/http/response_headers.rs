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

/// The tool's argument that fills the query parameter of this name.
pub type ArgumentFor<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// A line for each such header. `url` is the one that has answered.
pub fn lines(headers: &HeaderMap, url: &Url, argument_for: ArgumentFor, secrets: &Secrets) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, value) in headers {
        let is_named = |known: &&str| name.as_str().eq_ignore_ascii_case(known);
        let value = || String::from_utf8_lossy(value.as_bytes());
        if is_named(&"Link") {
            lines.extend(links(&value(), url, argument_for));
        } else if let Some(name) = WITH_URL.into_iter().find(is_named) {
            lines.push(format!("{name}: {}", shown(&value(), url)));
        } else if let Some(name) = PLAIN.into_iter().find(is_named) {
            lines.push(format!("{name}: {}", value()));
        }
    }
    lines.iter().map(|line| secrets.scrub(line)).collect()
}

/// `target` without its origin, if it has the host and port of `base`.
pub fn shown(target: &str, base: &Url) -> String {
    match base.join(target) {
        Ok(url) if url.host() == base.host() && url.port() == base.port() => match url.query() {
            Some(query) => format!("{}?{query}", url.path()),
            None => url.path().to_owned(),
        },
        _ => target.to_owned(),
    }
}

fn links(header: &str, base: &Url, argument_for: ArgumentFor) -> Vec<String> {
    let mut lines = Vec::new();
    for (target, parameters) in header.split('<').filter_map(|link| link.split_once('>')) {
        let parameters = parameters.trim_end_matches([',', ' ']);
        lines.push(format!("Link: <{}>{parameters}", shown(target, base)));
        if is_next(parameters)
            && let Ok(next) = base.join(target)
        {
            lines.extend(next_page_advice(base, &next, argument_for));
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

/// A caller cannot send a URL, so this names the arguments that differ, with their values decoded.
fn next_page_advice(current: &Url, next: &Url, argument_for: ArgumentFor) -> Option<String> {
    let changed = next.query_pairs().filter(|pair| !current.query_pairs().any(|old| old == *pair));
    let changed: Vec<_> = changed
        .map(|(name, value)| format!("{} = {value}", argument_for(&name).as_deref().unwrap_or(&name)))
        .collect();
    (!changed.is_empty()).then(|| format!("For the next page, call again with {}", changed.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_is_given_in_the_tools_arguments_and_without_the_services_address() {
        let link = r#"<https://api.test/a?$skip=5&q=x>; rel="last next", <https://other.test/>; rel=help"#;
        let headers = HeaderMap::from_iter([(http::header::LINK, link.parse().unwrap())]);
        let url = "http://api.test/a?q=x".parse().unwrap();
        assert_eq!(
            lines(&headers, &url, &|name| Some(name.replace('$', "")), &Secrets::default()),
            [
                r#"Link: </a?$skip=5&q=x>; rel="last next""#,
                "For the next page, call again with skip = 5",
                "Link: <https://other.test/>; rel=help"
            ]
        );
    }
}
