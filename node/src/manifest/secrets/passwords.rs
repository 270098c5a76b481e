//! Passwords that are known by their place in a connection string, a command line or `Basic` credentials.

use base64::prelude::*;

use super::matcher::MIN_LENGTH;

/// Options whose value may be `user:password`.
const USER_OPTIONS: &[&str] = &["-u", "-U", "--user", "--proxy-user"];

/// The value that is assigned at the start of `text`, as in `='a b'`, `={a;b}`, `": "a b"` or `=a:b`.
pub fn assigned(text: &str) -> Vec<String> {
    let Some(value) = text.trim_start_matches(['"', '\'', ' ']).strip_prefix(['=', ':']) else {
        return Vec::new();
    };
    let value = value.trim_start();
    let up_to = |ends: &[char]| value.split(ends).next().unwrap_or_default().to_owned();
    match value.chars().next() {
        Some(quote @ ('"' | '\'')) => vec![quoted(&value[1..], quote)],
        Some('{') => vec![quoted(&value[1..], '}')],
        // Where a value ends depends on the kind of connection string.
        _ if text.starts_with('=') => vec![up_to(&[';']), up_to(&[' ']), up_to(&['&'])],
        _ => Vec::new(),
    }
}

/// `text` up to the first `closing` that is neither doubled nor after a backslash.
fn quoted(text: &str, closing: char) -> String {
    let mut value = String::new();
    let mut rest = text.chars().peekable();
    while let Some(character) = rest.next() {
        if character == closing && rest.next_if_eq(&closing).is_none() {
            break;
        }
        value.push(character);
        if character == '\\' {
            value.extend(rest.next());
        }
    }
    value
}

/// The password in `user:password@host` or `user/password@host`.
pub fn before_host(word: &str) -> Vec<String> {
    let Some((login, _)) = word.rsplit_once('@') else { return Vec::new() };
    let login = login.split_once("://").map_or(login, |(_, login)| login);
    // An npm package with a version, such as `@acme/server@latest`.
    if login.starts_with('@') {
        return Vec::new();
    }
    [':', '/'].into_iter().filter_map(|divider| Some(login.split_once(divider)?.1.to_owned())).collect()
}

/// The passwords in `-pPASSWORD` and `-u user:password`.
pub fn in_arguments(arguments: &[String]) -> Vec<String> {
    let mut passwords = Vec::new();
    let mut previous = "";
    for argument in arguments {
        if let Some(password) = argument.strip_prefix("-p")
            && password.len() >= MIN_LENGTH
            && !argument.starts_with("-password")
        {
            // A password that is a word does not match after the `p`.
            passwords.extend([password.to_owned(), argument.clone()]);
        }
        if USER_OPTIONS.iter().any(|&option| previous == option || argument.starts_with(option)) {
            passwords.extend(argument.split_once(':').map(|(_, password)| password.to_owned()));
        }
        previous = argument;
    }
    passwords
}

/// `user:password`, if that is what `text` is the base64 of.
pub fn basic_credentials(text: &str) -> Option<String> {
    let bytes = BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
    String::from_utf8(bytes).ok().filter(|login| login.contains(':') && !login.contains(char::is_control))
}
