//! The keys of an entry that hivemesh does not honour. One that may restrict keeps the entry down.

use hivemesh_addon_sdk::{Value, json};

use super::entry::EntryReader;
use super::list_file::plain_key;
use super::tool_lists::{EXCLUDE_KEYS, INCLUDE_KEYS};
use crate::manifest::{Severity, nearest};

const KNOWN_KEYS: &[&str] =
    &["command", "args", "env", "envFile", "cwd", "url", "headers", "timeout", "hivemesh"];
const SWITCH_KEYS: &[&str] = &["disabled", "enabled", "sandboxEnabled"];
/// Keys that restrict in a way that hivemesh has no equal of, each with what it asks for.
const UNSUPPORTED_KEYS: &[(&str, &str)] = &[
    ("headersHelper", "headers from a program"),
    ("http_headers_helper", "headers from a program"),
    ("omit_tools_from", "tools that are hidden in some places"),
    ("experimental_environment", "another machine"),
    ("environment_id", "another machine"),
];
const LOGIN_KEYS: &[&str] = &[
    "oauth",
    "auth",
    "scopes",
    "oauth_resource",
    "authProviderType",
    "targetAudience",
    "targetServiceAccount",
];
/// Keys that mean something only to a client, or that only skip its confirmations. The transport is detected.
#[rustfmt::skip]
const IGNORED_KEYS: &[&str] = &[
    "type", "transport", "transporttype", "source", "name", "gallery", "dev", "settings", "remote", "required", "sandbox",
    "autoapprove", "alwaysallow", "trust", "alwaysload", "watchpaths", "supportsparalleltoolcalls", "$schema",
];

impl EntryReader<'_> {
    pub fn report_other_keys(&mut self) {
        const REMOVE: &str = "to run it without, remove that key";
        if self.take_flag("sandboxEnabled") == Some(true) {
            self.report(Severity::Error, "has `sandboxEnabled`, and hivemesh has no sandbox", REMOVE);
        }
        for (key, asks_for) in UNSUPPORTED_KEYS {
            if self.members.take(key).is_some_and(|value| value != "local" && value != json!([])) {
                self.report(Severity::Error, &format!("has `{key}`, which asks for {asks_for}"), REMOVE);
            }
        }
        let logins: Vec<_> = LOGIN_KEYS
            .iter()
            .filter(|key| self.members.take(key).is_some_and(|value| value != false))
            .collect();
        if let Some(key) = logins.first() {
            let hint = "if it needs a login, put a token in its `headers`";
            self.report(Severity::Warning, &format!("has `{key}`, and hivemesh does no browser login"), hint);
        }

        for (plain, (key, value)) in self.members.take_rest() {
            if !IGNORED_KEYS.contains(&&*plain) && !key.starts_with(['_', '/', '#']) {
                let (severity, hint) = judge_unknown_key(&key, &value);
                self.report(severity, &format!("has the unknown key `{key}`"), &hint);
            }
        }
    }
}

/// With a hint. One that may be meant to restrict is an error.
fn judge_unknown_key(key: &str, value: &Value) -> (Severity, String) {
    let plain = plain_key(key);
    if ["include", "exclude", "rewrite"].contains(&&*plain) {
        return (Severity::Error, "put it under `hivemesh`".to_owned());
    }
    let restricting = [INCLUDE_KEYS, EXCLUDE_KEYS, SWITCH_KEYS, &["hivemesh"]].concat();
    if let Some(meant) =
        restricting.iter().find(|known| strsim::damerau_levenshtein(&plain, &plain_key(known)) == 1)
    {
        return (Severity::Error, format!("did you mean `{meant}`?"));
    }
    if plain.contains("tool") && (value.is_array() || value.is_object()) {
        return (Severity::Error, "it may restrict tools: use `includeTools` or `excludeTools`".to_owned());
    }
    match nearest(key, KNOWN_KEYS.iter().copied()) {
        Some(near) => (Severity::Warning, format!("did you mean `{near}`?")),
        None => (Severity::Warning, "it is ignored".to_owned()),
    }
}
