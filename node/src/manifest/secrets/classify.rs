//! Which parts of a manifest's value may be secret. A value counts as one unless its form shows that it is not:
//! hiding a host name or a common word would damage the messages that have it.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::passwords;

/// Parts of the names that credentials are given, such as `API_KEY`, `--password` and `Authorization`.
const CREDENTIAL_NAMES: &[&str] =
    &["key", "token", "secret", "pass", "pwd", "auth", "credential", "cookie", "bearer", "basic"];
/// Words that have one of [`CREDENTIAL_NAMES`] in them, and name no credential.
const UNRELATED_WORDS: &[&str] =
    &["author", "bypass", "keyboard", "keyspace", "keyword", "passive", "tokenizer"];
/// Endings of names whose values are choices, such as `TOKEN_TYPE` and `--model`.
const SETTING_NAMES: &[&str] = &["type", "mode", "method", "model", "region", "version"];
const MEDIA_TYPES: &[&str] = &["application", "audio", "image", "multipart", "text", "video"];
/// Endings of names whose values every OAuth login link shows, without `_` and `-`.
const PUBLIC_NAMES: &[&str] = &["clientid", "redirecturi", "redirecturl"];
/// These stand before a credential, and are none.
const SCHEMES: &[&str] = &["bearer", "basic", "digest", "apikey", "api-key"];
/// What divides a header, a connection string, a command line or JSON into names and values.
const SEPARATORS: &str = "=:;,&@()[]{}\"'`";
const MAX_WORD: usize = 12;
const MAX_NUMBER_IN_WORD: usize = 3;
/// Letters and digits together, such as `4o` or `s3`.
const MAX_CODE_IN_WORD: usize = 2;

/// What is known of a value beside its form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is secret even if it is a plain word.
    Credential,
    /// It is no secret, whatever its form.
    Public,
    /// It is no secret if it has the form of an identifier.
    Setting,
    Other,
}

impl Role {
    /// Of the value that has this name.
    pub fn named(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let letters = name.replace(['_', '-'], "");
        if PUBLIC_NAMES.iter().any(|ending| letters.ends_with(ending)) {
            Self::Public
        } else if SETTING_NAMES.iter().any(|ending| letters.ends_with(ending)) {
            Self::Setting
        } else if names_a_credential(&name) {
            Self::Credential
        } else {
            Self::Other
        }
    }
}

fn names_a_credential(name: &str) -> bool {
    let mut name = name.replace("authoriz", "auth").replace("authoris", "auth");
    for word in UNRELATED_WORDS {
        name = name.replace(word, "_");
    }
    CREDENTIAL_NAMES.iter().any(|part| name.contains(part))
        || name.split(['_', '-']).any(|word| word == "pin")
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
    let is_path = value.contains(['/', '.']) || role != Role::Credential;
    if is_address(value) || is_scheme(value) || (is_path && folder.join(value).exists()) {
        return Vec::new();
    }
    let is_ordinary = is_word(value) || is_host_name(value) || is_package(value) || is_media_type(value);
    if (role != Role::Credential && is_ordinary) || (role == Role::Setting && is_identifier(value)) {
        return Vec::new();
    }
    let mut secrets = secrets_inside(value, role);
    secrets.push(value.to_owned());
    secrets
}

/// The credentials and tokens in a longer text, since a message may quote only one of them.
pub fn secrets_inside(text: &str, role: Role) -> Vec<String> {
    let words = shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(String::from).collect());
    let mut secrets = passwords::in_arguments(&words);
    secrets.extend(text.split_whitespace().flat_map(passwords::before_host));
    let mut next_role = Role::Other;
    let mut next_start = 0;
    for part in text.split_inclusive(|c: char| c.is_whitespace() || SEPARATORS.contains(c)) {
        let start = next_start;
        next_start += part.len();
        let piece = part.trim_end_matches(|c: char| c.is_whitespace() || SEPARATORS.contains(c));
        if piece.is_empty() || is_address(piece) {
            continue;
        }
        let is_password = next_role == Role::Credential || part.ends_with('@');
        let is_rest_of_credential = role == Role::Credential && !is_name(piece);
        if is_password || is_rest_of_credential || is_token(piece) {
            secrets.push(piece.to_owned());
        }
        if let Some(login) = passwords::basic_credentials(piece) {
            secrets.extend(secrets_in_login(&login));
        }
        // The first name in a URL's query or fragment follows its path.
        let name = piece.rsplit(['?', '#']).next().unwrap_or_default();
        next_role = if is_name(name) { Role::named(name) } else { Role::Other };
        if next_role == Role::Credential {
            secrets.extend(passwords::assigned(&text[start + piece.len()..]));
        }
    }
    secrets.retain(|secret| !is_scheme(secret) && !is_address(secret));
    secrets
}

/// The secrets in `user:password`. Some services take a key as the user's name.
fn secrets_in_login(login: &str) -> Vec<String> {
    let Some((user, password)) = login.split_once(':') else { return Vec::new() };
    let mut secrets = vec![login.to_owned(), password.to_owned()];
    if !is_word(user) {
        secrets.push(user.to_owned());
    }
    secrets
}

/// The places in a URL where keys are put. The rest of it is an address.
pub fn secrets_in_url(url: &Url) -> Vec<String> {
    let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let mut secrets = Vec::new();
    match url.password() {
        Some(password) => {
            secrets.push(password.to_owned());
            secrets.extend(secrets_in_login(&format!("{}:{}", decode(url.username()), decode(password))));
        }
        None => secrets.push(decode(url.username())),
    }
    // A login link repeats the path that it comes back to, such as `/oauth2callback`.
    let is_public = |segment: &str| match segment.strip_suffix("callback") {
        Some(start) => is_word(start.trim_end_matches(|c: char| c.is_ascii_digit())),
        None => is_word(segment),
    };
    secrets.extend(url.path().split('/').filter(|segment| !is_public(segment)).map(decode));
    let fragment = form_urlencoded::parse(url.fragment().unwrap_or_default().as_bytes());
    for (name, value) in url.query_pairs().chain(fragment) {
        if value.is_empty() && !is_word(&name) {
            secrets.push(name.into_owned());
        } else if Role::named(&name) == Role::Credential
            || !(is_word(&value) || is_scheme(&value) || is_media_type(&value))
        {
            secrets.push(value.into_owned());
        }
    }
    secrets
}

/// Such as `production`, `us-east-1`, `gpt-4o-mini` or `v1beta1`.
fn is_word(text: &str) -> bool {
    let is_plain = |run: &str| {
        run.bytes().all(|byte| byte.is_ascii_lowercase())
            || (run.len() <= MAX_NUMBER_IN_WORD && run.bytes().all(|byte| byte.is_ascii_digit()))
            || (run.len() <= MAX_CODE_IN_WORD && is_identifier(run))
            || is_api_version(run)
    };
    text.len() <= MAX_WORD && text.split(['-', '_', '.']).all(is_plain)
}

/// Such as `v10` or `v1beta1`.
fn is_api_version(text: &str) -> bool {
    let Some(number) = text.strip_prefix('v') else { return false };
    let stage = number.trim_matches(|c: char| c.is_ascii_digit());
    number.len() - stage.len() <= MAX_NUMBER_IN_WORD && ["", "alpha", "beta"].contains(&stage)
}

/// Such as `client_credentials` or `llama-3.1-70b`.
fn is_identifier(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_./".contains(&byte))
}

/// Such as `application/json`.
fn is_media_type(text: &str) -> bool {
    let Some((kind, subtype)) = text.split_once('/') else { return false };
    MEDIA_TYPES.contains(&kind) && subtype.split(['-', '+', '.']).all(is_word)
}

fn is_scheme(text: &str) -> bool {
    SCHEMES.iter().any(|scheme| text.eq_ignore_ascii_case(scheme))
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
