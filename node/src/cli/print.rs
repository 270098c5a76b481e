//! Output for terminals and pipes. Text from addons cannot carry control codes into it.

use std::fmt::Display;
use std::io::{self, Write};

use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A last column is not squeezed into less.
const NARROWEST: usize = 20;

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

/// `None` unless `stream` is a terminal that can move its cursor.
fn columns(stream: impl std::os::fd::AsFd) -> Option<usize> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|it| it == "dumb");
    terminal_size::terminal_size_of(stream).filter(|_| !is_dumb).map(|(width, _)| width.0.into())
}

pub fn is_screen() -> bool {
    columns(io::stdout()).is_some()
}

fn painted(text: &str, style: Style) -> String {
    let has_colour = is_screen() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    if has_colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
}

fn style_of(state: &str) -> Style {
    match state {
        "ready" => AnsiColor::Green.on_default(),
        "degraded" | "waiting" => AnsiColor::Yellow.on_default(),
        "starting" => AnsiColor::Cyan.on_default(),
        _ => AnsiColor::Red.on_default(),
    }
}

/// `text` within `room` columns, ending in an ellipsis if it had to be cut.
pub fn fitted(text: &str, room: usize) -> String {
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < room
    };
    if text.width() <= room {
        text.to_owned()
    } else {
        text.chars().take_while(fits).chain(['…']).collect()
    }
}

/// Aligned columns, leaving out any that has nothing in it. On a terminal, states have colours, a description is
/// cut at the edge, and a reason goes on under itself.
pub fn columned<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| plain(&cell.replace(['\n', '\t'], " ")))).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().filter(|width| *width > 0);
    let widths: Vec<_> =
        (0..N).filter_map(|column| Some((column, widest(column)?.max(header[column].len())))).collect();
    let indent: usize = widths.iter().rev().skip(1).map(|(_, width)| width + 2).sum();
    let room = columns(io::stdout()).map(|all| all.saturating_sub(indent)).filter(|room| *room >= NARROWEST);
    let render = |row: &[String; N], is_header: bool| {
        let cell = |&(column, width): &(usize, usize)| {
            let text = &row[column];
            let shown = match (header[column], room) {
                _ if is_header => text.clone(),
                ("STATE", _) => painted(text, style_of(text)),
                ("DESCRIPTION", Some(room)) => fitted(text, room),
                ("REASON", Some(room)) => wrapped(text, room).join(&format!("\n{:indent$}", "")),
                _ => text.clone(),
            };
            shown + &" ".repeat(width + 2 - text.width())
        };
        widths.iter().map(cell).collect::<String>().trim_end().to_owned()
    };
    let head = painted(&render(&header.map(String::from), true), Style::new().bold());
    [head].into_iter().chain(rows.iter().map(|row| render(row, false))).collect::<Vec<_>>().join("\n")
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    raw(columned(header, rows));
}

fn wrapped(text: &str, room: usize) -> Vec<String> {
    text.split(' ').fold(Vec::new(), |mut lines: Vec<String>, word| {
        match lines.last_mut().filter(|line| line.width() + 1 + word.width() <= room) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
        lines
    })
}

/// How work is going, on standard error. A terminal has one line, which is rewritten and in the end erased.
/// A pipe gets a line for each piece of news.
#[derive(Default)]
pub struct Progress {
    news: String,
    is_drawn: bool,
}

impl Progress {
    pub fn report(&mut self, news: &str) {
        if news != self.news && columns(io::stderr()).is_none() {
            writeln!(io::stderr(), "{}", plain(news)).ok();
        }
        news.clone_into(&mut self.news);
        self.draw("");
    }

    /// Shows `lead` before the last news, on a terminal only.
    pub fn draw(&mut self, lead: &str) {
        if let Some(room) = columns(io::stderr()) {
            let line = plain(&format!("{lead}{}", self.news).replace(['\n', '\t'], " "));
            write!(io::stderr(), "\r\x1b[K{}", fitted(&line, room.saturating_sub(1))).ok();
            self.is_drawn = true;
        }
    }

    pub fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            write!(io::stderr(), "\r\x1b[K").ok();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.erase();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_count_for_two_columns() {
        let rows = [["検索", "x"], ["abcde", "y"]].map(|row| row.map(String::from));
        assert!(columned(["A", "B"], rows).ends_with("\n検索   x\nabcde  y"));
        assert_eq!(fitted("検索検索", 6), "検索…");
    }
}
