//! Output for terminals and pipes. Text from addons cannot carry control codes into it.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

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

pub fn json(value: &impl Serialize) {
    raw(serde_json::to_string_pretty(value).expect("reports have a JSON form"));
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Prints aligned columns, leaving out any that has nothing in it.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| plain(&cell.replace(['\n', '\t'], " ")))).collect();
    let widest =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().filter(|width| *width > 0);
    let widths: Vec<_> =
        (0..N).filter_map(|column| Some((column, widest(column)?.max(header[column].len())))).collect();
    let render = |row: &[String; N]| {
        widths.iter().map(|&(column, width)| format!("{:width$}  ", row[column])).collect::<String>()
    };
    let lines: Vec<_> =
        [header.map(String::from)].iter().chain(&rows).map(|row| render(row).trim_end().to_owned()).collect();
    raw(lines.join("\n"));
}
