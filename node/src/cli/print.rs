//! Output for terminals and pipes. Text from addons cannot carry control codes into it.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// `text` with every control character but line breaks and tabs made visible.
pub fn plain(text: &str) -> String {
    let visible = |c: char| {
        if c.is_control() && !"\n\t".contains(c) { c.escape_debug().to_string() } else { c.to_string() }
    };
    text.chars().map(visible).collect()
}

/// Prints `text` as it is. A reader that has stopped, such as `head`, is no error.
pub fn raw(text: impl Display) {
    writeln!(io::stdout(), "{text}").ok();
}

pub fn line(text: impl Display) {
    raw(plain(&text.to_string()));
}

pub fn error(error: &anyhow::Error) {
    eprintln!("error: {}", plain(&format!("{error:#}")));
}

pub fn json(value: &impl Serialize) {
    raw(serde_json::to_string_pretty(value).expect("reports have a JSON form"));
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The width of `stream` in columns. `None` unless it is a terminal that can move its cursor.
pub fn terminal_width(stream: impl std::os::fd::AsFd) -> Option<usize> {
    if std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
        return None;
    }
    let (terminal_size::Width(width), _) = terminal_size::terminal_size_of(stream)?;
    Some(width.into())
}

pub fn is_screen() -> bool {
    terminal_width(io::stdout()).is_some()
}

/// `text` within `max_width` columns, ending in an ellipsis if it had to be cut.
pub fn truncated(text: &str, max_width: usize) -> String {
    if text.width() <= max_width {
        return text.to_owned();
    }
    let mut kept = String::new();
    let mut width = 0;
    for character in text.chars() {
        width += character.width().unwrap_or(0);
        if width >= max_width {
            break;
        }
        kept.push(character);
    }
    kept + "…"
}

/// Like [`plain`], with spaces for line breaks and tabs.
pub fn one_line(text: &str) -> String {
    plain(&text.replace(['\n', '\t'], " "))
}
