//! Reads the `OTEL_*` variables that the OpenTelemetry crates leave to the application, or ignore silently when they
//! are wrong. As the specification asks, a value that cannot be used gets a warning and counts as not set.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;

/// An empty variable counts as not set.
pub fn text(name: &str) -> Option<String> {
    let Ok(value) = std::env::var_os(name)?.into_string() else {
        warn(format!("ignoring {name}: it is not UTF-8"));
        return None;
    };

    let value = value.trim();
    if value.is_empty() { None } else { Some(value.to_owned()) }
}

/// Logs a warning once, though each signal reads the variables that they share.
pub fn warn(message: String) {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if LOGGED.lock().insert(message.clone()) {
        tracing::warn!("{message}");
    }
}

/// The variable's value as `parse` reads it. `expected` describes a good value, for the warning.
pub fn parsed<T>(name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let text = text(name)?;
    let value = parse(&text);
    if value.is_none() {
        warn(format!("ignoring {text:?} in {name}: expected {expected}"));
    }
    value
}

/// One of the `supported` words, which may be written in any case.
pub fn choice(name: &str, supported: &[&'static str]) -> Option<&'static str> {
    find_supported(name, &text(name)?, supported)
}

/// The `supported` words in a comma-separated list.
pub fn choices(name: &str, supported: &[&'static str]) -> Vec<&'static str> {
    list_items(name).iter().filter_map(|word| find_supported(name, word, supported)).collect()
}

fn find_supported(name: &str, word: &str, supported: &[&'static str]) -> Option<&'static str> {
    let found = supported.iter().copied().find(|known| known.eq_ignore_ascii_case(word));
    if found.is_none() {
        warn(format!("ignoring {word:?} in {name}: hivemesh supports {}", supported.join(", ")));
    }
    found
}

pub fn flag(name: &str) -> bool {
    choice(name, &["true", "false"]) == Some("true")
}

pub fn count(name: &str) -> Option<usize> {
    parsed(name, "a whole number above 0", |text| text.parse().ok().filter(|count| *count > 0))
}

pub fn milliseconds(name: &str) -> Option<Duration> {
    Some(Duration::from_millis(count(name)? as u64))
}

/// Warns if a list has an item that is not a valid `key=value`. The item is not quoted, since it may be a secret.
pub fn check_pairs(name: &str, is_valid: impl Fn(&str, &str) -> bool) {
    for (index, item) in list_items(name).iter().enumerate() {
        if !item.split_once('=').is_some_and(|(key, value)| is_valid(key.trim(), value.trim())) {
            warn(format!("ignoring item {} in {name}: expected key=value", index + 1));
        }
    }
}

fn list_items(name: &str) -> Vec<String> {
    let list = text(name).unwrap_or_default();
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}
