//! The values in a manifest that may be secrets, for removing them from anything that is shown or stored.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::*;
use hivemesh_addon_sdk::manifest::external::{Action, Body, External, Location, Service, Template};
use hivemesh_addon_sdk::manifest::{Program, Server, Source};
use hivemesh_addon_sdk::{Manifest, Value};

/// Shorter values are ports, flags and words that would turn every message into blanks.
const SHORTEST: usize = 6;
/// In a URL's path, so few small letters are a word, as in `/tickets`.
const LONGEST_WORD: usize = 12;
const LONGEST_TEXT: usize = 2000;

#[derive(Clone, Default)]
pub struct Secrets(Arc<[String]>);

impl Secrets {
    pub fn of(manifest: &Manifest) -> Self {
        let mut values = manifest.expanded.clone();
        strings_in(manifest.config.parse().unwrap_or_default(), &mut values);
        match &manifest.source {
            Source::Process(program) => values.extend(of_program(program)),
            Source::Bridge(bridge) => {
                match &bridge.server {
                    Server::Stdio(program) => values.extend(of_program(program)),
                    Server::Http { url, headers } => {
                        values.extend(headers.values().flat_map(|it| of_header(it)));
                        values.extend(of_url(url));
                        values.extend(bridge.oauth.iter().flat_map(|it| {
                            of_url(&it.token_url).into_iter().chain([it.client_secret.clone()])
                        }));
                    }
                }
            }
            Source::External(external) => values.extend(of_external(external)),
            Source::Linked { .. } | Source::Endpoint(_) => {}
        }
        // Output is scrubbed a line at a time, and a key file has many.
        let mut values: Vec<_> =
            values.iter().flat_map(|value| value.lines()).map(|line| line.trim().to_owned()).collect();
        // A server's complaint may quote the URL that a value went into.
        let encoded = values.iter().map(|value| super::external::encoded(value));
        values.extend(encoded.filter(|value| value.contains('%')).collect::<Vec<_>>());
        values.retain(|value| value.len() >= SHORTEST);
        values.sort_by_key(|value| Reverse(value.len()));
        Self(values.into())
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }

    /// `text` without secrets, as one line of bounded length that is safe to print.
    pub fn scrub(&self, text: &str) -> String {
        let text = self.hide(text);
        let mut rest = text.chars().map(|c| if c.is_control() && c != '\t' { ' ' } else { c });
        let shown: String = rest.by_ref().take(LONGEST_TEXT).collect();
        shown + rest.next().map_or("", |_| "…")
    }
}

fn strings_in(value: Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.into_iter().for_each(|item| strings_in(item, found)),
        Value::Object(members) => members.into_iter().for_each(|(_, item)| strings_in(item, found)),
        _ => {}
    }
}

/// A message may quote a token without the scheme before it.
fn of_header(value: &str) -> impl Iterator<Item = String> {
    [value].into_iter().chain(value.rsplit(' ').next()).map(String::from)
}

fn of_external(external: &External) -> Vec<String> {
    let mut values: Vec<_> = external.headers.values().flat_map(|it| of_header(it)).collect();
    match &external.service {
        Service::Tools(tools) => values.extend(tools.iter().flat_map(|tool| of_action(&tool.action))),
        Service::OpenApi(api) => {
            for secret in api.credentials.values().map(|it| it.trim()) {
                values.extend([secret.to_owned(), BASE64_STANDARD.encode(secret)]);
                values.extend(secret.split_once(':').map(|(_, password)| password.to_owned()));
            }
            let document = if let Location::Url(url) = &api.document { Some(url) } else { None };
            values.extend(api.base_url.iter().chain(document).flat_map(|url| of_url(url)));
        }
        Service::Grpc(server) => values.push(server.address.clone()),
    }
    values
}

fn of_action(action: &Action) -> Vec<String> {
    let literal = |template: &Template| template.fill(|_| Ok::<_, ()>(String::new())).unwrap_or_default();
    match action {
        Action::Run(command) => {
            let args = command.args.iter().flat_map(|group| &group.words).map(literal).collect();
            of_program(&Program { args, ..command.program.clone() }).collect()
        }
        Action::Http(request) => {
            let fields =
                request.body.iter().filter_map(|it| if let Body::Table(it) = it { Some(it) } else { None });
            let fields =
                fields.flatten().filter_map(|(_, it)| if let Body::Text(it) = it { Some(it) } else { None });
            let texts =
                request.query.iter().chain(&request.headers).map(|(_, it)| it).chain(fields).map(literal);
            texts
                .flat_map(|it| of_header(&it).collect::<Vec<_>>())
                .chain(of_url(&literal(&request.url)))
                .collect()
        }
    }
}

/// Options' names and the names of files that exist are no secrets, and messages are of little use without them.
fn of_program(program: &Program) -> impl Iterator<Item = String> {
    let values = program.args.iter().filter_map(|arg| match arg.starts_with('-') {
        true => arg.split_once('=').map(|(_, value)| value),
        false => Some(arg.as_str()),
    });
    let values = values.chain(program.env.values().map(String::as_str));
    let values = values.filter(|value| !program.cwd.join(Path::new(value)).exists());
    values.flat_map(|value| [value.to_owned()].into_iter().chain(of_url(value)))
}

/// The parts of a URL where keys are put, since a message may quote only one of them.
fn of_url(text: &str) -> Vec<String> {
    let Ok(url) = reqwest::Url::parse(text) else { return Vec::new() };
    let is_word = |part: &str| part.len() <= LONGEST_WORD && part.bytes().all(|it| it.is_ascii_lowercase());
    let path = url.path().split('/').filter(|part| !is_word(part));
    let parts = [url.username()].into_iter().chain(url.password()).chain(path).map(String::from);
    parts.chain(url.query_pairs().map(|(_, value)| value.into_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_a_path_is_a_secret_and_a_word_is_not() {
        let secrets = of_url("http://host/tickets/k3yk3yk3y");
        assert!(secrets.contains(&"k3yk3yk3y".into()) && !secrets.contains(&"tickets".into()));
    }

    #[test]
    fn a_text_that_is_cut_says_so() {
        let scrubbed = Secrets::default().scrub(&"a\t".repeat(LONGEST_TEXT));
        assert!(scrubbed.ends_with("a\t…"));
    }
}
