//! Which parts of a manifest's value may be secret. A value counts as one unless its form shows that it is not:
//! hiding a host name or a common word would damage the messages that have it.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use percent_encoding::percent_decode_str;
use reqwest::Url;

/// Parts of the names that credentials are given, such as `API_KEY`, `--password` and `Authorization`.
const CREDENTIAL_NAMES: &[&str] =
    &["key", "token", "secret", "pass", "pwd", "auth", "credential", "cookie", "bearer", "basic"];
/// Endings of names whose values every OAuth login link shows, without `_` and `-`.
const PUBLIC_NAMES: &[&str] = &["clientid", "redirecturi", "redirecturl", "callbackurl"];
/// These stand before a credential, and are none.
const SCHEMES: &[&str] = &["bearer", "basic", "digest", "apikey", "api-key"];
/// What divides a header, a connection string, a command line or JSON into names and values.
const SEPARATORS: &str = "=:;,&@()[]{}\"'`";
const MAX_WORD: usize = 12;
const MAX_NUMBER_IN_WORD: usize = 3;

/// What is known of a value beside its form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is secret even if it is a plain word.
    Credential,
    /// It is no secret, whatever its form.
    Public,
    Other,
}

impl Role {
    /// Of the value that has this name.
    pub fn named(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let letters = name.replace(['_', '-'], "");
        if PUBLIC_NAMES.iter().any(|ending| letters.ends_with(ending)) {
            Self::Public
        } else if CREDENTIAL_NAMES.iter().any(|part| name.contains(part)) {
            Self::Credential
        } else {
            Self::Other
        }
    }
}

/// `value` if it may be secret, and the secrets inside it. Relative paths start from `folder`.
pub fn secrets_in(value: &str, role: Role, folder: &Path) -> Vec<String> {
    if role == Role::Public {
        return Vec::new();
    }
    let value = value.trim();
    if let Some(url) = Url::parse(value).ok().filter(|url| url.has_host() && !value.contains([' ', ';'])) {
        return secrets_in_url(&url);
    }
    let is_public = is_address(value) || is_package(value) || folder.join(value).exists();
    if is_public || (role == Role::Other && (is_word(value) || is_host_name(value))) {
        return Vec::new();
    }
    let mut secrets = secrets_inside(value, role);
    secrets.push(value.to_owned());
    secrets
}

/// The credentials and tokens in a longer text, since a message may quote only one of them.
pub fn secrets_inside(text: &str, role: Role) -> Vec<String> {
    let mut secrets = Vec::new();
    let mut next_role = Role::Other;
    for part in text.split_inclusive(|c: char| c.is_whitespace() || SEPARATORS.contains(c)) {
        let piece = part.trim_end_matches(|c: char| c.is_whitespace() || SEPARATORS.contains(c));
        if piece.is_empty() || is_address(piece) {
            continue;
        }
        let is_scheme = SCHEMES.iter().any(|scheme| piece.eq_ignore_ascii_case(scheme));
        let is_password = next_role == Role::Credential || part.ends_with('@');
        let is_rest_of_credential = role == Role::Credential && !is_name(piece);
        if !is_scheme && (is_password || is_rest_of_credential || is_token(piece)) {
            secrets.push(piece.to_owned());
        }
        next_role = if is_name(piece) { Role::named(piece) } else { Role::Other };
    }
    secrets
}

/// The places in a URL where keys are put. The rest of it is an address.
pub fn secrets_in_url(url: &Url) -> Vec<String> {
    let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let mut secrets = Vec::new();
    match url.password() {
        Some(password) => {
            secrets.extend([password.to_owned(), decode(password)]);
            secrets.push(format!("{}:{}", decode(url.username()), decode(password)));
            secrets.extend(Some(decode(url.username())).filter(|user| !is_word(user)));
        }
        None => secrets.push(decode(url.username())),
    }
    secrets.extend(url.path().split('/').filter(|segment| !is_word(segment)).map(decode));
    for (name, value) in url.query_pairs() {
        if value.is_empty() && !is_word(&name) {
            secrets.push(name.into_owned());
        } else if Role::named(&name) == Role::Credential || !is_word(&value) {
            secrets.push(value.into_owned());
        }
    }
    secrets
}

/// Such as `production`, `read-only` or `us-east-1`.
fn is_word(text: &str) -> bool {
    let is_plain = |run: &str| {
        run.bytes().all(|byte| byte.is_ascii_lowercase())
            || (run.len() <= MAX_NUMBER_IN_WORD && run.bytes().all(|byte| byte.is_ascii_digit()))
    };
    text.len() <= MAX_WORD && text.split(['-', '_', '.']).all(is_plain)
}

/// Such as `X-Api-Key`, `--token` or `password`.
fn is_name(text: &str) -> bool {
    text.len() <= 2 * MAX_WORD
        && text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_.".contains(&byte))
}

/// Long, with both letters and digits.
fn is_token(text: &str) -> bool {
    let has = |test: fn(&u8) -> bool| text.as_bytes().iter().any(test);
    text.len() > MAX_WORD && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic) && !is_host_name(text)
}

fn is_address(text: &str) -> bool {
    without_port(text) == "localhost" || text.parse::<IpAddr>().is_ok() || text.parse::<SocketAddr>().is_ok()
}

/// Such as `login.example.com`.
fn is_host_name(text: &str) -> bool {
    let Some((labels, top)) = without_port(text).rsplit_once('.') else { return false };
    is_word(top) && !top.is_empty() && labels.split(['.', '-']).all(is_word)
}

fn without_port(text: &str) -> &str {
    match text.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => text,
    }
}

/// Such as `@acme/server`.
fn is_package(text: &str) -> bool {
    let is_allowed =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"@/-_.".contains(&byte);
    text.starts_with('@') && text.contains('/') && text.bytes().all(is_allowed)
}
